"""The table that every analysis starts from: one line for each sample that a model is asked."""

from typing import Any

import pandas as pd

from ctxgate.records.data import RunData
from ctxgate.records.manifest import Cell, ChoiceCount, Manifest, PairsManifest
from ctxgate.records.rows import Row
from ctxgate.tasks.built_in import TASKS
from ctxgate.tasks.contract import Grade

_FACTORS = ["task", "language", "item", "length", "depth", "realised_length", "realised_depth"]
_FACTORS += ["benchmark", "condition", "options", "subject"]
_ANSWER = ["tokens", "output", "reasoning", "stop", "logprobs", "prediction", "gold", "outcome", "empty"]
_NUMBERS = {"length": "Int64", "realised_length": "Int64", "options": "Int64", "depth": float, "realised_depth": float}


def sample_table(data: RunData) -> pd.DataFrame:
    manifest = data.manifest
    lines = [
        (model, cell.id, *(getattr(cell, name) for name in _FACTORS), *_answer(data, model, cell))
        for model in manifest.models
        for cell in manifest.cells
        if model in cell.requests
    ]
    # As objects, so that an answer that is not there stays None.
    table = pd.DataFrame(lines, columns=["model", "id", *_FACTORS, *_ANSWER], dtype=object)
    table = table.astype({**_NUMBERS, "tokens": int, "empty": bool})
    return table.assign(item=table["item"].infer_objects(), correct=table["outcome"] == "correct")


def with_target(samples: pd.DataFrame, language: str) -> pd.DataFrame:
    """Of a pairs study: the prompts in one target language, and the source prompts of the same items."""
    own = samples["language"] == language
    items = pd.MultiIndex.from_frame(samples[["benchmark", "item"]])
    return samples[own | ((samples["condition"] == "source") & items.isin(items[own]))]


def whole_items(samples: pd.DataFrame) -> pd.DataFrame:
    """Without the items of which a model has left some prompt unanswered."""
    lacking = (samples["outcome"] == "missing").groupby([samples[key] for key in ("model", "benchmark", "item")])
    return samples[~lacking.transform("any")]


def count_choices(manifest: Manifest, samples: pd.DataFrame) -> list[ChoiceCount]:
    """What the audit of letters needs, without saying what any one item's answer is."""
    found, keys = [], ["model", "benchmark", "condition", "gold", "prediction", "tied"]
    for language in manifest.targets if isinstance(manifest, PairsManifest) else ():
        chosen = whole_items(with_target(samples, language))
        tied = [bool(scores) and scores.count(max(scores)) > 1 for scores in chosen["logprobs"]]
        for key, times in chosen.assign(tied=tied).groupby(keys).size().items():
            found.append(ChoiceCount(**dict(zip(keys, key, strict=True)), language=language, times=times))
    return found


def _answer(data: RunData, model: str, cell: Cell) -> tuple[Any, ...]:
    row, target = data.rows[model].get(cell.id), data.targets.get(cell.item_key)
    gold = target.gold if target else None
    if row is None:
        overflows = cell.tokens[model] > data.manifest.models[model].prompt_limit
        return cell.tokens[model], None, None, None, None, None, gold, "overflow" if overflows else "missing", False
    grade = _grade(data, cell, row)
    return (
        row.tokens,
        row.output,
        row.reasoning,
        row.stop,
        row.logprobs,
        grade.extracted,
        gold,
        grade.outcome,
        grade.empty,
    )


def _grade(data: RunData, cell: Cell, row: Row) -> Grade:
    """Built-in tasks grade again. The code of a user's task is not in the folder, so its stored outcome stands."""
    target = data.targets.get(cell.item_key)
    if target is None or not data.manifest.tasks[cell.task].built_in:
        return Grade(row.outcome or "missing", row.prediction, bool(row.empty))
    return TASKS[cell.task].grade_output(row.output, row.stop, row.logprobs, target, data.manifest.models[row.model])
