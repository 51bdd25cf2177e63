"""Shows the work in hand beside pytest's own output, in a session that works on a run."""

import sys
from collections.abc import Generator

import pytest

from ctxgate.harness.pytest_plugin.session import DISPLAY, is_worker
from ctxgate.records.activity import Display, current_display, make_way, own_copy_of


def pytest_configure(config: pytest.Config) -> None:
    """Only now is standard error not captured. The display starts when the run is opened."""
    if current_display() is None and sys.stderr is sys.__stderr__ and not is_worker(config):
        file = own_copy_of(2)
        display = config.stash[DISPLAY] = Display(file)
        config.add_cleanup(file.close)
        config.add_cleanup(display.close)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    display = session.config.stash.get(DISPLAY, None) or current_display()
    if display and session.config.pluginmanager.has_plugin("terminalreporter"):
        writer = session.config.get_terminal_writer()
        display.column = lambda: writer.width_of_current_line
    try:
        return (yield)
    finally:
        make_way()
        if display:
            display.column = lambda: 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logstart() -> None:
    make_way()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport() -> None:
    make_way()
