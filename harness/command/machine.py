"""`ctxgate machine`: checks and times the engine on random weights of real shapes, beside batched transformers."""

import importlib.util
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctxgate.harness.command import machine_workloads as workloads
from ctxgate.harness.command.random_model import BIELIK, QWEN, Shape, write_random_model
from ctxgate.harness.runners.contract import Failure, Request, Result
from ctxgate.harness.runners.local import backends
from ctxgate.harness.runners.local.device_limits import DeviceLimits
from ctxgate.harness.runners.local.runner import LocalRunner
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.models import Model, RunnerSettings
from ctxgate.records.errors import CtxgateError

# One layer alone never attends from a prompt's middle, and under ten the last one's share distorts the timing.
LEAST_LAYERS, FAIR_LAYERS = 2, 10
# How far a logit may lie from transformers', as a share of its size. Blocks round otherwise than one long pass.
TOLERANCE = {"float32": 0.001, "float16": 0.02, "bfloat16": 0.1}


@dataclass(frozen=True)
class Trial:
    backend: str
    dtype: str
    tokens: int
    layers: int | None
    peer: bool


@dataclass(frozen=True)
class _Timing:
    requests: list[Request]
    results: list[Result]
    seconds: float
    pass_count: int


def check_machine(trial: Trial) -> Iterator[str]:
    """Yield the lines of the output as they become known."""
    trial = replace(trial, backend=backends.resolve_backend(trial.backend))
    device = backends.find_device(trial.backend, "auto")
    if trial.dtype == "auto":
        trial = replace(trial, dtype="bfloat16" if device.has_bfloat16 else "float32")
    heading = f"{trial.backend} on {device.kind} ({device.name}), {trial.dtype}, random weights. {device.passed_over}"
    yield heading.strip()
    limits = backends.measure_limits(trial.backend, device, trial.dtype)
    yield f"Measured limits: {limits.flops / 1e9:,.0f} GFLOP/s in matrix products, {limits.bandwidth / 1e9:,.0f} GB/s."
    for shape, scores_choices in ((BIELIK, False), (QWEN, True)):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            available_bytes = min(device.memory // 2, shutil.disk_usage(directory).free * 3 // 4)
            max_layers = max(available_bytes // shape.layer_bytes(trial.dtype) - 2, LEAST_LAYERS)
            layers = min(trial.layers or (LEAST_LAYERS if device.kind == "cpu" else max_layers), shape.layers)
            yield f"\n{shape.name}'s shape with {layers} of {shape.layers} layers"
            if layers < FAIR_LAYERS:
                yield "  ctxgate skips most of a model's last layer, so with so few it looks faster than it is."
            write_random_model(directory, shape, layers)
            timings: dict[str, _Timing] = {}
            with closing(_open_runner(trial, directory, scores_choices=scores_choices)) as runner:
                yield _check_batch_invariance(runner, workloads.build_checks(scores_choices=scores_choices))
                if scores_choices:
                    timings[f"{workloads.PAIR_COUNT} pairs"] = _time_requests(runner, workloads.build_pairs())
                else:
                    yield from _time_generation(runner, trial, replace(shape, layers=layers), limits, timings)
            yield from _compare_with_peer(trial, directory, timings)


def _open_runner(trial: Trial, directory: Path, *, scores_choices: bool) -> LocalRunner:
    window = max(trial.tokens, workloads.CHECKED_TOKENS)
    table = {"backend": trial.backend, "dtype": trial.dtype, "window": window, "models": {"random": Model(path=".")}}
    runner = Roster(RunnerSettings.model_validate(table), directory, scores_choices=scores_choices).runners["random"]
    assert isinstance(runner, LocalRunner)
    runner.open(window)
    return runner


def _check_batch_invariance(runner: LocalRunner, requests: list[Request]) -> str:
    together = _time_requests(runner, requests).results
    alone = [_time_requests(runner, [request]).results[0] for request in requests]
    if [(result, result.top_logits) for result in together] != [(result, result.top_logits) for result in alone]:
        raise CtxgateError("On this device a prompt gives other bits in a batch than alone. Set batch = false.")
    return f"  The same bits alone and in a batch; {runner.batches()}. {runner.describe_fallback()}".rstrip()


def _time_generation(
    runner: LocalRunner, trial: Trial, shape: Shape, limits: DeviceLimits, timings: dict[str, _Timing]
) -> Iterator[str]:
    """Yield the prefill and decode rates as shares of `limits`, and add the whole workloads to `timings`."""
    # Random weights repeat themselves, which would make every guess right.
    runner.engine.backend.takes_guesses = False
    questions = workloads.build_questions(trial.tokens)
    answers = workloads.build_long_answers(is_cpu=runner.device.kind == "cpu")
    prefill = _time_requests(runner, [replace(questions[0], max_new_tokens=1)])
    share = shape.count_prefill_flops(len(questions[0].ids)) / prefill.seconds / limits.flops
    yield f"  Prefill of {trial.tokens:,} tokens: {prefill.seconds:.2f} s, {share:.0%} of the product rate."
    timings[f"{len(questions)} questions on {trial.tokens:,} tokens"] = _time_requests(runner, questions)

    new_tokens, first_tokens = answers[0].max_new_tokens, [replace(request, max_new_tokens=1) for request in answers]
    prefill_seconds = min(_time_requests(runner, first_tokens).seconds for _ in range(2))
    whole = timings[f"{len(answers)} answers of {new_tokens} tokens"] = _time_requests(runner, answers)
    step_seconds = (whole.seconds - prefill_seconds) / (new_tokens - 1)
    cached_tokens = sum(len(request.ids) + new_tokens // 2 for request in answers)
    share = shape.count_decode_bytes(trial.dtype, cached_tokens) / step_seconds / limits.bandwidth
    yield f"  Decode of {len(answers)} prompts: {1000 * step_seconds:.1f} ms a step, {share:.0%} of the bandwidth."


def _compare_with_peer(trial: Trial, directory: Path, timings: dict[str, _Timing]) -> Iterator[str]:
    peer = None
    if trial.peer and importlib.util.find_spec("torch") is None:
        yield '  transformers needs torch, so it was not timed: pip install ".[torch]" in a clone.'
    elif trial.peer:
        from ctxgate.harness.command import machine_peer

        peer = machine_peer.TransformersPeer(directory, trial.dtype)
    for title, timing in timings.items():
        rate = sum(result.computed for result in timing.results) / timing.seconds
        yield f"  {title}: {timing.seconds:.2f} s, {timing.pass_count} passes, {rate:,.0f} tokens/s."
        if peer:
            seconds, batch_size, expected = peer.time_requests(timing.requests)
            actual = np.array([result.logprobs or result.top_logits[:1] for result in timing.results])
            error = np.abs(actual - expected).max() / np.abs(expected).max()
            if not error <= TOLERANCE[trial.dtype]:
                raise CtxgateError(f"The logits differ from transformers' by {error:.1%}. Do not trust this set-up.")
            ratio = seconds / timing.seconds
            yield f"    transformers, batch {batch_size}: {seconds:.2f} s, {ratio:.1f}x; logits within {error:.1%}."


def _time_requests(runner: LocalRunner, requests: list[Request]) -> _Timing:
    first_pass, start = runner.engine.passes, time.perf_counter()
    outcomes, results = dict(runner.run(requests)), []
    seconds = time.perf_counter() - start
    for request in requests:
        if isinstance(outcome := outcomes[request], Failure):
            raise CtxgateError(
                f"A prompt of {len(request.ids):,} tokens failed ({outcome.describe(restricted=False)}). "
                "If memory ran out, lower --layers or --tokens."
            )
        results.append(outcome)
    return _Timing(requests, results, seconds, runner.engine.passes - first_pass)
