"""Reads a run folder or an export of format 1 as today's records. It writes nothing."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ctxgate.records.data import RunData
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.history import Change, History
from ctxgate.records.manifest import Ceiling, ContextManifest, Manifest, PairsManifest, Target, TaskRecord
from ctxgate.records.receipts import Receipt
from ctxgate.records.rows import Rows, bad_line, numbered_rows
from ctxgate.records.sealed import DamagedRecord

Json = dict[str, Any]

# In format 1 a row is valid for the whole fingerprint, less these settings.
_AMENDABLE = ("hypotheses", "analysis", "gates.extra", "exclusions", "description", "gate code", "restricted")
_TASKS = {"needle": TaskRecord(rechecked=True), "cloze": TaskRecord(drops_known_items=True)}


def load(folder: Path, *, with_targets: bool = True) -> RunData:
    plan = _read(folder / "plan.json", dict[str, Any])
    try:
        gate_key = short_digest(plan["fingerprint"])
        receipts = {receipt.gate: receipt for receipt in _receipts(folder / "gates") if receipt.key == gate_key}
        plan |= _shared_fields(plan, dict.fromkeys([*plan["gates"], *sorted(receipts)], gate_key))
        manifest, targets = {"context": _context, "pairs": _pairs}[plan["kind"]](plan)
    except (KeyError, TypeError, ValidationError):
        raise CtxgateError(f"{folder / 'plan.json'} is damaged: it is not a whole plan of format 1.") from None
    if with_targets and not (targets or manifest.exported):
        targets = _stored_targets(folder / "prompts" / "answers.json", manifest)
    return RunData(manifest, _rows(folder / "rows", manifest), targets, receipts)


def _receipts(folder: Path) -> Iterator[Receipt]:
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(CtxgateError):  # a torn receipt is no pass
            yield _read(path, Receipt)


def _stored_targets(path: Path, manifest: Manifest) -> dict[str, Target]:
    try:
        targets = _read(path, dict[str, Target])
    except CtxgateError:
        raise DamagedRecord(path) from None
    if any(cell.item_key not in targets for cell in manifest.cells):
        raise DamagedRecord(path)
    return targets


def _shared_fields(plan: Json, gates: dict[str, str]) -> Json:
    run = short_digest({key: value for key, value in plan["fingerprint"].items() if not key.startswith(_AMENDABLE)})
    amendment = Change(settings=dict.fromkeys(plan["amended"], "changed"), kept=0, set_aside=0, added=0)
    return {
        "format": 2,
        "gates": gates,
        "models": {name: {**record, "identity": run} for name, record in plan["models"].items()},
        "history": History(sizing=plan.get("sizing"), changes=[amendment] if plan["amended"] else []),
        "cells": [{**cell, "requests": dict.fromkeys(plan["models"], cell["id"])} for cell in plan["cells"]],
    }


def _context(plan: Json) -> tuple[Manifest, dict[str, Target]]:
    languages = next(iter(plan["ceilings"].values()))
    ceilings = {code: {model: _ceiling(plan, model, code) for model in plan["models"]} for code in languages}
    manifest = ContextManifest(
        **plan,
        tasks={task: _TASKS[task] for task in plan["lengths"]},
        task_ceilings=dict.fromkeys(plan["lengths"], ceilings),
    )
    return manifest, {}


def _ceiling(plan: Json, model: str, language: str) -> Ceiling:
    """Format 1 drew no further text, so each item's own ceiling is read off the token counts of its prompts."""
    counts: dict[str, dict[int, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    for cell in plan["cells"]:
        if cell["language"] == language:
            by_length = counts[cell["task"]][cell["item"]]
            by_length[cell["length"]] = max(by_length.get(cell["length"], 0), cell["tokens"][model])
    limit = plan["models"][model]["prompt_limit"]
    by_task = [[_length_at(limit, by_length) for by_length in items.values()] for items in counts.values()]
    # The tasks shared one ceiling, so each sample is the worse of one item of each.
    together = zip(*map(itertools.cycle, by_task), strict=False)
    samples = [min(items) for items in itertools.islice(together, max(map(len, by_task)))]
    return Ceiling(chars=plan["ceilings"][model][language], text_samples=samples)


def _length_at(limit: int, tokens: dict[int, int]) -> int:
    lengths = sorted(tokens)
    counts = [tokens[length] for length in lengths]
    if limit <= counts[-1]:
        return round(float(np.interp(limit, counts, lengths)))
    return round(lengths[-1] * (limit - counts[0]) / max(counts[-1] - counts[0], 1))


def _pairs(plan: Json) -> tuple[Manifest, dict[str, Target]]:
    for cell in plan["cells"]:
        cell.update(task="choice", language=plan["source" if cell["condition"] == "source" else "target"])
    manifest = PairsManifest(**plan, tasks={"choice": TaskRecord()})
    targets = {
        cell.item_key: Target(gold=old["gold"], given=list(manifest.letters[: cell.options]))
        for cell, old in zip(manifest.cells, plan["cells"], strict=True)
    }
    return manifest, targets


def _rows(folder: Path, manifest: Manifest) -> Rows:
    rows: Rows = {model: {} for model in manifest.models}
    planned = {model: {cell.id for cell in manifest.runnable(model)} for model in manifest.models}
    for path in sorted(folder.glob("*.jsonl")):
        for number, _, row in numbered_rows(path):
            if row.id not in planned.get(row.model, ()) or row.run != manifest.models[row.model].identity:
                raise bad_line(path, number, "belongs to another run")
            if row.output is None and row.logprobs is None and row.outcome is None:
                raise bad_line(path, number, "is damaged")
            row.request = row.id
            if rows[row.model].setdefault(row.id, row) != row:
                raise bad_line(path, number, f"contradicts an earlier row for {row.id}")
    return rows


def _read[T](path: Path, shape: type[T]) -> T:
    try:
        return TypeAdapter(shape).validate_json(path.read_bytes())
    except OSError as error:
        raise CtxgateError(f"{path}: {error.strerror}.") from None
    except ValidationError as error:
        raise CtxgateError(f"{path} is damaged: {error.errors()[0]['msg']}.") from None
