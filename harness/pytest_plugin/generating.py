"""The session-scoped generation fixture, and one test for each prefix group of the grid."""

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ctxgate.analysis.plugin import report_on
from ctxgate.harness.pytest_plugin.session import IS_CTXGATE_TEST, current_run, is_worker, stop, wants_grid
from ctxgate.records.activity import doing, own_copy_of
from ctxgate.records.errors import CtxgateError, printable

if TYPE_CHECKING:
    from ctxgate.harness.run.generation import Generation
    from ctxgate.harness.run.ledger import Ledger

_LEDGER: pytest.StashKey["Ledger"] = pytest.StashKey()
_SCREEN = pytest.StashKey[Any]()
_CLOSING_ERROR = pytest.StashKey[str]()


def open_ledger(config: pytest.Config) -> "Ledger":
    """Check the gate lock and open the rows. Only the process that holds the folder calls this."""
    if _LEDGER not in config.stash:
        from ctxgate.harness.run.ledger import Ledger
        from ctxgate.harness.run.progress import Progress

        run = current_run(config)
        with doing("checking the gates' receipts"):
            config.stash[_LEDGER] = Ledger(run, Progress(config.stash[_SCREEN]))
        report_on(config, run.folder.path)
    return config.stash[_LEDGER]


def planned_groups(config: pytest.Config) -> list[tuple[str, str]]:
    """The model that the gates leave loaded comes first."""
    if is_worker(config):
        return config.workerinput["ctxgate"]["groups"]  # type: ignore[attr-defined]
    try:
        plan = current_run(config).plan()
    except CtxgateError as error:
        stop(error)
    return [(model, group) for model in reversed(plan.manifest.models) for group in plan.groups(model)]


def pytest_configure(config: pytest.Config) -> None:
    if wants_grid(config) and not is_worker(config):
        config.stash[_SCREEN] = sys.stdout
        if sys.stdout is sys.__stdout__:
            screen = config.stash[_SCREEN] = own_copy_of(1)
            config.add_cleanup(screen.close)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("full") and "group" in metafunc.fixturenames:
        metafunc.parametrize(("model", "group"), planned_groups(metafunc.config) if wants_grid(metafunc.config) else [])


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    full = [item for item in items if item.get_closest_marker("full")]
    for item in full:
        item.stash[IS_CTXGATE_TEST] = True
    if full and not wants_grid(config):
        items[:] = [item for item in items if item not in full]
        config.hook.pytest_deselected(items=full)


def pytest_exception_interact(node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
    """A shut lock, a full disk or a lost server would fail every later group in the same way."""
    error = call.excinfo.value if call.excinfo else None
    if node.get_closest_marker("full") and isinstance(error, CtxgateError):
        from ctxgate.harness.run.generation import PromptsMissing

        if not isinstance(error, PromptsMissing):
            node.session.shouldfail = "the run cannot go on"


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    """The progress line stands for the grid's dots."""
    if report.passed and getattr(report, "when", "") == "call" and "::test_group[" in report.nodeid:
        return "passed", "", "PASSED"
    return None


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, None, None]:
    if ledger := session.config.stash.get(_LEDGER, None):
        try:
            ledger.close()
        except CtxgateError as error:
            session.config.stash[_CLOSING_ERROR] = printable(str(error))
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        current_run(session.config).roster.close()  # the report can use the model's memory
    return (yield)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, exitstatus: int, config: pytest.Config) -> None:
    if _CLOSING_ERROR in config.stash:
        terminalreporter.line(config.stash[_CLOSING_ERROR])
    if _LEDGER in config.stash and exitstatus != pytest.ExitCode.OK:
        terminalreporter.line("Every finished prompt is stored. The same command goes on from there.")


@pytest.fixture(scope="session")
def generation(pytestconfig: pytest.Config, request: pytest.FixtureRequest) -> "Generation":
    """Generates the grid. It fails, naming what is missing, unless every gate has a current pass."""
    from ctxgate.harness.run.generation import Generation

    if is_worker(pytestconfig):
        from ctxgate.harness.pytest_plugin.workers import join_as_worker

        generation, workers = join_as_worker(pytestconfig), pytestconfig.workerinput["workercount"]  # type: ignore[attr-defined]
    else:
        generation, workers = Generation(open_ledger(pytestconfig), current_run(pytestconfig).roster), 1
    selected = (item.callspec.params for item in request.session.items if hasattr(item, "callspec"))
    generation.expect([(found["model"], found["group"]) for found in selected if "group" in found], workers)
    return generation
