"""What every task provides: its wording, where an answer ends, and how an answer is scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ctxgate.records.manifest import ModelRecord, Target
from ctxgate.records.rows import Outcome, Stop
from ctxgate.tasks.reasoning import Markup, outside_reasoning

# The sentences of one language, by key.
Wording = Mapping[str, str]


@dataclass(frozen=True)
class Text:
    """A prompt before any model's template."""

    message: str = field(repr=False)
    cue: str = field(default="", repr=False)  # follows the message where no template opens the model's turn
    reply: str = field(default="", repr=False)  # the first words of the model's turn
    shared: tuple[int, ...] = ()  # where beginnings of the message that other prompts share end
    continued_by: str = ""  # how a longer prompt that starts with this whole message goes on
    choices: tuple[str, ...] = ()  # if given, these continuations are scored and nothing is generated


def common_start(a: str, b: str) -> int:
    """How many characters two texts begin alike."""
    return next(
        (index for index, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b))
    )


@dataclass(frozen=True)
class Answer:
    """What a model said, without its reasoning."""

    text: str = field(repr=False)
    cut_off: bool = False  # the budget ended it
    logprobs: Sequence[float] = ()  # one for each choice


@dataclass(frozen=True)
class Grade:
    outcome: Outcome
    extracted: str | None = field(default=None, repr=False)
    empty: bool = False
    settled: bool = False  # no ending could make this answer right, so the budget is not to blame

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"


@dataclass(frozen=True)
class GoldenCase:
    """An output with the outcome that it must get. A gate checks these before a run."""

    output: str
    gold: str | list[str]
    outcome: Outcome
    given: list[str] | None = None
    cut_off: bool = False
    in_reasoning: bool = False


@dataclass(frozen=True)
class Placeholders:
    """The {names} that one sentence of wording must contain, and those that it may."""

    required: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


def placeholders(required: str = "", optional: str = "") -> Placeholders:
    return Placeholders(frozenset(required.split()), frozenset(optional.split()))


class Task(ABC):
    asks: ClassVar[str] = ""
    """For the report, which goes on from "the model must"."""

    scoring: ClassVar[str] = ""
    """For the report's methods: a sentence on when an answer is right."""

    wording_keys: ClassVar[dict[str, Placeholders]] = {}
    """The sentences that it needs in each language. By default, the keys of `wording`."""

    wording: ClassVar[dict[str, dict[str, str]]] = {}
    """Its own sentences, by language. A study can replace them, or add a language."""

    answer_end: ClassVar[str] = ""
    """A regular expression. A model that has no end of turn to stop at is stopped where the first match ends."""

    golden: ClassVar[Sequence[GoldenCase]] = ()

    @classmethod
    @abstractmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        """Return the outcome "correct", "wrong" or "no-candidate", with the part of the answer that decided it."""

    @classmethod
    def grade(
        cls,
        output: str,
        target: Target,
        *,
        cut_off: bool = False,
        in_reasoning: bool = False,
        markup: Markup = (),
        logprobs: Sequence[float] = (),
    ) -> Grade:
        """Score a model's whole output. `in_reasoning` says that the template opened a reasoning block."""
        text = outside_reasoning(output, in_reasoning, markup)
        found = cls.score(Answer(text, cut_off, logprobs), target)
        outcome: Outcome = "cut-off" if cut_off and not (found.correct or found.settled) else found.outcome
        return Grade(outcome, found.extracted, empty=not logprobs and not text.strip())

    @classmethod
    def grade_output(
        cls, output: str | None, stop: Stop | None, logprobs: Sequence[float] | None, target: Target, model: ModelRecord
    ) -> Grade:
        """Score what a row or a result holds."""
        if stop == "overflow":
            return Grade("overflow")
        return cls.grade(
            output or "",
            target,
            cut_off=stop == "budget",
            logprobs=logprobs or (),
            in_reasoning=model.opens_reasoning,
            markup=model.reasoning_markup,
        )
