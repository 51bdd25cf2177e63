"""Says what is being done while it takes long. Nothing is shown unless a command or a pytest session asks for it."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ctxgate.records.errors import printable

TICK_SECONDS = 0.2
# How long a command works before it says so, and how often a log then gets a line.
FIRST_SECONDS, LOG_SECONDS = 2.0, 3.0
# The text stands after the cursor, which goes back to its place, so pytest's own line is left as it is.
_SHOW, _ERASE = "\x1b7\x1b[?7l {}\x1b[K\x1b[?7h\x1b8", "\x1b[K"

_steps: list[Callable[[], str]] = []
_lock = threading.RLock()
_displays: list["Display"] = []


@contextmanager
def doing(what: str | Callable[[], str]) -> Iterator[None]:
    """Also a decorator. A function is asked for the text each time that it is shown."""
    step = (lambda: what) if isinstance(what, str) else what
    with _lock:
        _steps.append(step)
    try:
        yield
    finally:
        with _lock:
            _steps.remove(step)
            if not _steps:
                make_way()


def each[T](items: Collection[T], noun: str) -> Iterator[T]:
    """Yields the items, and shows how many are done."""
    done = 0
    with doing(lambda: f"{done:,} of {len(items):,} {noun}"):
        for item in items:
            yield item
            done += 1


def make_way() -> None:
    """Call it before printing something else."""
    with _lock:
        for display in _displays:
            display.erase()


def current_display() -> "Display | None":
    return _displays[0] if _displays else None


class Display:
    """In a terminal, one line that is rewritten. In a log, a line every few seconds."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._rewrites = file.isatty() and os.environ.get("TERM") != "dumb"
        self.column: Callable[[], int] = lambda: 0
        """How much another writer has on its current line."""
        self._last_column, self._on_screen = 0, False
        self._started = time.monotonic()
        self._due = self._started + FIRST_SECONDS
        self._stopped = threading.Event()

    def start(self) -> None:
        """Only the first display of a process shows anything."""
        if not _displays:
            _displays.append(self)
            threading.Thread(target=self._keep_showing, daemon=True).start()

    def close(self) -> None:
        with _lock:
            self._stopped.set()
            if self in _displays:
                self.erase()
                _displays.remove(self)

    def erase(self) -> None:
        if self._on_screen:
            self._write(_ERASE)
            self._on_screen = False

    def _keep_showing(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            with _lock:
                if _steps and not self._stopped.is_set():
                    self._show(time.monotonic())

    def _show(self, now: float) -> None:
        if now < self._due:
            return
        minutes, seconds = divmod(int(now - self._started), 60)
        steps = ": ".join(dict.fromkeys(step() for step in _steps))
        text = printable(f"[{minutes}:{seconds:02}] {steps}").replace("\n", " ")
        if self._rewrites:
            self._write(_SHOW.format(text))
            self._on_screen = True
        else:
            mid_line = self.column() not in (0, self._last_column)
            self._write("\n" * mid_line + text + "\n")
            self._due, self._last_column = now + LOG_SECONDS, self.column()

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed pipe or a full disk is no reason to end the work
            self._file.write(text)
            self._file.flush()


def own_copy_of(descriptor: int) -> TextIO:
    """Of standard output (1) or error (2): a copy which pytest does not capture while a test runs."""
    return os.fdopen(os.dup(descriptor), "w", encoding="utf-8", errors="replace")
