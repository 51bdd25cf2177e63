"""HTTP to one server: time-outs, retries, a count of what was sent, and a key that is never shown."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx
import tenacity
from pydantic import BaseModel, ValidationError

from ctxgate.harness.runners.contract import Failure, QuotaError, Sent
from ctxgate.harness.runners.served import replies
from ctxgate.harness.runners.served.replies import ReplyKind
from ctxgate.harness.runners.served.throttle import Throttle
from ctxgate.harness.study.models import Server, is_this_machine
from ctxgate.records.errors import CtxgateError

LONGEST_WAIT, LONGEST_BACKOFF = 600.0, 30.0
REFUSED = "the server refused to answer"
_BUSY, _GATEWAY_TIMEOUTS = (429, 503, 529), (408, 504, 524)


class Unanswered(Exception):
    """One request failed for good; others may still succeed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.kind)
        self.failure = failure


class NotFound(CtxgateError):
    """The server has no such route or model."""


class Unauthorized(CtxgateError):
    """The server does not accept the key for this route."""


class _MayPass(Unanswered):
    """A fault that is worth another try."""

    def __init__(self, failure: Failure, *, busy: bool = False, reachable: bool = True) -> None:
        super().__init__(failure)
        self.busy, self.reachable = busy, reachable


@dataclass
class _Tries:
    """Decides when one request is given up. To be turned away while others are served does not count against it."""

    throttle: Throttle
    left: int
    replies: int

    def __call__(self, state: Any) -> bool:
        fault: _MayPass = state.outcome.exception()
        others_were_served, self.replies = self.throttle.replies > self.replies, self.throttle.replies
        # A prompt that fails again and again says nothing of the load.
        if fault.busy or state.attempt_number == 1:
            self.throttle.overloaded()
        self.left -= not (fault.busy and others_were_served)
        return self.left < 0


class Client:
    def __init__(self, server: Server, charge: Callable[[Sent, bool], None]) -> None:
        assert server.url is not None
        self.url, self._server = server.url, server
        self.throttle = Throttle(server.concurrency, server.timeout)
        self._charge = charge
        self._key = os.environ.get(server.key_variable, "").strip()
        # A name that no variable has may be the key itself, typed in the wrong place.
        known = server.key_variable in os.environ or "key_variable" not in server.model_fields_set
        self._variable = server.key_variable if known else "the environment variable that key_variable names"
        if not server.key_variable:
            self._variable = "key_variable in this model's table: the key of [server] goes to no other server"
        if not (self._key.isascii() and self._key.isprintable()):
            raise CtxgateError(f"The key in {self._variable} has characters that an HTTP header cannot carry.")
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(server.timeout, connect=min(server.timeout, 10)),
            limits=limits,
            # With a transport of its own, httpx takes no proxy from the environment, which is another machine.
            transport=httpx.HTTPTransport(limits=limits) if is_this_machine(self.url) else None,
        )

    def call[Reply: BaseModel](
        self,
        route: str,
        body: dict[str, Any] | None,
        shape: type[Reply],
        *,
        characters: int = 0,
        is_health_check: bool = False,
        retries: int | None = None,
        after_retry: Callable[[], object] | None = None,
    ) -> Reply:
        """A route that starts with a slash stands beside the API's version, and not under it.

        A health check is counted, but is sent even beyond a cap, so that a finished run can be opened.
        """
        url = self.url.removesuffix("/v1") + route if route.startswith("/") else f"{self.url}/{route}"
        backoff = self._server.backoff
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_MayPass),
            stop=_Tries(self.throttle, self._server.retries if retries is None else retries, self.throttle.replies),
            wait=tenacity.wait_exponential(backoff, max=LONGEST_BACKOFF) + tenacity.wait_random(0, backoff),
            sleep=self.throttle.rest,
            reraise=True,
        )
        try:
            reply = retrying(self._send, url, body, shape, characters, is_health_check)
        except _MayPass as fault:
            if fault.reachable:
                raise
            raise CtxgateError(
                f"{self.url} cannot be reached. Start the server and run again; rows are kept."
            ) from None
        if after_retry and retrying.statistics["attempt_number"] > 1:
            after_retry()
        return reply

    def without_key(self, text: str) -> str:
        return replies.without_key(text, self._key)

    def _send[Reply: BaseModel](
        self, url: str, body: dict[str, Any] | None, shape: type[Reply], characters: int, is_health_check: bool
    ) -> Reply:
        def refund() -> None:
            if body is not None:
                self._charge(Sent(-1, -characters), False)

        if body is not None:
            self._charge(Sent(1, characters), not is_health_check)
        start = time.monotonic()
        try:
            response = self._http.request("GET" if body is None else "POST", url, json=body)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            refund()
            raise _MayPass(Failure(type(error).__name__), reachable=False) from None
        except httpx.RequestError as error:
            raise _MayPass(Failure(type(error).__name__)) from None
        pause = replies.asked_pause(response)
        self.throttle.pause(min(pause, LONGEST_WAIT) if response.is_success or pause <= LONGEST_WAIT else 0)
        if not response.is_success:
            # A gateway's time-out says nothing of whether the model behind it ran.
            if response.status_code not in _GATEWAY_TIMEOUTS:
                refund()
            raise self._refusal(response, pause)
        try:
            reply = shape.model_validate_json(response.content)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            where = f"at {field}, in " if field else ""
            raise _MayPass(Failure("malformed reply", where + self.without_key(response.text))) from None
        for choice in getattr(reply, "choices", ()):
            if replies.classify_choice(reason := getattr(choice, "finish_reason", None)) is ReplyKind.RETRY:
                raise _MayPass(Failure(f"the server's generation ended with '{reason}'"))
        if body is not None:
            self.throttle.replied(time.monotonic() - start)
        return reply

    def _refusal(self, response: httpx.Response, pause: float) -> Exception:
        kind, status = replies.classify_error(response), f"HTTP {response.status_code}"
        match kind:
            case ReplyKind.UNAUTHORIZED:  # its text is not shown: a server may quote a part of the key in it
                return Unauthorized(f"{self.url} refuses the key ({status}). Set {self._variable}.")
            case ReplyKind.NO_CREDIT:
                return QuotaError(
                    f"{self.url} asks for payment, or its quota is used up ({status}). Run again when it is paid; "
                    "rows are kept."
                )
            case ReplyKind.NOT_FOUND:
                return NotFound(f"{self.url} has no such endpoint or model ({status}). Check url and served_name.")
        if pause > LONGEST_WAIT:
            return QuotaError(f"{self.url} asks for a pause of {pause:.0f} s. Run again then; rows are kept.")
        cause = f"{REFUSED} ({status})" if kind is ReplyKind.REFUSED else status
        failure = Failure(cause, self.without_key(replies.error_text(response)), kind is ReplyKind.OVERFLOW)
        return _MayPass(failure, busy=response.status_code in _BUSY) if kind is ReplyKind.RETRY else Unanswered(failure)
