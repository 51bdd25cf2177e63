"""Shapes the failures of gates and grid: plain messages for known faults, and no restricted text in any."""

import traceback
from collections.abc import Generator

import pytest

from ctxgate.harness.pytest_plugin.session import IS_CTXGATE_TEST, is_restricted
from ctxgate.records.errors import CtxgateError, printable


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A warning's text would be printed in the summary."""
    for item in items:
        if item.stash.get(IS_CTXGATE_TEST, False) and is_restricted(config):
            item.add_marker(pytest.mark.filterwarnings("ignore"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not item.stash.get(IS_CTXGATE_TEST, False):
        return report
    restricted = is_restricted(item.config)
    if restricted:
        report.sections, report.user_properties = [], []
    if call.excinfo is None or report.passed or isinstance(report.longrepr, tuple):
        return report
    if isinstance(call.excinfo.value, CtxgateError):
        report.longrepr = printable(str(call.excinfo.value))
    elif restricted:
        # Messages, arguments and rewritten assertions all show values; the places in the code do not.
        frames = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(call.excinfo.tb)]
        frames = [frame for frame in frames if "_pytest" not in frame and "pluggy" not in frame]
        report.longrepr = "\n".join([f"{call.excinfo.typename} (details withheld: the text is restricted)", *frames])
    return report
