"""The needles that the gates ask. They are not the study's own, so no growth of the study changes them."""

import dataclasses
from functools import partial

from ctxgate.harness.designs.context.language import LanguagePlan
from ctxgate.harness.designs.context.lengths import find_ceiling
from ctxgate.harness.designs.contract import Probes, Sample
from ctxgate.harness.study.schema import ContextStudy
from ctxgate.tasks.context import ContextTask
from ctxgate.tasks.contract import common_start

# Enough to span several of the engine's chunks on any device.
SHARING_CHARS = 12_000
# More than any usual token holds.
TOKEN_CHARS = 32


def context_probes(plan: LanguagePlan, study: ContextStudy, model: str) -> Probes:
    task, gates = plan.gate_task, study.gates
    with plan.explaining_faults():
        longest = find_ceiling([partial(plan.fits, model, task, 0, 0)], task.shortest, plan.estimates[model])
    if longest is None:
        raise plan.window_too_small(model)
    if plan.is_estimated(model):
        longest = max(round(study.anchor * longest), task.shortest)
    # Other needles stand in other text, which may take more tokens.
    tiny_length = max(min(gates.tiny_chars, longest // 2), task.shortest)
    instruction_chars = len(task.material.wording["instruction"])
    tiny = [_share_prefix(_probe(task, item, tiny_length), instruction_chars) for item in range(len(task.items))]
    return Probes(
        ordinary=tiny[: gates.determinism_prompts],
        longest=_probe(task, 0, longest),
        sharing=_sharing(task, max(min(SHARING_CHARS, longest * 3 // 4), task.shortest)),
        tiny=tiny[: gates.tiny_prompts],
        no_context=[_probe(task, item, 0) for item in range(gates.no_context_prompts)],
    )


def _probe(task: ContextTask, item: int, length: int, depth: int | None = None) -> Sample:
    text = partial(task.text, item, length, item % len(task.settings.depths) if depth is None else depth)
    name = f"probe/{task.material.language}/{item}/{length or 'control'}"
    factors = {"language": task.material.language, "length": length}
    return Sample(name, type(task), text, task.items[item].target, factors=factors)


def _sharing(task: ContextTask, length: int) -> list[Sample]:
    """A context and a shorter cut of it, so that the second prompt needs the cache to be cut back."""
    deepest = len(task.settings.depths) - 1
    samples = [_probe(task, 0, chars, deepest) for chars in (length, max(length * 4 // 5, task.shortest))]
    alike = common_start(samples[0].text().message, samples[1].text().message)
    # Right where the two part, their tokens may already differ.
    shared = max(alike - TOKEN_CHARS, alike // 2)
    return [dataclasses.replace(_share_prefix(s, shared), id=f"{s.id}/shared-{n}") for n, s in enumerate(samples)]


def _share_prefix(sample: Sample, char_count: int) -> Sample:
    """Mark the first `char_count` characters of the sample's message as shared with other samples."""
    return dataclasses.replace(sample, text=lambda: dataclasses.replace(sample.text(), shared=(char_count,)))
