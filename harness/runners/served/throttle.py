"""How many requests a server gets at once: more while it keeps up, and fewer when it does not."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST, MOST = 4, 128
# After an overload the limit stays for so many seconds, and then grows by this much with each reply.
CALM_SECONDS, CAREFUL_STEP = 30.0, 0.1
# Replies that take these shares of the time-out have waited in the server's queue: the limit stays, or sinks.
SLOW, TOO_SLOW = 1 / 8, 1 / 3
# Beyond the limit, so many more requests may wait for another try before no new one starts.
SPARE_RESTING = 8


class Abandoned(Exception):
    """Ends a request that waits for another try, once nobody waits for its answer."""


class Throttle:
    def __init__(self, concurrency: int | None, timeout: float) -> None:
        self.changed = threading.Condition()
        self.replies = 0
        self._limit, self._most = float(concurrency or FIRST), float(concurrency or MOST)
        self._most_tokens, self._timeout, self._step = math.inf, timeout, 1.0
        self._flying = self._tokens = self._resting = self._returning = 0
        self._paused_until = self._calm_until = 0.0
        self._own = threading.local()

    def bound(self, requests: float, tokens: float) -> None:
        """What the server is known to hold at once."""
        self._most, self._most_tokens = min(self._most, requests), tokens
        self._limit = min(self._limit, self._most)

    def admit(self, tokens: int) -> bool:
        """Take a place for a new request, if one is free. Requests that are tried again go first."""
        with self.changed:
            return not self._returning and self._resting < self._limit + SPARE_RESTING and self._take(tokens)

    @contextmanager
    def place(self, tokens: int, abandoned: threading.Event) -> Iterator[None]:
        """For the thread that works in a place which `admit` has given."""
        self._own.place = tokens, abandoned
        try:
            yield
        finally:
            if self._own.place:
                self._leave(tokens)

    def rest(self, seconds: float) -> None:
        """Wait before another try, and let another request have the place meanwhile."""
        if not (place := getattr(self._own, "place", None)):
            time.sleep(max(seconds, self._paused_until - time.monotonic()))
            return
        (tokens, abandoned), self._own.place = place, None
        with self.changed:
            self._resting += 1
            self._leave(tokens)
        abandoned.wait(seconds)
        with self.changed:
            self._resting, self._returning = self._resting - 1, self._returning + 1
            while not abandoned.is_set() and not self._own.place:
                if self._take(tokens):
                    self._own.place = place
                else:
                    self.changed.wait(0.05)
            self._returning -= 1
            self.changed.notify_all()
        if abandoned.is_set():
            raise Abandoned

    def replied(self, seconds: float) -> None:
        with self.changed:
            self.replies += 1
            in_use = 2 * self._flying > self._limit
            if seconds > TOO_SLOW * self._timeout:
                self._limit = max(self._limit - 1, 1)
            elif in_use and seconds < SLOW * self._timeout and time.monotonic() > self._calm_until:
                self._limit = min(self._limit + self._step, self._most)

    def overloaded(self) -> None:
        """Each request too many is refused once, so the limit ends at what the server takes."""
        with self.changed:
            self._limit, self._step = max(math.floor(self._limit) - 1, 1), CAREFUL_STEP
            self._calm_until = time.monotonic() + CALM_SECONDS

    def pause(self, seconds: float) -> None:
        """Start no request at all for so long."""
        with self.changed:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _take(self, tokens: int) -> bool:
        full = self._flying + 1 > self._limit or (self._flying and self._tokens + tokens > self._most_tokens)
        if full or time.monotonic() < self._paused_until:
            return False
        self._flying, self._tokens = self._flying + 1, self._tokens + tokens
        return True

    def _leave(self, tokens: int) -> None:
        with self.changed:
            self._flying, self._tokens = self._flying - 1, self._tokens - tokens
            self.changed.notify_all()
