"""What is found in a pairs study. The fields are the keys of report.json."""

from pydantic import BaseModel

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.inference import Interval, Proportion


class Estimate(BaseModel):
    value: float | None
    interval: Interval | None


class Difference(Estimate):
    """In accuracy, on the same items."""

    value: float
    only_first: int
    only_second: int
    mcnemar_p: float
    p_holm: float  # over the target languages or, between models, over a benchmark's comparisons


class Effects(BaseModel):
    """Accuracy in each condition and, once a run is complete, the differences between them."""

    items: int
    accuracy: dict[str, Proportion]
    gain: Difference | None = None
    gap: Difference | None = None
    unrelated_gain: Difference | None = None
    gain_over_unrelated: Difference | None = None
    recovery: Estimate | None = None


class LetterAudit(BaseModel):
    predicted: dict[str, int]
    recall: dict[str, float | None]
    best_constant_letter: str
    best_constant_accuracy: float
    p: float
    beats_constant: bool
    ties: int


class SubjectResult(BaseModel):
    subject: str
    accuracy: dict[str, Proportion]


class Result(Effects):
    model: str
    benchmark: str
    language: str
    letters: dict[str, LetterAudit] = {}
    without_excluded: Effects | None = None
    by_subject: list[SubjectResult] = []


class Comparison(BaseModel):
    benchmark: str
    language: str
    models: list[str]
    accuracy: dict[str, Difference]
    gain: Estimate


class PairsFindings(Findings):
    source: str
    target: str  # the first
    targets: list[str]
    results: list[Result]
    comparisons: list[Comparison]
