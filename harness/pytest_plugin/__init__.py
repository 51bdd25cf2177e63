"""The harness's pytest plugin: the gate lock, the generation fixture and the workers.

The command imports this package before pytest does, so: PYTEST_DONT_REWRITE
"""

import os
from importlib import resources

import pytest

_SUITES = {"gates": "", "evals": "test_grid.py"}

pytest_plugins = [f"{__name__}.{part}" for part in ("gating", "gate_fixtures", "generating", "failures", "showing")]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ctxgate")
    group.addoption("--study", help="A study file, or a built-in study (default: demo).")
    group.addoption("--run-dir", help="The run folder (default: runs/STUDY).")
    group.addoption("--backend", help="auto, mlx, torch or server; overrides the study's backend.")
    group.addoption("--model", action="append", default=[], help="[NAME=]PATH; replaces the study's models.")
    parser.addini("ctxgate_study", "The study that --study defaults to, relative to this file.")
    parser.addini("ctxgate_suite", "gates or evals: the packaged tests that this folder stands for.")


def pytest_configure(config: pytest.Config) -> None:
    if not config.option.study:
        own = config.getini("ctxgate_study")
        config.option.study = os.path.normpath(config.rootpath / own) if own else "demo"
    _add_packaged_suite(config)
    config.addinivalue_line("markers", "full: generates the grid; runs only with -m full, after the gates")
    config.addinivalue_line("markers", "needs(*what): a gate that applies only where the study and runner offer these")
    # torch imports Triton, whose bindings cause this warning on Python 3.15.
    config.addinivalue_line("filterwarnings", "ignore:type builtins.* has multiple Py_tp_repr:DeprecationWarning")
    if config.pluginmanager.has_plugin("dsession") or getattr(config.option, "tx", None):
        config.pluginmanager.import_plugin(f"{__name__}.distributing")


def _add_packaged_suite(config: pytest.Config) -> None:
    """Where the whole of a folder from `ctxgate init` is to be run."""
    suite, given = (
        config.getini("ctxgate_suite"),
        {(config.invocation_params.dir / arg).resolve() for arg in config.args},
    )
    if suite in _SUITES and config.rootpath.resolve() in given:
        packaged = os.path.normpath(resources.files(f"ctxgate.{suite}") / _SUITES[suite])  # type: ignore[call-overload]
        config.args.extend([packaged] * (packaged not in config.args))
