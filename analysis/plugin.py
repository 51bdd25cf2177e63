"""The report plugin: when a session ends, reports on the run folders that it touched."""

from pathlib import Path

import pytest

from ctxgate.records.errors import CtxgateError, printable

_FOLDERS = pytest.StashKey[list[Path]]()
_TEXTS = pytest.StashKey[list[tuple[str, str]]]()


def report_on(config: pytest.Config, folder: Path) -> None:
    config.stash.setdefault(_FOLDERS, []).append(folder)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput") or session.exitstatus == pytest.ExitCode.INTERRUPTED:
        return
    texts = config.stash.setdefault(_TEXTS, [])
    for folder in config.stash.get(_FOLDERS, []):
        from ctxgate.analysis.summary import summarise

        try:
            summary = summarise(folder, config.get_terminal_writer().fullwidth)
        except CtxgateError as error:
            texts.append(("no report", printable(str(error)) + "\n"))
            complete = False
        else:
            texts.append((printable(summary.title), summary.text))
            complete = summary.has_results
        if not complete and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    for title, text in config.stash.get(_TEXTS, []):
        terminalreporter.section(title)
        terminalreporter.write(text)
