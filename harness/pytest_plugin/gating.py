"""Collects and parametrizes the gates, and leaves a receipt for each that really passed."""

import sys
from collections.abc import Generator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ctxgate.harness.pytest_plugin.session import IS_CTXGATE_TEST, ONLY_MISSING_GATES, current_run, is_worker, stop
from ctxgate.records.activity import doing
from ctxgate.records.errors import CtxgateError, nearest, printable
from ctxgate.records.receipts import CollectedFile, CollectedGate, FailedAttempt, Receipt

if TYPE_CHECKING:
    from ctxgate.harness.run.run import Run

_GATES_FOLDER = Path(str(resources.files("ctxgate.gates"))).resolve()


@dataclass
class _State:
    files: dict[Path, str] = field(default_factory=dict)  # empty in a session without gates
    collected: dict[Path, list[CollectedGate]] = field(default_factory=dict)
    started: bool = False
    passed_calls: set[str] = field(default_factory=set)
    # A gate that was ever anything but passed stays so, even if a plugin runs it again.
    tainted: set[str] = field(default_factory=set)


_STATE = pytest.StashKey[_State]()
_GATE = pytest.StashKey[CollectedGate]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_STATE] = _State()


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    config = session.config
    paths = [(config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args]
    whole_folder = any(_GATES_FOLDER.is_relative_to(path) for path in paths)
    if whole_folder or any(path.is_relative_to(_GATES_FOLDER) for path in paths):
        from ctxgate.harness.run.gate_lock import gate_files

        try:
            files = config.stash[_STATE].files = {
                path: name for name, path in gate_files(current_run(config).file).items()
            }
        except CtxgateError as error:
            stop(error)
        if whole_folder:
            config.args.extend(str(path) for path in files if not path.is_relative_to(_GATES_FOLDER))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.path.resolve() in metafunc.config.stash[_STATE].files:
        for key, values in _study_parameters(metafunc.config).items():
            if key in metafunc.fixturenames:
                metafunc.parametrize(key, values)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Runs before any deselection."""
    state, path = item.config.stash[_STATE], item.path.resolve()
    if path in state.files:
        gate = item.stash[_GATE] = _describe(item, state.files[path])
        item.stash[IS_CTXGATE_TEST] = True
        state.collected.setdefault(path, []).append(gate)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Order the gates so that each model is loaded once."""
    if gates := [item for item in items if _GATE in item.stash]:
        order = [None, *current_run(config).study.models]
        gates.sort(key=lambda item: order.index(item.stash[_GATE].parameters.get("model")))
        items[:] = gates + [item for item in items if _GATE not in item.stash]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    config, state = session.config, session.config.stash[_STATE]
    if config.option.collectonly or session.testsfailed or is_worker(config) or not state.collected:
        return
    try:
        if sys.flags.optimize:
            raise CtxgateError("python -O removes assertions, so gates cannot pass under it.")
        run = current_run(config)
        run.adopt()
        with doing("finding the gates that are due"):
            _save_collected(config, run)
            run.save()
            notices = run.take_notices() + _not_applicable(run) + _leave_out_needless(session, run)
    except CtxgateError as error:
        stop(error)
    state.started = True
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        for notice in notices:
            reporter.write_line(printable(notice))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    if _GATE not in item.stash:
        return (yield)
    items = item.session.items
    with doing(lambda: f"gate {items.index(item) + 1} of {len(items)}, {item.stash[_GATE].name}"):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if _GATE in item.stash:
        if is_worker(item.config):
            raise CtxgateError("The gates run in one process. Leave out -n here, and use it for the grid.")
        current_run(item.config).folder.gates.drop_receipt(item.stash[_GATE].name)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    state, gate = item.config.stash[_STATE], item.stash.get(_GATE, None)
    if gate is None or not state.started:
        return report
    run, path = current_run(item.config), item.path.resolve()
    # What a gate of the user's own notes may be restricted text.
    noted = dict(item.user_properties) if path.is_relative_to(_GATES_FOLDER) else {}
    seen, notice = str(noted.get("seen", "")), str(noted.get("notice", ""))
    try:
        if report.failed and gate.name not in state.tainted:
            run.folder.gates.add_failed_attempts([FailedAttempt(gate=gate.name, seen=seen)])
        if not report.passed or hasattr(report, "wasxfail"):
            state.tainted.add(gate.name)
        elif report.when == "call":
            state.passed_calls.add(gate.name)
        elif report.when == "teardown" and gate.name in state.passed_calls - state.tainted:
            run.folder.gates.save_receipt(
                Receipt(gate=gate.name, key=run.lock.key(gate, path), seen=seen, notice=notice)
            )
    except CtxgateError as error:
        stop(error)
    return report


def _study_parameters(config: pytest.Config) -> dict[str, list[str]]:
    from ctxgate.harness.run.gate_lock import gate_parameters

    return gate_parameters(current_run(config).study)


def _describe(item: pytest.Item, file: str) -> CollectedGate:
    """Node ids differ between a clone and a wheel, so gates are named without them."""
    from ctxgate.harness.run.gate_lock import NEEDS, VIEWS

    given = getattr(getattr(item, "callspec", None), "params", {})
    parameters = {key: given[key] for key in _study_parameters(item.config) if key in given}
    test = item.nodeid.partition("::")[2]
    name = f"{file}::{test}"
    if f"{test.partition('[')[0]}.py" == file and len(parameters) == len(given):
        listed = ",".join(parameters.values())
        name = Path(file).stem.removeprefix("test_") + (f"[{listed}]" if listed else "")
    needs = [str(need) for marker in item.iter_markers("needs") for need in marker.args]
    if unknown := [need for need in needs if need not in NEEDS]:
        stop(CtxgateError(f"{name}: unknown need '{unknown[0]}'; {nearest(unknown[0], NEEDS)}"))
    reads = [view for view in VIEWS if view in getattr(item, "fixturenames", ())]
    return CollectedGate(name=name, parameters=parameters, needs=needs, reads=reads)


def _save_collected(config: pytest.Config, run: "Run") -> None:
    """Only collection can tell which gates a file holds, so the lock is given the list."""
    # A node id, or --last-failed, hides tests from collection itself, which would shorten the list.
    if config.getoption("lf", False) or any("::" in arg for arg in config.args):
        return
    state, files = config.stash[_STATE], run.folder.gates.collected()
    for path, gates in state.collected.items():
        files[state.files[path]] = CollectedFile(key=run.lock.collection_key(path), gates=gates)
    run.folder.gates.save_collected({name: files[name] for name in state.files.values() if name in files})


def _not_applicable(run: "Run") -> list[str]:
    names = run.plan().manifest.not_applicable
    return [f"Not applicable to what runs the model, and so not passed: {', '.join(names)}."] if names else []


def _leave_out_needless(session: pytest.Session, run: "Run") -> list[str]:
    """Drop the gates that do not apply, and those that have passed, unless nothing at all would be left to check."""
    gates = {item: item.stash[_GATE] for item in session.items if _GATE in item.stash}
    applying = {item: gate for item, gate in gates.items() if run.lock.applies(gate)}
    keys = {gate.name: run.lock.key(gate, item.path.resolve()) for item, gate in applying.items()}
    passed = run.folder.gates.receipts(keys)
    asked_again = len(passed) == len(keys) and not run.changed and ONLY_MISSING_GATES not in session.config.stash
    kept = {item for item, gate in applying.items() if asked_again or gate.name not in passed}
    session.items[:] = [item for item in session.items if item in kept or item not in gates]
    session.testscollected = len(session.items) or 1  # with nothing left to run, the session still succeeds
    left_out = len(applying) - len(kept)
    return [f"{left_out} gates have passed on the same models, prompts and code, and are not run again."] * bool(
        left_out
    )
