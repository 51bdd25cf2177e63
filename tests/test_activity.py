"""Long work says what it is doing, in a log and in a terminal."""

import io
import threading

import pytest

from ctxgate.harness.models.downloads import download
from ctxgate.records import activity
from ctxgate.records.activity import Display, doing, each


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.changed = terminal, threading.Condition()

    def isatty(self):
        return self.terminal

    def flush(self):
        with self.changed:
            self.changed.notify_all()

    def wait_for(self, text):
        with self.changed:
            assert self.changed.wait_for(lambda: text in self.getvalue(), timeout=30), self.getvalue()


@pytest.fixture
def screen(request, monkeypatch):
    for name in ("FIRST_SECONDS", "LOG_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(activity, name, 0.005)
    monkeypatch.setattr(activity, "_displays", [])
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen(terminal=getattr(request, "param", False))
    (display := Display(screen)).start()
    yield screen
    display.close()


def test_a_log_gets_lines_while_one_step_lasts(screen):
    with doing("planning\x1b[2J"):
        for number in each(range(3), "prompts"):
            screen.wait_for(f"] planning\\x1b[2J: {number} of 3 prompts\n")
    assert "\x1b" not in screen.getvalue()


@pytest.mark.parametrize("screen", [True], indirect=True)
def test_a_terminal_gets_one_line_which_is_erased_at_the_end(screen):
    with doing("hashing"):
        screen.wait_for("hashing")
    assert "\n" not in screen.getvalue() and screen.getvalue().endswith("\x1b8\x1b[K")


def test_a_download_shows_its_bytes(screen, monkeypatch):
    def fetch(repository, tqdm_class, **_):
        tqdm_class(total=3, name="files").update(1)
        tqdm_class(total=270e6, unit="B", disable=True).update(90e6)
        screen.wait_for("fetching org/model, 90 of 270 MB")
        return "folder"

    monkeypatch.setattr("huggingface_hub.snapshot_download", fetch)
    assert download("org/model", ["*"], None).name == "folder"


@pytest.mark.parametrize("interface", ["command", "pytest"])
def test_a_slow_gate_is_named_while_it_runs(project, monkeypatch, interface):
    (project.path / "test_slow.py").write_text("import time\ndef test_slow():\n    time.sleep(3.5)")
    project.add('extra = ["test_slow.py"]')
    if interface == "command":
        output = project.command("gates", project.study)[1]
    else:
        monkeypatch.setenv("PYTHONPATH", __file__.rpartition("test_activity")[0])
        output = project.pytester.runpytest_subprocess(*project.arguments("gates")).stderr.str()
    assert " of 16, slow" in output
