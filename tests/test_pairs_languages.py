"""A pairs study with several targets. Gaps and gains are planted in a mock server's model."""

import re

import numpy as np
import pytest

from conftest import printed
from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.analysis.inference import holm, mcnemar

ITEMS = 60
# The first so many items are known in each language, and with the source before it.
KNOWN = {"en": (54, 54), "pl": (30, 48), "de": (48, 51), "uk": (54, 54)}


@pytest.fixture
def planted(project, server):
    for code in KNOWN:
        rows = [f"q{n}\tIn {code}, number {n}?\tw\tx\ty\tz\t{'ABCD'[n % 4]}" for n in range(ITEMS)]
        (project.path / f"{code}.tsv").write_text("\n".join(["id\tquestion\tA\tB\tC\tD\tanswer", *rows]))
    sides = "\n".join(f'{code} = "{code}.tsv"' for code in KNOWN)
    project.study.write_text(
        f'target = ["pl", "de", "uk"]\n[server]\nurl = "{server.url}"\n'
        f'[models.wide]\npath = "wide"\napi = "completions"\n[benchmarks.exam]\n{sides}\n'
    )
    tokenizer = server.tokenizers["wide"]

    def knows(ids, size):
        asked = re.findall(r"In (\w\w), number (\d+)", tokenizer.decode(ids))
        scores = np.full(size, -9.0)
        if asked:
            code, item = asked[-1][0], int(asked[-1][1])
            letter = "ABCD"[(item + (item >= KNOWN[code][len(asked) - 1])) % 4]
            scores[tokenizer.encode(f" {letter}", add_special_tokens=False).ids] = -1.0
        return scores

    server.engine, server.card, server.next_logprobs = "vllm", {"owned_by": "vllm"}, knows
    return project


def test_each_languages_gap_and_gain_are_found_with_holms_correction(planted):
    planted.run(copycat=False)
    report = planted.report()
    assert len(planted.rows()) == ITEMS * (1 + 2 * 3) and report["targets"] == ["pl", "de", "uk"]
    pl, de, uk = report["results"]
    assert [r["gap"]["value"] * ITEMS for r in (pl, de, uk)] == pytest.approx([24, 6, 0])
    assert [r["gain"]["value"] * ITEMS for r in (pl, de, uk)] == pytest.approx([18, 3, 0])
    assert [r["gap"]["p_holm"] for r in (pl, de, uk)] == holm([mcnemar(24, 0), mcnemar(6, 0), 1])
    assert pl["recovery"]["value"] == pytest.approx(0.75) and pl["recovery"]["interval"]
    # Alone, German's gap would hold at p = 0.03.
    assert de["gap"]["mcnemar_p"] < 0.05 < de["gap"]["p_holm"] and de["recovery"] == {"value": 0.5, "interval": None}
    assert re.search(
        r"75% of its gap in Polish \(.*\). No gap is established in German or Ukrainian", report["headline"]
    )
    assert (planted.run_dir / "figures" / "overview-exam.svg").exists()
    export_run(planted.run_dir, planted.path / "out")
    assert load_run(planted.path / "out").findings.results == load_run(planted.run_dir).findings.results


def test_a_target_that_is_added_asks_only_its_own_prompts_and_moves_no_other_result(planted):
    planted.edit('["pl", "de", "uk"]', '"pl"')
    planted.edit('de = "de.tsv"\nuk = "uk.tsv"', "")
    planted.run(copycat=False)
    [before] = planted.report()["results"]
    planted.edit('target = "pl"', 'target = ["pl", "de"]')
    planted.add('de = "de.tsv"')
    assert f"keeps {3 * ITEMS} stored answers, and adds {2 * ITEMS} prompts" in planted.run(copycat=False)
    after = planted.report()["results"][0]
    assert [after[key] for key in ("accuracy", "recovery", "letters")] == [
        before[k] for k in ("accuracy", "recovery", "letters")
    ]


def test_a_target_with_fewer_items_is_compared_on_its_own(planted):
    path = planted.path / "de.tsv"
    path.write_text("\n".join(path.read_text().splitlines()[:41]))
    assert "no twin in 'de'" in printed(planted.gates(copycat=False))
    planted.add('unpaired = "drop"')
    planted.run(copycat=False)
    found = [(r["items"], r["accuracy"]["source"]["correct"]) for r in planted.report()["results"]]
    assert found == [(60, 54), (40, 40), (60, 54)]


def test_a_target_that_is_named_twice_or_has_no_file(planted):
    planted.edit('"uk"]', '"uk", "fr"]')
    assert "benchmarks.exam.fr is missing" in planted.command("plan", planted.study)[1]
    planted.edit('"fr"]', '"pl"]')
    assert "a language stands twice" in planted.command("plan", planted.study)[1]
