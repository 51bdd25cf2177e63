"""A backend that continues the longest earlier match of its input, and so retrieves every needle without weights.

As a pytest plugin it stands in for torch. Run as a script, it is the `ctxgate` command with that plugin.
COPYCAT_FAULT gives it a fault, and COPYCAT_LOG names a file that gets a line for each prompt that it finishes.
COPYCAT_REACH is how many tokens it can read; it answers nothing useful to a longer prompt.

PYTEST_DONT_REWRITE
"""

import hashlib
import os
import random
import time
from pathlib import Path

import numpy as np
import pytest

from ctxgate.harness.runners.local import backends
from ctxgate.harness.runners.local.contract import Backend, Cache, StepOutput, fixed_shapes
from ctxgate.harness.runners.local.engine import Engine


def next_token(history, stop):
    text = "".join(map(chr, history))
    for size in range(min(40, len(text) - 1), 0, -1):
        if (found := text.find(text[-size:], 0, len(text) - 1)) >= 0:
            return history[found + size]
    return stop


def reduce_logits(logits, step):
    logprobs = np.empty((step.keep, 0))
    if step.target_count:
        shifted = logits - logits.max(axis=1, keepdims=True)
        logprobs = np.take_along_axis(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)), step.targets, 1)
    return StepOutput(logits.argmax(axis=1).tolist(), logits.max(axis=1).tolist(), logprobs)


class Read(Cache):
    """The ids that the copycat has read of one prompt."""

    def __init__(self, fault, ids=()):
        self.fault, self.ids = fault, list(ids)

    @property
    def position(self):
        return len(self.ids) + (self.fault == "miscount")

    def mark(self):
        return len(self.ids)

    def rewind(self, mark):
        del self.ids[mark:]
        if self.fault == "corrupt cache" and mark > 10:
            self.ids[8] += 1

    def fork(self, mark, capacity):
        other = Read(self.fault, self.ids)
        other.rewind(mark)
        return other

    def drop(self, tokens):
        del self.ids[-tokens:]


class Copycat(Backend):
    resumes = takes_guesses = True

    def __init__(self, files, chunk):
        self.vocabulary, self.fault = files.config["vocab_size"], os.environ.get("COPYCAT_FAULT", "")
        self.random, self.reach = random.Random(0), int(os.environ.get("COPYCAT_REACH", 10**9))
        self.shapes, self.spare, self.passes = fixed_shapes(16, chunk), 2**40, []

    def new_cache(self, capacity):
        return Read(self.fault)

    def run(self, steps, rows):
        return [reduce_logits(*pair) for pair in zip(self.compute_logits(steps, rows), steps, strict=True)]

    def compute_logits(self, steps, rows):
        assert sum(len(step.ids) for step in steps) <= rows
        self.passes.append((rows, [len(step.ids) for step in steps]))
        # This fault shows only on real prompts, and so gets past the engine's own trial.
        crowded = self.fault == "neighbours" and len(steps) > 1 and len(steps[0].cache.ids) > 0
        return [self.read(step.cache.ids, step.ids, step.keep) + 1e-4 * crowded for step in steps]

    def read(self, held, ids, keep):
        held += ids.tolist()
        if self.fault == "out of memory" and len(held) > 330:
            raise MemoryError(f"no room for {ids.tolist()}")
        logits = np.zeros((keep, self.vocabulary), dtype=np.float32)
        for row, end in enumerate(range(len(held) - keep + 1, len(held) + 1)):
            token = 2 if self.fault == "silent" else next_token(held[:end], 2)
            if self.fault == "forgetful" or (self.fault == "sampling" and self.random.random() < 0.5):
                token = 100 if self.fault == "forgetful" else self.random.randrange(50, 200)
            if end > self.reach:
                token = 2 if held[end - 1] == 100 else 100
            logits[row, token] = 5 + sum(held[:end]) % 97 / 10
        return logits

    def spare_bytes(self):
        return self.spare

    def close(self):
        pass


def install(patch):
    if os.environ.get("COPYCAT_SKIP_FIGURE_EXPORT"):
        skip_figure_export(patch)
    answer = Engine.answer

    def logged(self, requests, *, cold=False):
        for request, outcome in answer(self, requests, cold=cold):
            time.sleep(float(os.environ.get("COPYCAT_DELAY", 0)))
            _crash_once(request)
            if path := os.environ.get("COPYCAT_LOG"):
                with open(path, "a") as log:
                    log.write(
                        f"{os.getpid()} {self.backend.vocabulary} {hashlib.md5(request.ids).hexdigest()} {request.id}\n"
                    )
            yield request, outcome

    def find_device(*_):
        versions = {"copycat": os.environ.get("COPYCAT_VERSION", "1")}
        chip, memory = os.environ.get("COPYCAT_CHIP", "copycat"), int(os.environ.get("COPYCAT_MEMORY", 2**34))
        return backends.Device("cpu", chip, versions, memory=memory, has_bfloat16=chip != "without bfloat16")

    patch.setattr(backends, "find_device", find_device)
    patch.setattr(backends, "load", lambda _, files, loading: Copycat(files, loading.chunk))
    patch.setattr(Engine, "answer", logged)


def _crash_once(request):
    flag = os.environ.get("COPYCAT_CRASH")
    if flag and request.id.endswith("/0.5") and not Path(flag).exists():
        Path(flag).touch()
        os._exit(9)


def skip_figure_export(patch):
    """Figures are still drawn, but not laid out and saved, which would take most of a small run's time."""

    def render(plot):
        from matplotlib.figure import Figure

        plot.draw(Figure(figsize=plot.size))
        return {"svg": b"<svg/>", "pdf": b""}

    patch.setattr("ctxgate.analysis.report.figures.style.render", render)
    patch.setenv("COPYCAT_SKIP_FIGURE_EXPORT", "1")


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ or not os.environ.get("COPYCAT_INSTALLED"):
        patch = pytest.MonkeyPatch()
        install(patch)
        config.add_cleanup(patch.undo)


if __name__ == "__main__":
    from ctxgate.harness.cli import main

    os.environ.update(PYTEST_PLUGINS="copycat", COPYCAT_INSTALLED="1")
    install(pytest.MonkeyPatch())
    main()
