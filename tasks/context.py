"""What the tasks of a context study have in common: questions, asked about a context of a given length."""

import itertools
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from ctxgate.records.digests import stream
from ctxgate.records.manifest import Target
from ctxgate.records.settings import Settings, ascending
from ctxgate.tasks.contract import Task, Text, Wording
from ctxgate.tasks.passages import BREAK, Library

MAX_CHARS = 50_000_000
MOST_ITEMS = 1_000

Items = Annotated[int, Field(ge=0, le=MOST_ITEMS)]
Depths = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1, max_length=101), AfterValidator(ascending)
]
Fractions = Annotated[list[Annotated[float, Field(gt=0, le=4)]], Field(max_length=100), AfterValidator(ascending)]
_Listed = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_CHARS)]], Field(min_length=1, max_length=100), AfterValidator(ascending)
]


def _listed_or_auto(given: object) -> object:
    if isinstance(given, str) and given != "auto":
        raise ValueError('must be a list of characters, such as [1000, 4000], or "auto"')
    return given if given == "auto" else TypeAdapter(_Listed).validate_python(given, strict=True)


Lengths = Annotated[list[int] | Literal["auto"], BeforeValidator(_listed_or_auto)]


class ContextSettings(Settings):
    """A task's table in the study file. A subclass adds keys, or gives these other defaults."""

    items: Items = 6
    depths: Depths = Field(default=[0.10, 0.30, 0.50, 0.70, 0.90])
    every_depth: bool = Field(default=True, description="If not, the items take the depths in turn, one each")
    smaller: Fractions = Field(default=[0.05, 0.25, 0.50, 0.75, 0.92, 1.08])
    larger: Fractions = Field(default=[0.75, 0.92])
    lengths: Lengths | None = Field(default=None, description="Characters, in place of `smaller` and `larger`")

    @model_validator(mode="before")
    @classmethod
    def _fractions_replace_default_lengths(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() & {"smaller", "larger"}:
            return {"lengths": None, **given}
        return given

    @property
    def listed_lengths(self) -> list[int]:
        return self.lengths if isinstance(self.lengths, list) else []

    def depths_of(self, item: int) -> range:
        """Indices into `depths`: where the item is asked."""
        own = item % len(self.depths)
        return range(len(self.depths)) if self.every_depth else range(own, own + 1)


@dataclass(frozen=True)
class Material:
    """What a task builds its items from, in one language."""

    language: str
    wording: Wording
    library: Library = field(repr=False)
    seed: int
    answer_prefix: bool
    passage_chars: int  # the size of the filler's passages
    shortest_planned: int  # about how long the shortest context of the grid is
    batches: list[int]  # how many items there were after each growth of the study
    variant: str = ""  # names another draw than the study's own, such as the one for the gates

    def random(self, *purpose: object) -> np.random.Generator:
        variant = [self.variant] if self.variant else []
        return stream(self.seed, self.language, *variant, *purpose)

    def batch_of(self, item: int) -> range:
        """The items that were added together with this one. Only they may share its contexts, so growth moves none."""
        return next(range(start, end) for start, end in itertools.pairwise([0, *self.batches]) if item < end)


@dataclass(frozen=True)
class Item:
    question: str = field(repr=False)
    reply: str = field(repr=False)  # the first words of the answer, for studies with an answer prefix
    target: Target
    facts: list[str] = field(default_factory=list, repr=False)  # the sentences that it puts into the context


@dataclass(frozen=True)
class Context:
    text: str = field(repr=False)
    depth: float  # the share of the other text that comes before the needle or document
    group: int  # contexts of one group share prefixes
    shared: bool = False  # whether other items are asked about this very text


class ContextTask(Task):
    Settings: ClassVar[type[ContextSettings]] = ContextSettings

    drops_known_items: ClassVar[bool] = False
    """Whether an item that some model answers without its context is left out of the results."""

    balanced_in: ClassVar[int] = 1
    """So many neighbouring items are one of each kind, and the statistics keep them together."""

    items: list[Item]

    def __init__(self, settings: Any, material: Material) -> None:
        self.settings, self.material = settings, material

    @property
    @abstractmethod
    def shortest(self) -> int:
        """The fewest characters that can hold any one item."""

    @property
    def chance(self) -> float:
        """The accuracy of a guess by a reader who sees the context, and does not understand the question."""
        return 0.0

    def sentence(self, fact: str) -> str:
        """The fact with the space that follows a sentence in this language."""
        return fact + self.material.wording["space"]

    @abstractmethod
    def context(self, item: int, length: int, depth: int) -> Context:
        """Exactly `length` characters, with the item at the `depth`-th of the task's depths."""

    def text(self, item: int, length: int, depth: int = 0) -> Text:
        """The prompt for an item. At length 0 it has no context, and is the item's control."""
        wording, asked = self.material.wording, self.items[item]
        context = self.context(item, length, depth) if length else None
        opening = f"{wording['instruction']}{BREAK}{context.text}{BREAK}" if context else ""
        reply = asked.reply if self.material.answer_prefix else ""
        return Text(
            message=f"{opening}{wording['question_label']}{wording['space']}{asked.question}",
            cue=f"\n{wording['answer_label']}{wording['space'] if reply else ''}",
            reply=reply,
            shared=(len(opening),) if context and context.shared else (),
        )
