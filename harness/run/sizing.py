"""Times a few batches of a plan's own prompts, and projects the hours that all of them will take."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ctxgate.harness.run.plan import Plan
from ctxgate.harness.runners.contract import Failure, Request, Runner
from ctxgate.harness.runners.local.blocks import reuse
from ctxgate.harness.runners.roster import Roster
from ctxgate.records.activity import doing
from ctxgate.records.errors import CtxgateError

# A probe has up to so many prompts, as long as they need no more than so many tokens computed.
PROBE_PROMPTS, PROBE_TOKENS = 32, 8_192


@dataclass(frozen=True)
class Costs:
    """Of one model on this machine."""

    loading: float  # seconds
    rates: np.ndarray  # seconds for an answer, for a token, and for a token squared (attention)
    chunk: int

    def seconds(self, requests: Iterable[Request]) -> dict[str, float]:
        return {
            request.id: float(self.rates @ _work(request, reused)) for request, reused in reuse(requests, self.chunk)
        }


def project_hours(plan: Plan, roster: Roster) -> float:
    """Of the planned prompts alone."""
    seconds = 0.0
    # Backwards, so that the model still loaded is the one that the gates start with.
    for model in reversed(plan.manifest.models):
        seconds += sum(measure_costs(plan, roster, model).seconds(plan.requests(model)).values())
    return seconds / 3600


@doing("timing a few prompts")
def measure_costs(plan: Plan, roster: Roster, model: str) -> Costs:
    start = time.perf_counter()
    runner = roster.opened(model, plan.manifest.models[model])
    loading, chunk = time.perf_counter() - start, runner.chunk(probe_device=True)
    probes = _probes(plan, model, chunk)
    _time(plan, runner, model, probes[0])  # the first passes pay for warming up
    work = [sum(_work(request, reused) for request, reused in reuse(probe, chunk)) for probe in probes]
    return Costs(loading, fit_rates(np.array(work), [_time(plan, runner, model, probe) for probe in probes]), chunk)


def fit_rates(work: np.ndarray, seconds: list[float]) -> np.ndarray:
    """`work` has a row for each probe: its answers, tokens and tokens squared."""
    from scipy.optimize import nnls

    scale = work.max(axis=0)
    return nnls(work / scale, np.array(seconds))[0] / scale


def _work(request: Request, reused: int) -> np.ndarray:
    return np.array([1, len(request.ids) - reused, len(request.ids) ** 2 - reused**2], dtype=float)


def _probes(plan: Plan, model: str, chunk: int) -> list[list[Request]]:
    """Short prompts of all tasks, middling ones, and the longest, which also shows whether memory suffices."""
    cells = sorted((cell for cell in plan.manifest.runnable(model) if cell.length != 0), key=lambda c: c.tokens[model])
    short = cells[: max(len(cells) // 8, 1)]
    middle = sorted(cells, key=lambda cell: abs(3 * cell.tokens[model] - cells[-1].tokens[model]))
    probes = []
    for chosen in (short[:: max(len(short) // PROBE_PROMPTS, 1)], middle, cells[::-1]):
        requests = (plan.request(model, plan.prompts[cell.id]) for cell in chosen[:PROBE_PROMPTS])
        probe: list[Request] = []
        tokens = 0
        for request, reused in reuse(requests, chunk):
            tokens += len(request.ids) - reused
            if probe and tokens > PROBE_TOKENS:
                break
            probe.append(request)
        probes.append(probe)
    return probes


def _time(plan: Plan, runner: Runner, model: str, requests: list[Request]) -> float:
    start = time.perf_counter()
    for request, outcome in runner.run(requests):
        if isinstance(outcome, Failure):
            cause = outcome.describe(restricted=plan.manifest.restricted)
            raise CtxgateError(
                f"{model} failed on a timing probe of {len(request.ids):,} tokens ({cause}). "
                "If memory ran out, lower the window or the chunk."
            )
    return time.perf_counter() - start
