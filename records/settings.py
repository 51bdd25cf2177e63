"""The parts of a study that the analysis reads. The rest of the schema is in `harness.study.schema`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ctxgate.records.errors import nearest

Share = Annotated[float, Field(gt=0, le=1)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]


def ascending(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return sorted(values)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {nearest(key, list(cls.model_fields))}")
        return given


class Hypothesis(Settings):
    """`ratio = [a, b]` claims that a / b > 1; `difference = [a, b]` claims that a - b < 0.

    With `language`, a and b are models. With `model`, they are languages.
    """

    task: str = "needle"
    language: str | None = None
    model: str | None = None
    ratio: Pair | None = None
    difference: Pair | None = None
    predicted: float | Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    adjudicate: bool = False

    @model_validator(mode="after")
    def _one_claim(self) -> Self:
        if (self.ratio is None) == (self.difference is None):
            raise ValueError("give either 'ratio' or 'difference'")
        if (self.language is None) == (self.model is None):
            raise ValueError("give either 'language', to compare two models, or 'model', to compare two languages")
        if self.difference and self.model is not None:
            raise ValueError("'difference' compares two models on the same text. For two languages, use 'ratio'")
        if len(set(self._compared)) < 2:
            raise ValueError(f"name two different {'models' if self.model is None else 'languages'}")
        if self.adjudicate and self.ratio is None:
            raise ValueError("'adjudicate' needs a 'ratio'")
        return self

    @property
    def models(self) -> list[str]:
        """Of each of the two sides."""
        return self._compared if self.model is None else [self.model] * 2

    @property
    def languages(self) -> list[str]:
        """Of each of the two sides."""
        return self._compared if self.language is None else [self.language] * 2

    @property
    def _compared(self) -> list[str]:
        return self.ratio or self.difference or []


class Bands(Settings):
    """The lowest ratio that earns each verdict."""

    confirms: float = 1.8
    partial: float = 1.3
    trending: float = 1.1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.confirms >= self.partial >= self.trending:
            raise ValueError("confirms >= partial >= trending must hold")
        return self


class Inference(Settings):
    resamples: Annotated[int, Field(ge=100, le=1_000_000)] = 2_000
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05


class ContextInference(Inference):
    resamples: Annotated[int, Field(ge=100, le=1_000_000)] = 10_000
    thresholds: Annotated[list[Share], AfterValidator(ascending)] = Field(default=[0.50, 0.70, 0.85])
    primary: Share = 0.70
    relative: Share = Field(default=0.85, description="The share of its short-context accuracy that a model must keep")
    verdict: Bands = Bands()

    def lowest_above(self, chance: float) -> float:
        """The lowest threshold that guessing does not reach."""
        return min((threshold for threshold in self.thresholds if threshold > chance), default=self.primary)

    @model_validator(mode="after")
    def _primary_is_listed(self) -> Self:
        if self.primary not in self.thresholds:
            raise ValueError("'primary' must be one of 'thresholds'")
        return self
