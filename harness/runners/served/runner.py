"""What the runners of all servers share: the connection, the model's card, and keeping the server full."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel

from ctxgate.harness.models.memory import Memory
from ctxgate.harness.runners.contract import Ability, Failure, Meter, Request, Result
from ctxgate.harness.runners.served.cards import Card, Slots, find_card, find_slots
from ctxgate.harness.runners.served.dispatch import dispatch
from ctxgate.harness.runners.served.http_client import REFUSED, Client, Unanswered
from ctxgate.harness.runners.served.replies import ReplyKind, classify_choice
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.errors import CtxgateError

USUAL_CHUNK = 256
# Without a stated concurrency, the prompts in flight hold at most so many tokens, or so many full windows.
TOKENS_AT_ONCE, WINDOWS_AT_ONCE = 2**17, 4
# After so many failures in a row, a short prompt tells whether the fault is the server's.
FAILURES_IN_A_ROW = 8


class _PromptDetails(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None

    @property
    def made(self) -> int | None:
        """Some servers count reasoning only in the total."""
        in_total = (self.total_tokens or 0) - self.prompt_tokens
        return None if self.completion_tokens is None else max(self.completion_tokens, in_total)

    def result(self, **fields: Any) -> Result:
        # A server may have its prefix cache turned off, so a count of 0 is no fault.
        cached = (self.prompt_tokens_details or _PromptDetails()).cached_tokens or None
        return Result(
            self.prompt_tokens, self.prompt_tokens + (self.made or 0) - (cached or 0), reused=cached, **fields
        )


class ServedRunner(ABC):
    abilities: frozenset[Ability]

    def __init__(self, name: str, settings: RunnerSettings, meter: Meter) -> None:
        self._name, self._settings, self._meter = name, settings, meter
        self._spec, self._server = settings.models[name], settings.server_of(name)
        self._first_card: Card | None = None

    @cached_property
    def _client(self) -> Client:
        if self._server.url is None:
            raise CtxgateError(
                f"{self._name} runs on a server, so the study needs server.url or models.{self._name}.url."
            )
        return Client(self._server, partial(self._meter, self._name))

    @property
    def _card(self) -> Card:
        return self._first_card or self._same_card()

    @cached_property
    def _slots(self) -> Slots | None:
        return find_slots(self._client, self._card)

    def environment(self) -> dict[str, Any]:
        return {"backend": self._settings.backend_of(self._name)}

    def describe(self) -> str:
        return f"the server at {self._server.url}."

    def chunk(self, *, probe_device: bool) -> int:
        return self._settings.chunk or USUAL_CHUNK

    def memory(self, capacity: int) -> Memory:
        return Memory(0, 0, 0)

    def require_room(self, workers: int, capacity: int, memory: int) -> None:  # noqa: B027
        """Workers load nothing."""

    def open(self, capacity: int) -> None:
        if slots := self._slots:
            self._client.throttle.bound(slots.total_slots, slots.context)
        elif not self._server.concurrency:
            self._client.throttle.bound(math.inf, max(TOKENS_AT_ONCE, WINDOWS_AT_ONCE * capacity))

    def run(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[tuple[Request, Result | Failure]]:
        self._same_card()
        cold, failures = cold and Ability.BYPASS_CACHE in self.abilities, 0
        for request, outcome in dispatch(requests, partial(self._outcome, cold), self._client.throttle, singly=cold):
            yield request, outcome
            failures = failures + 1 if isinstance(outcome, Failure) else 0
            if failures and failures % FAILURES_IN_A_ROW == 0:
                self._require_answers()

    def close(self) -> None:  # noqa: B027
        """Nothing is loaded here, and the connections serve the model's next turn."""

    @abstractmethod
    def _answer(self, request: Request, cold: bool) -> Result | Failure: ...

    @abstractmethod
    def _greet(self) -> object:
        """Ask a short prompt that is no part of any study."""

    def _outcome(self, cold: bool, request: Request) -> Result | Failure:
        try:
            return self._answer(request, cold)
        except Unanswered as error:
            return error.failure

    def _build_outcome(
        self, request: Request, finish_reason: str | None, usage: Usage, text: str, reasoning: str | None = None
    ) -> Result | Failure:
        """Only an answer, or one that the study's budget cut off, becomes a result."""
        if (end := request.answer_end(text)) is not None:
            return usage.result(text=text[:end], reasoning=reasoning, stop="answer")
        kind = classify_choice(finish_reason, request.max_new_tokens, usage.completion_tokens, usage.made)
        if kind is ReplyKind.REFUSED:
            return Failure(REFUSED, self._client.without_key(f"it withheld its answer: {finish_reason}"))
        if kind is ReplyKind.REJECTED:
            made = f"{usage.made} of {request.max_new_tokens} tokens"
            return Failure(f"the server stopped after {made}; its context or its limit on new tokens is too short")
        return usage.result(text=text, reasoning=reasoning, stop="budget" if kind is ReplyKind.CUT_OFF else "eos")

    def _require_answers(self) -> None:
        try:
            self._greet()
        except Unanswered as error:
            raise self._answers_nothing(error) from None

    def _answers_nothing(self, error: Unanswered) -> CtxgateError:
        return CtxgateError(
            f"{self._client.url} does not answer even a short prompt for {self._name}. Rows are kept. It says: "
            + error.failure.describe(restricted=False)
        )

    def _post[Reply: BaseModel](
        self, route: str, body: dict[str, Any], shape: type[Reply], characters: int, **options: Any
    ) -> Reply:
        # A server that needed a second try may have been restarted in between.
        return self._client.call(route, body, shape, characters=characters, after_retry=self._same_card, **options)

    def _same_card(self) -> Card:
        """The model that the server lists now. It must be the one that it listed first."""
        card = find_card(self._client, self._name, self._settings)
        self._first_card = self._first_card or card
        if card.identity() != self._first_card.identity():
            raise self._other_model(card.root or card.id)
        return card

    def _other_model(self, found: str) -> CtxgateError:
        return CtxgateError(
            f"{self._client.url} now serves {self._client.without_key(found)}, which is not the model that it served "
            f"as {self._name}. None of its answers was stored. Start the right model and run again."
        )
