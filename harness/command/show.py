"""`ctxgate show`: one prompt of a run in full, with what each model answered."""

from collections.abc import Iterator
from pathlib import Path

from ctxgate.analysis.loaded import LoadedRun
from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.run.locating import read_study_reference
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.run import Run
from ctxgate.harness.study.load import StudyFile, load_study
from ctxgate.records.errors import CtxgateError, nearest
from ctxgate.records.folder import RunFolder
from ctxgate.records.manifest import Cell

OPENS, CLOSES = "⟦", "⟧"


def show(folder: Path, sample_id: str, study: str | None) -> Iterator[str]:
    """A folder holds no prompts, so this one is built again from the study, and checked against its digest."""
    run = LoadedRun(folder)
    cells = {cell.id: cell for cell in run.manifest.cells}
    if sample_id not in cells:
        close = nearest(sample_id, list(cells))
        hint = close if close.startswith("did you") else f"its ids look like {run.manifest.cells[-1].id}"
        raise CtxgateError(f"{folder} has no prompt {sample_id}; {hint}")
    cell, answers = cells[sample_id], run.samples[run.samples["id"] == sample_id]
    languages = {cell.language, getattr(run.manifest, "source", "")}
    withheld = run.manifest.exported or bool(languages & set(run.manifest.restricted_languages))
    if not withheld:
        file = load_study(study) if study else _study_of(RunFolder(folder))
        withheld = bool(languages & set(file.settings.restricted_languages))
    if withheld:
        yield "The prompt and the answers are withheld: the text is restricted, or this is an export.\n"
        yield from (f"{answer.model}: {answer.outcome}" for answer in answers.itertuples())
        return
    plan = Run(file, folder).preview(to_count=False)
    sample = _same_sample(plan, cell, file)
    message, facts = sample.text().message, plan.design.facts(sample)
    yield f"--- The message{f', with the needle between {OPENS} and {CLOSES}' * bool(facts)}"
    for fact in facts:
        message = message.replace(fact, f"{OPENS}{fact}{CLOSES}")
    yield message
    yield f"\n--- The right answer\n{sample.gold if isinstance(sample.gold, str) else ', '.join(sample.gold)}"
    for answer in answers.itertuples():
        yield f"\n--- {answer.model}: {answer.outcome}, {answer.tokens:,} tokens"
        fields = {**_around(plan, answer.model, sample), "reasoning": answer.reasoning, "output": answer.output}
        fields |= {"log-probabilities": answer.logprobs, "read as": answer.prediction}
        yield from (f"{label}: {value!r}" for label, value in fields.items() if value or value == answer.output == "")


def _study_of(folder: RunFolder) -> StudyFile:
    reference = read_study_reference(folder)
    if reference is None or not (reference.built_in or reference.resolve_path(folder).is_file()):
        raise CtxgateError(f"The study of {folder.path} is not where it was. Name it with --study.")
    return load_study(reference.built_in or str(reference.resolve_path(folder)), reference.models, reference.backend)


def _same_sample(plan: Plan, cell: Cell, file: StudyFile) -> Sample:
    sample = plan.prompts.get(cell.id)
    if not sample or any(m not in plan.codecs or plan.request_key(m, sample) != k for m, k in cell.requests.items()):
        raise CtxgateError(f"{file.path}, its text or its models have changed since {cell.id} was asked.")
    return sample


def _around(plan: Plan, model: str, sample: Sample) -> dict[str, str]:
    """What this model read before and after the message."""
    codec, text = plan.codecs[model], sample.text()
    message, reply = codec.turns(text)
    if not isinstance(codec, Codec):
        return {"system prompt": plan.study.models[model].system or "", "answer prefix": reply}
    whole = codec.decode(codec.encode(text).tolist())
    before, found, after = whole.partition(text.message if text.message in whole else message)
    return {"before the message": before, "after it": after} if found else {"as its tokenizer reads it": whole}
