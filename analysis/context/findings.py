"""What is found in a context study. The fields are the keys of report.json."""

from typing import Literal

from pydantic import BaseModel, Field

from ctxgate.analysis.effective import Status
from ctxgate.analysis.findings import Findings
from ctxgate.analysis.inference import Interval, Proportion
from ctxgate.records.history import Sizing
from ctxgate.records.rows import Outcome
from ctxgate.records.settings import Bands, ContextInference

# What a ratio is. "lower" and "upper": one model never fell below the threshold. "ceilings": neither did, up to its
# window. "open": neither did, and the grid ended before a window.
Bound = Literal["estimate", "lower", "upper", "ceilings", "open"]
# Why a claim is not tested, or a verdict not given.
Withheld = Literal["no ratio", "no common length", "too few items", "cut-off answers", "failed recheck"]


class Effective(BaseModel):
    model: str
    task: str
    language: str
    threshold: float
    chars: float | None
    status: Status
    interval: Interval | None
    ceiling: int
    anchor: int
    readings: dict[str, float | None]
    unfinished_answers: int = Field(description="Incorrect answers that were cut off or empty")
    chars_if_finished: float | None = Field(description="If counting those as correct would move it: to where")


class Relative(BaseModel):
    """Where accuracy falls below a share of the model's own accuracy in the shortest context."""

    model: str
    task: str
    language: str
    base_length: int
    base_accuracy: float
    threshold: float
    chars: float | None
    status: Status
    interval: Interval | None


class Window(BaseModel):
    """The window that a model advertises, and about how many characters of a task's context it holds."""

    model: str
    task: str
    language: str
    tokens: int
    chars: int


class Control(BaseModel):
    model: str
    task: str
    language: str
    chance: float
    without_context: Proportion


class Ratio(BaseModel):
    """Its two sides differ in their model or in their language. `language` is the first side's."""

    models: list[str]
    task: str
    language: str
    languages: list[str]
    threshold: float
    items: int
    ratio: float | None = None
    bound: Bound | None = None
    interval: Interval | None = None
    interval_if_finished: Interval | None = Field(default=None, description="If cut-off or empty answers may be right")
    zero_width: Literal[False] = False
    p: float = 1.0
    p_if_finished: float = 1.0
    ceiling_ratio: float | None = None
    accuracy_factor: float | None = None
    plain_interval: Interval | None = None
    plain_p: float = 1.0
    undefined_draws: float = 1.0
    readings: dict[str, float | None] = {}
    without_each_item: list[float | None] = []


class Contrast(BaseModel):
    models: list[str]
    task: str
    language: str
    items: int
    length: int | None = None
    difference: float | None = None
    interval: Interval | None = None
    plain_interval: Interval | None = None
    zero_width: Literal[False] = False
    only_first: int = 0
    only_second: int = 0
    test: str = "none"
    p: float = 1.0
    p_if_finished: float = 1.0

    @property
    def languages(self) -> list[str]:
        return [self.language] * 2


class Claim(BaseModel):
    predicted: float | list[float] | None
    adjudicate: bool
    withheld: Withheld | None
    p_holm: float
    supported: bool


class RatioTest(Claim, Ratio):
    kind: Literal["ratio"] = "ratio"


class ContrastTest(Claim, Contrast):
    kind: Literal["difference"] = "difference"


class RegisteredReading(BaseModel):
    """The published protocol's reading: the band of the point estimate, with the plain percentile bootstrap."""

    label: str
    ratio: float | None
    plain_interval: Interval | None
    plain_p: float


class Verdict(BaseModel):
    label: str
    possible: list[str] = Field(description="The bands that the data leave open")
    withheld: Withheld | None
    task: str
    language: str
    languages: list[str]
    models: list[str]
    ratio: float | None
    bound: Bound | None
    interval: Interval | None
    threshold: float
    bands: Bands
    registered: RegisteredReading
    readings: dict[str, str]
    holds_in_readings: int
    without_each_needle: list[str]
    holds_without_any_needle: bool


class ByDepth(BaseModel):
    correct: list[int]
    total: list[int]
    overflow: list[int]


class Point(BaseModel):
    length: int
    unconditional: Proportion
    within_window: Proportion
    by_depth: ByDepth


class Curve(BaseModel):
    model: str
    task: str
    language: str
    items: int
    depths: list[float]
    depths_an_item: int
    points: list[Point]


class DroppedItem(BaseModel):
    task: str
    language: str
    item: int
    answered_by: list[str]


class Recheck(BaseModel):
    check: str
    model: str
    language: str
    correct: int
    total: int
    passed: bool


class OutcomeCounts(BaseModel):
    model: str
    task: str
    language: str
    correct: int = 0
    wrong: int = 0
    no_candidate: int = Field(default=0, alias="no-candidate")
    cut_off: int = Field(default=0, alias="cut-off")
    overflow: int = 0
    missing: int = 0


class WrongAnswer(BaseModel):
    model: str
    id: str
    outcome: Outcome


class QuotedAnswer(WrongAnswer):
    gold: str | list[str]
    extracted: str | None
    output: str


class ContextFindings(Findings):
    analysis: ContextInference
    registered: bool
    verdict: Verdict | None
    hypotheses: list[RatioTest | ContrastTest]
    effective_context: list[Effective]
    relative_context: list[Relative]
    ratios: list[Ratio]
    language_ratios: list[Ratio]
    contrasts: list[Contrast]
    layout: str
    anchor: float
    ceilings: dict[str, dict[str, int]]
    task_ceilings: dict[str, dict[str, dict[str, int]]] = Field(description="By task, model and language")
    windows: list[Window]
    controls: list[Control]
    sizing: Sizing | None
    curves: list[Curve]
    dropped_cloze_items: list[DroppedItem]
    rechecks: list[Recheck]
    outcomes: list[OutcomeCounts]
    wrong_answers: list[QuotedAnswer | WrongAnswer]
