"""What a design is: it says which samples each model is asked, in as many rounds as it likes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.messages import MessageCodec
from ctxgate.harness.study.load import StudyFile
from ctxgate.records.manifest import Manifest, ModelRecord, Target
from ctxgate.records.rows import Outcome
from ctxgate.records.texts import PromptTexts
from ctxgate.tasks.contract import Task, Text

# One model's outcomes so far, by sample id. A sample that has not been answered has none.
Scores = Mapping[str, Outcome]


@dataclass(frozen=True)
class Sample:
    """Its text is built on demand: a whole grid of long prompts would fill gigabytes."""

    id: str
    task: type[Task]
    text: Callable[[], Text] = field(repr=False)
    target: Target = field(repr=False)
    group: str = ""  # samples of one group share prefixes
    factors: dict[str, Any] = field(default_factory=dict)  # the fields of its cell, such as language and length

    @property
    def gold(self) -> str | list[str]:
        return self.target.gold


@dataclass(frozen=True)
class Probes:
    """The samples that the gates ask of one model in one language."""

    ordinary: list[Sample]
    longest: Sample
    sharing: list[Sample]  # each later one begins as the first does
    tiny: list[Sample] = field(default_factory=list)
    no_context: list[Sample] = field(default_factory=list)


@dataclass(frozen=True)
class Inputs:
    """What a design is made from."""

    file: StudyFile
    models: dict[str, ModelRecord]
    codecs: dict[str, Codec | MessageCodec]
    measures: dict[str, Any]  # what `Design.measures` gave earlier in this run; it must not move
    preview: bool = False  # nothing will be analysed, so what only the analysis needs can be left out
    # The tokens that a chat model's server counts in each text; None if one of them is too long for it.
    server_counts: Callable[[str, Sequence[Text]], list[int] | None] = lambda model, texts: None


class Design(ABC):
    offers: ClassVar[str]
    """The word by which a gate asks for this kind of study."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    @staticmethod
    @abstractmethod
    def gate_parameters(study: Any) -> dict[str, list[str]]:
        """The languages, tasks or benchmarks that gates are parametrized by."""

    @abstractmethod
    def samples(self, model: str) -> list[Sample]:
        """All that the model has been asked or, as things stand, will be."""

    def next(self, model: str, scores: Scores) -> list[Sample]:
        """The samples to ask now; none ends the model's run. The same scores give the same samples."""
        return [sample for sample in self.samples(model) if sample.id not in scores]

    @abstractmethod
    def fixed_samples(self) -> list[Sample]:
        """The samples that are known before any model has answered."""

    @abstractmethod
    def position(self, sample: Sample) -> tuple[Any, ...]:
        """Sorts samples into the plan's order."""

    @abstractmethod
    def probes(self, model: str, language: str) -> Probes: ...

    @abstractmethod
    def manifest(self, **shared_fields: Any) -> Manifest: ...

    def record_decisions(self, manifest: Any) -> None:  # noqa: B027
        """Note in the manifest what the scores so far have decided, where the samples alone do not show it."""

    @abstractmethod
    def measures(self) -> dict[str, Any]:
        """What it has measured or drawn, as JSON."""

    @abstractmethod
    def texts(self) -> PromptTexts:
        """What the report may quote of the prompts, unless it is restricted."""

    def facts(self, sample: Sample) -> list[str]:
        """The sentences of its prompt that hold the answer."""
        return []

    def estimated_tokens(self, model: str, sample: Sample) -> int:
        """For a model whose tokenizer only its server has."""
        raise NotImplementedError

    def times_asked(self, model: str, fails_at: float) -> dict[str, float]:
        """How many prompts like each planned one a model gets if it fails at this share of its window, where not 1."""
        return {}

    def overview(self, wanted_margin: float) -> dict[str, Any]:
        """Its own part of `ctxgate plan --json`. `wanted_margin` is the precision for which items are counted."""
        return {}


def grown_batches(earlier: list[int], items: int) -> list[int]:
    """The number of items after each growth of a study, now that there are `items`."""
    return [*(count for count in earlier if count < items), items]
