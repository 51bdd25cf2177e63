"""Runs the packaged gates and grid through pytest, apart from any pytest set-up of the folder that it is run in."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from ctxgate.harness.pytest_plugin.session import ONLY_MISSING_GATES, RUN
from ctxgate.harness.run.gate_lock import GATES_FOLDER
from ctxgate.harness.run.run import Run

_PACKAGE = GATES_FOLDER.parent


class _SharedRun:
    """Both sessions work on one Run, so the plan is made once and the last gated model stays loaded."""

    def __init__(self, run: Run, *, only_missing_gates: bool) -> None:
        self._run, self._only_missing_gates = run, only_missing_gates

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[RUN] = self._run
        if self._only_missing_gates:
            config.stash[ONLY_MISSING_GATES] = True


def run_gates(run: Run, *, only_missing: bool = False) -> int:
    run.adopt()
    status = _pytest(_SharedRun(run, only_missing_gates=only_missing), [str(GATES_FOLDER), "-q"])
    if status == pytest.ExitCode.OK:
        run.require_open()
    return status


def run_study(run: Run, options: Sequence[str]) -> int:
    run.adopt()
    if run.lock.missing() and (status := run_gates(run, only_missing=True)):
        return status
    arguments = [str(_PACKAGE / "evals" / "test_grid.py"), "-q", "-m", "full", *options]
    return _pytest(_SharedRun(run, only_missing_gates=True), arguments)


def _pytest(shared: _SharedRun, arguments: list[str]) -> int:
    os.environ.pop("PYTEST_ADDOPTS", None)
    plugins = [f"-p{name}" for name in ("xdist.plugin", "ctxgate.analysis.plugin", "ctxgate.harness.pytest_plugin")]
    own = [f"--config-file={Path(__file__).with_name('suite.ini')}", f"--rootdir={_PACKAGE}"]
    return int(pytest.main([*own, "-pno:unraisableexception", *plugins, *arguments], plugins=[shared]))
