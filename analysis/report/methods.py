"""The parts of the methods that both kinds of study have: models, text, wording and examples."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.report.document import Block, Fold, Quote, Table
from ctxgate.analysis.report.words import counted, language, listed, quoted
from ctxgate.records.data import RunData
from ctxgate.records.manifest import ModelRecord


def set_up(findings: Findings, opening: str) -> str:
    record = findings.provenance
    models = [_model(name, found, record.fingerprint) for name, found in record.models.items()]
    tool = f"ctxgate {record.versions.get('ctxgate', '')}".strip()
    sentences = [
        f"{opening}, with {tool} and the seed {record.seed}.",
        "The design follows that of the tokenizer-science-tax project by @stw2.",
        f"The {'model was' if len(models) == 1 else 'models were'} {listed(models)}.",
    ]
    if environment := _environment(record.fingerprint):
        sentences.append(f"The run used {environment}.")
    if findings.gates and all(gate.passed for gate in findings.gates):
        sentences.append(f"The set-up passed {len(findings.gates):,} automatic checks before the run.")
    return " ".join(sentences)


def sources(findings: Findings, unit: str) -> str:
    """Such as "a.jsonl (16 documents) in English; b.jsonl (14 documents) in Polish", with each credit."""
    by_language: dict[str, dict[str, None]] = defaultdict(dict)
    for source in findings.provenance.sources:
        details = filter(None, [counted(source.documents, unit), f"{source.characters:,} characters", source.credit])
        by_language[source.language][f"{quoted(source.name)} ({', '.join(details)})"] = None
    return "; ".join(f"{listed(names)} in {language(code)}" for code, names in by_language.items())


def token_costs(findings: Findings, sample: str) -> str:
    counted_here = [cost for cost in findings.token_costs if not cost.from_prompts]
    sentences = []
    if counted_here:
        sizes = sorted({cost.characters for cost in counted_here})
        size = f"{sizes[0]:,}" + f" to {sizes[-1]:,}" * (len(sizes) > 1)
        sentences.append(
            f"Each tokenizer's cost was counted on {sample}, of {size} characters in a language, without special "
            "tokens. A word is what stands between spaces. The intervals come from a bootstrap of parts of that sample."
        )
    if derived := dict.fromkeys(quoted(cost.tokenizer) for cost in findings.token_costs if cost.from_prompts):
        sentences.append(
            f"The tokenizer's cost for {listed(derived)} is how many more tokens each item's longest prompt had than "
            "its shortest, against how many more characters."
        )
    return " ".join(sentences)


def changes(findings: Findings) -> str:
    changed = listed(findings.amended) if findings.amended else ""
    return f"After some results had been seen, these settings of the study were changed: {changed}." * bool(changed)


def wording(findings: Findings, data: RunData, languages: list[str]) -> Iterator[Block]:
    """For each language its sentences and examples, and then each model's template."""
    if any(task.wording and task.built_in for task in findings.tasks.values()):
        yield "Where the study does not replace it, the wording is ctxgate's own, which a language model wrote."
    for code in languages:
        sentences = {key: text for task in findings.tasks.values() for key, text in task.wording.get(code, {}).items()}
        rows = [[key.replace("_", " "), text] for key, text in sentences.items()]
        caption = f"The wording in {language(code)}." + " Braces mark what is filled in." * ("{" in str(rows))
        blocks: list[Block] = [Table(["part", "text"], rows, caption)] if rows else []
        for example in data.texts.examples:
            if example.languages[-1] == code:
                task = f" of the {example.task} task" * bool(example.task)
                caption = f"An example prompt{task} in {listed(map(language, example.languages))}:"
                blocks.append(Quote(caption, example.message))
                blocks += [Quote("The model's answer is started with:", example.reply)] if example.reply else []
        if blocks:
            yield Fold(f"Wording and examples in {language(code)}", blocks, opened=code in languages[:2])
    if restricted := data.manifest.restricted_languages:
        yield f"No example is shown of the text in {listed(map(language, restricted))}, which may not be passed on."
    alike = defaultdict(list)
    for name, record in findings.provenance.models.items():
        if record.framing:
            alike[record.framing].append(quoted(name))
    if quotes := [Quote(f"The chat template of {listed(names)} gave:", text) for text, names in alike.items()]:
        yield Fold("What stood around each prompt", quotes)


def _environment(fingerprint: dict[str, Any]) -> str:
    """A setting in which the models differ is a list, and is left to the provenance."""
    same = {key: value for key, value in fingerprint.items() if isinstance(value, str)}
    parts = [
        f"{key.removeprefix('version of ')} {value}" for key, value in same.items() if key.startswith("version of ")
    ]
    parts += [f"the device {quoted(same['device'])}"] if "device" in same else []
    return listed(parts) if parts else ""


def _model(name: str, record: ModelRecord, fingerprint: dict[str, Any]) -> str:
    merges, options = fingerprint.get(f"models.{name}.max_merges"), f"models.{name}.template_options."
    lowered = (record.advertised_window or 0) > record.window
    details = [
        record.path if record.path != name else None,
        record.revision and f"revision {record.revision[:8]}",
        record.quantisation,
        fingerprint.get(f"dtype of {name}"),
        merges is not None and f"its tokenizer cut to the first {merges:,} merges",
        *(f"{key.removeprefix(options)} = {value}" for key, value in fingerprint.items() if key.startswith(options)),
        record.window_source and "through a chat API",
        f"{'limited to ' * lowered}a window of {record.window:,} tokens",
    ]
    return f"{quoted(name)} ({', '.join(detail for detail in details if detail)})"
