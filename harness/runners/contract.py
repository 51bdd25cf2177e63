"""What is asked of a model and what comes back, whichever runner serves it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.memory import Memory
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.errors import CtxgateError
from ctxgate.records.rows import Stop

# JSON has no infinity, so this stands for the log-probability of an impossible choice.
MIN_LOGPROB = -1e30


class Ability(StrEnum):
    """What a runner can do. A gate names the abilities that it needs, and applies where they are given."""

    GENERATE = "generate"
    TAKE_IDS = "take token ids"
    SCORE_CHOICES = "score choices"
    COUNT_TOKENS = "count tokens"
    BYPASS_CACHE = "bypass its cache"
    RERUN_EXACTLY = "rerun exactly"
    SHARE_PASSES = "run several prompts a pass"
    PLAIN_PASS = "score in one plain pass"
    HASH_WEIGHTS = "hash its weights"


@dataclass(frozen=True, eq=False)
class Request:
    """Generate up to `max_new_tokens` after `ids` or, given `continuations`, score each of them."""

    id: str
    ids: np.ndarray = field(repr=False)  # of tokens or, where only the server has the tokenizer, of characters
    breaks: tuple[int, ...] = ()
    max_new_tokens: int = 0
    stop: str = ""  # a regular expression; generation ends where its first match does
    continuations: tuple[tuple[int, ...], ...] = ()
    characters: int = 0
    estimated_tokens: int = 0  # where the ids are no tokens

    @property
    def tokens(self) -> int:
        return self.estimated_tokens or len(self.ids)

    @property
    def size(self) -> int:
        """About how many tokens a cache must hold for it."""
        return self.tokens + self.max_new_tokens

    def answer_end(self, text: str) -> int | None:
        found = re.search(self.stop, text) if self.stop else None
        return found.end() if found else None


@dataclass(frozen=True)
class Sent:
    """What a server got, and may charge for."""

    requests: int = 0
    characters: int = 0

    def __add__(self, other: "Sent") -> "Sent":
        return Sent(self.requests + other.requests, self.characters + other.characters)


class QuotaError(CtxgateError):
    """No further request may be sent. Those in flight are still valid."""


# Counts a request to a model before it is sent. If the flag is set, it raises QuotaError where a cap would be exceeded.
Meter = Callable[[str, Sent, bool], None]


@dataclass(frozen=True)
class Result:
    consumed: int
    computed: int = field(default=0, compare=False)
    text: str | None = field(default=None, repr=False)
    ids: tuple[int, ...] = field(default=(), repr=False)
    stop: Stop | None = None
    top_logits: tuple[float, ...] = field(default=(), compare=False, repr=False)  # of each new token, if known
    logprobs: tuple[float, ...] | None = None
    reused: int | None = field(default=None, compare=False)  # tokens taken from a cache; None if that is not known
    reasoning: str | None = field(default=None, compare=False, repr=False)  # where a server gives it apart

    def __post_init__(self) -> None:
        if self.logprobs and -math.inf in self.logprobs:
            clamped = tuple(MIN_LOGPROB if value == -math.inf else value for value in self.logprobs)
            object.__setattr__(self, "logprobs", clamped)

    @property
    def has_valid_logprobs(self) -> bool:
        """Whether they are finite numbers, of which at least one stands for a possible choice."""
        return not self.logprobs or (all(map(math.isfinite, self.logprobs)) and max(self.logprobs) > MIN_LOGPROB)


@dataclass(frozen=True)
class Failure:
    """A prompt that gave no result. `detail` may quote the prompt; `kind` never does."""

    kind: str
    detail: str = field(default="", repr=False)
    too_long: bool = False  # a server refused the prompt for its length

    def describe(self, *, restricted: bool) -> str:
        return self.kind if restricted or not self.detail else f"{self.kind}: {self.detail[:300]}"


@dataclass(frozen=True)
class WorkerSlot:
    """A worker's place among the workers of one machine."""

    index: int = 0
    of: int = 1


@dataclass(frozen=True)
class Setup:
    """What a runner is made from."""

    name: str
    settings: RunnerSettings
    files: ModelFiles
    codec: Codec
    scores_choices: bool
    slot: WorkerSlot
    meter: Meter


class Runner(Protocol):
    """One model behind one backend. Making a runner is cheap; nothing is loaded before `open`."""

    abilities: frozenset[Ability]

    def identity(self) -> dict[str, str]:
        """What answers: the weights, tokenizer and template, as they are now. Rows of two identities never mix."""
        ...

    def environment(self) -> dict[str, Any]:
        """The libraries and the processor. They may change in a run, if stored answers are reproduced."""
        ...

    def describe(self) -> str:
        """Where the model runs, for the user, with any GPU that is passed over."""
        ...

    def chunk(self, *, probe_device: bool) -> int:
        """The steps, in tokens, in which prefixes are reused; 0 if they are not."""
        ...

    def memory(self, capacity: int) -> Memory:
        """An estimate for the weights, and for a cache of so many tokens."""
        ...

    def require_room(self, workers: int, capacity: int, memory: int) -> None:
        """Refuse more workers on this machine than it has devices or bytes of memory for."""
        ...

    def open(self, capacity: int) -> None: ...

    def run(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[tuple[Request, Result | Failure]]:
        """Yield each request as it finishes. `cold` bypasses every cache."""
        ...

    def close(self) -> None: ...
