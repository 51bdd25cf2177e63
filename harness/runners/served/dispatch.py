"""Keeps a server full with requests, in an order in which it can reuse their prefixes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from ctxgate.harness.models.codec import common_prefix
from ctxgate.harness.runners.contract import Failure, QuotaError, Request, Result
from ctxgate.harness.runners.served.throttle import Throttle

# Computing a shorter prefix twice costs less than a place that stays empty.
WORTH_WAITING_TOKENS = 1_024


class Order:
    """Prompts that begin alike wait for the first of them, so that the server computes their prefix once."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._ready: deque[Request] = deque()
        self._followers: dict[Request, list[Request]] = {}
        self._need_not_wait: deque[Request] = deque()
        self._left = set(requests)
        leader = None
        for request in sorted(requests, key=lambda request: request.ids.tobytes()):
            shared = common_prefix(leader.ids, request.ids) / len(request.ids) if leader else 0
            if leader and shared > 0.5:
                self._followers[leader].append(request)
                if shared * request.size < WORTH_WAITING_TOKENS:
                    self._need_not_wait.append(request)
            else:
                leader, self._followers[request] = request, []
                self._ready.append(request)

    def __bool__(self) -> bool:
        return bool(self._left)

    def next(self) -> Request | None:
        for queue in (self._ready, self._need_not_wait):
            while queue and queue[0] not in self._left:
                queue.popleft()
            if queue:
                return queue[0]
        return None

    def started(self, request: Request) -> None:
        self._left.remove(request)

    def finished(self, request: Request) -> None:
        """Its followers go next, while the server still has their prefix."""
        self._ready.extendleft(reversed(self._followers.pop(request, [])))


def dispatch(
    requests: Sequence[Request], answer: Callable[[Request], Result | Failure], throttle: Throttle, *, singly: bool
) -> Iterator[tuple[Request, Result | Failure]]:
    """An exception in `answer` is raised here, after the results that came before it.

    After a QuotaError the requests in flight are awaited too, for they are paid for.
    """
    order, abandoned, running = Order(requests), threading.Event(), 0
    finished: list[tuple[Request, Result | Failure | Exception]] = []

    def serve(request: Request) -> None:
        with throttle.place(request.size, abandoned):
            try:
                outcome: Result | Failure | Exception = answer(request)
            except Exception as error:
                outcome = error
        with throttle.changed:
            finished.append((request, outcome))
            throttle.changed.notify_all()

    errors: list[Exception] = []
    try:
        while order or running:
            with throttle.changed:
                done, finished[:] = list(finished), []
                running -= len(done)
                errors += [outcome for _, outcome in done if isinstance(outcome, Exception)]
                for request, _ in done:
                    order.finished(request)
                while not (errors or (singly and running)) and (due := order.next()) and throttle.admit(due.size):
                    order.started(due)
                    running += 1
                    # Daemon threads, unlike a pool's, let Ctrl-C end the process while a request hangs.
                    threading.Thread(target=serve, args=(due,), daemon=True).start()
                if not done:
                    throttle.changed.wait(0.05)
            yield from ((request, outcome) for request, outcome in done if not isinstance(outcome, Exception))
            if errors:
                abandoned.set()
                if not (running and isinstance(errors[0], QuotaError)):
                    raise errors[0]
    finally:
        abandoned.set()
