"""Each item's three prompts must be one question: in the source, in the target, and in both."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("pairs")
def test_twin_alignment(design, benchmark, record_property):
    seen = {language: _check(design, benchmark, language) for language in design.sets[benchmark]}
    record_property("seen", "; ".join(f"{code}: " * (len(seen) > 1) + found for code, found in seen.items()))


def _check(design, benchmark, language):
    pairs = design.sets[benchmark][language].pairs
    for pair in pairs:
        item = pair.source.id
        source, target, assist = (
            design.sample(benchmark, item, condition, language).text().message
            for condition in ("source", "target", "assist")
        )
        checks = {
            "ids": item == pair.target.id,
            "gold letters": pair.source.gold == pair.target.gold,
            "passages": bool(pair.source.passage) == bool(pair.target.passage),
            "questions": pair.source.text in source and pair.target.text in target,
            "assist prompt": assist == f"{source}\n\n{target}",
        }
        require(
            all(checks.values()),
            expected=f"both sides of item {item} in {language} to be one question",
            seen="a mismatch in the " + " and ".join(name for name, holds in checks.items() if not holds),
            cause="the two files are not translations of each other, or one lacks a column.",
        )
    untranslated = sum(pair.source == pair.target for pair in pairs)
    require(
        2 * untranslated <= len(pairs),
        expected=f"the source and {language} to be different languages",
        seen=f"{untranslated} of {len(pairs)} twins are the same text",
        cause="both languages point to the same file or configuration.",
    )
    return f"{len(pairs)} pairs aligned; {untranslated} the same in both languages"
