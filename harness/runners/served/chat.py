"""A model behind an OpenAI-compatible chat endpoint. Only the server has its tokenizer."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, Field

from ctxgate.harness.models.messages import MessageCodec
from ctxgate.harness.runners.contract import Ability, Failure, Meter, Request, Result
from ctxgate.harness.runners.served.cards import LLAMA_CPP, SGLANG, VLLM
from ctxgate.harness.runners.served.http_client import REFUSED, Unanswered
from ctxgate.harness.runners.served.runner import ServedRunner, Usage
from ctxgate.harness.runners.served.throttle import FIRST
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.digests import short_digest

GREETING = "Hi"
# The budget of a request that is made for its count alone. Some APIs take no less, and a few need more.
COUNTING_BUDGET, MAX_COUNTING_BUDGET = 16, 4096
# Servers cut a prompt to their context, or to half of it. It is checked if its count is so far under its estimate.
CUT_SHARE, HALVED_SHARE = 0.85, 0.65
# No prompt has more tokens than this many times its estimate, and no server truncates to fewer than the second.
MOST_OVER_ESTIMATE, NEVER_TRUNCATED = 1.3, 128
# How far the counts of two halves may exceed that of the whole: in tokens, and as a share of it.
HALVING_TOKENS, HALVING_SHARE = 8, 0.002
# Hosted APIs refuse fields that they do not know, so these go only to the engines that read the checkpoint's defaults.
_NO_PENALTY = {VLLM: "repetition_penalty", SGLANG: "repetition_penalty", LLAMA_CPP: "repeat_penalty"}
# Each is stated, because a server may take its default from the checkpoint. One that an API refuses is left out.
_NEUTRAL_DECODING = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0}
_SAMPLING_KEY = re.compile("temperature|penalty|top_[pk]|min_p|logit_bias|seed")
_OUTPUT_LIMIT = re.compile(
    r"output limit was reached|max_\w*tokens\W.{0,40}(at least|>=|too low|minimum)", re.IGNORECASE
)


class _Part(BaseModel):
    type: str
    text: str = ""
    thinking: Any = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None

    @property
    def answer(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""

    @property
    def thoughts(self) -> str | None:
        parts = [str(part.thinking) for part in self.content if part.thinking] if isinstance(self.content, list) else []
        return self.reasoning_content or self.reasoning or "".join(parts) or None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Chat(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage


class ChatRunner(ServedRunner):
    abilities = frozenset({Ability.GENERATE})

    def __init__(self, name: str, settings: RunnerSettings, codec: MessageCodec, meter: Meter) -> None:
        super().__init__(name, settings, meter)
        self._codec = codec
        self._budget_key, self._decoding, self._counting_budget = "max_tokens", dict(_NEUTRAL_DECODING), COUNTING_BUDGET
        self._most_read = 0  # in this batch of requests, so the server's context is at least that long

    def identity(self) -> dict[str, str]:
        """A hosted name may stand for a dated model, which only a reply gives."""
        listed, answers_as = self._same_card().identity(), self._greeting.model or ""
        is_greedy = "temperature" in self._decoding
        return {
            **listed,
            "name in replies": answers_as.rpartition("/")[2],
            "system prompt and options": short_digest([self._spec.system, self._options()]),
            "sampling": "greedy" if is_greedy else "the server's default: it refuses a temperature of 0",
        }

    def environment(self) -> dict[str, Any]:
        _ = self._greeting  # settles which fields the API takes
        sent = (f"{key} = {value}" for key, value in self._build_options().items() if _SAMPLING_KEY.search(key))
        return {**super().environment(), "decoding": ", ".join(sent) or "no sampling settings"}

    def run(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[tuple[Request, Result | Failure]]:
        self._most_read = 0
        return super().run(requests, cold=cold)

    def listed_window(self) -> int | None:
        return self._slots.context if self._slots else self._card.window

    def safe_concurrency(self) -> int:
        """For long prompts that are sent before the window is known."""
        return 1 if self._slots else min(self._server.concurrency or FIRST, FIRST)

    def count(self, message: str, reply: str = "", *, retries: int | None = None) -> int | Failure:
        """The tokens that the server says it has read."""
        try:
            return self._ask_briefly(partial(self._chat, message, reply, retries=retries)).usage.prompt_tokens
        except Unanswered as error:
            return error.failure

    def read_and_unread(self, message: str, reply: str) -> tuple[int, int] | Failure:
        """The tokens that the server reads of a prompt, and how many at least it drops. It takes three requests."""
        read = self.count(message, reply)
        if isinstance(read, Failure):
            return read
        unread = self._unread(message, reply, read)
        return unread if isinstance(unread, Failure) else (read, unread)

    def _unread(self, message: str, reply: str, read: int) -> int | Failure:
        """At least so many tokens of a prompt were dropped. A server that reads it all counts as much in its halves."""
        if read < NEVER_TRUNCATED:
            return 0
        middle = len(message) // 2
        first, second = self.count(message[:middle]), self.count(message[middle:], reply)
        if isinstance(first, Failure):
            return first
        if isinstance(second, Failure):
            return second
        lost = first + second - self._greeting.usage.prompt_tokens - read
        return lost if lost > HALVING_TOKENS + HALVING_SHARE * read else 0

    @cached_property
    def _greeting(self) -> _Chat:
        """Also finds the fields that the API takes: OpenAI's reasoning models refuse most of the usual ones."""
        while True:
            try:
                return self._greet()
            except Unanswered as error:
                complaint = error.failure.detail
                if "max_completion_tokens" in complaint and self._budget_key == "max_tokens":
                    self._budget_key = "max_completion_tokens"
                elif named := [key for key in self._decoding if key in complaint]:
                    del self._decoding[named[-1]]  # the temperature goes last: an error may quote the whole request
                elif "penalt" in complaint.lower() and self._decoding.keys() - {"temperature"}:
                    self._decoding = {key: value for key, value in self._decoding.items() if key == "temperature"}
                else:
                    raise self._answers_nothing(error) from None

    def _greet(self) -> _Chat:
        return self._ask_briefly(partial(self._send, GREETING, "", is_health_check=True))

    def _ask_briefly(self, ask: Callable[[int], _Chat]) -> _Chat:
        """Call `ask` with the smallest budget that the API takes. Some fail where reasoning uses all of it."""
        while True:
            try:
                return ask(budget := self._counting_budget)
            except Unanswered as error:
                if budget >= MAX_COUNTING_BUDGET or not _OUTPUT_LIMIT.search(error.failure.detail):
                    raise
                self._counting_budget = 4 * budget

    def _answer(self, request: Request, cold: bool) -> Result | Failure:
        message, started = self._codec.turns_of(request.ids)
        reply = self._chat(message, started, request.max_new_tokens)
        choice, usage = reply.choices[0], reply.usage
        if choice.message.refusal:
            return Failure(REFUSED, self._client.without_key(choice.message.refusal))
        read = usage.prompt_tokens
        if self._may_be_truncated(read, request.estimated_tokens) and (unread := self._unread(message, started, read)):
            return unread if isinstance(unread, Failure) else _truncation(read, unread)
        self._most_read = max(self._most_read, read)
        # llama.cpp repeats the words with which the answer was started.
        text, reasoning = choice.message.answer.removeprefix(started), choice.message.thoughts
        return self._build_outcome(request, choice.finish_reason, usage, text, reasoning)

    def _may_be_truncated(self, read: int, estimate: int) -> bool:
        cut = read < CUT_SHARE * estimate and read >= self._most_read - HALVING_TOKENS
        halved = read < HALVED_SHARE * estimate and MOST_OVER_ESTIMATE * estimate > self._most_read
        return cut or halved

    def _chat(self, message: str, started: str, budget: int, **options: Any) -> _Chat:
        answers_as = self._greeting.model
        reply = self._send(message, started, budget, **options)
        if reply.model != answers_as:
            raise self._other_model(reply.model or "a model without a name")
        return reply

    def _send(self, message: str, started: str, budget: int, **options: Any) -> _Chat:
        turns = {"system": self._spec.system, "user": message, "assistant": started}
        body = {
            "model": self._card.id,
            "messages": [{"role": role, "content": text} for role, text in turns.items() if text],
            self._budget_key: budget,
            **({"continue_final_message": True, "add_generation_prompt": False} if started else {}),
            **self._build_options(),
        }
        return self._post("chat/completions", body, _Chat, sum(len(text or "") for text in turns.values()), **options)

    def _build_options(self) -> dict[str, Any]:
        penalty_key = _NO_PENALTY.get(self._card.owned_by or "")
        return {**self._decoding, **({penalty_key: 1.0} if penalty_key else {}), **self._options()}

    def _options(self) -> dict[str, Any]:
        for_template = {"chat_template_kwargs": self._spec.template_options} if self._spec.template_options else {}
        return {**for_template, **self._spec.request_options}


def _truncation(read: int, unread: int) -> Failure:
    return Failure(f"the server read {read:,} tokens and silently dropped {unread:,} or more; raise its context")
