"""What the context design has measured. Once a run holds answers these are frozen, so growth moves no prompt."""

from pydantic import BaseModel

from ctxgate.records.manifest import Ceiling


class MeasuredCeiling(Ceiling):
    basis: str  # a digest of the tokenizer, template and prompt limit for which it holds
    scaffold: int  # tokens of the task's shortest prompt, in the wording for which it holds


class SeriesMeasures(BaseModel):
    """One task in one language."""

    shortest_planned: int
    batches: list[int] = []  # how many items there were after each growth
    ceilings: list[MeasuredCeiling] = []
    smallest_ceiling: int = 0  # of the models that the study began with; `smaller` gives fractions of it
    baseline: int = 0
    grid: list[int] = []
    added: dict[str, list[int]] = {}  # by model: the lengths of its further rounds


class LanguageMeasures(BaseModel):
    """A run keeps one for each text, seed and window that it has had, so that a change can be undone."""

    basis: str  # a digest of the text and the seed for which they hold
    estimate: int  # of the smallest ceiling, before any prompt existed; it sizes passages and documents
    models: dict[str, str] = {}  # a digest of each model's table, by which it is known again under another name
    series: dict[str, SeriesMeasures] = {}

    def holds_for(self, basis: str, model_bases: set[str]) -> bool:
        """Where every model has another window or tokenizer now, nothing is left to keep in place."""
        ceilings = (ceiling for series in self.series.values() for ceiling in series.ceilings)
        return basis == self.basis and any(ceiling.basis in model_bases for ceiling in ceilings)

    def follow_renamed(self, models: dict[str, str]) -> None:
        gone = {table: name for name, table in self.models.items() if name not in models}
        for name, table in models.items():
            for series in self.series.values():
                if gone.get(table) in series.added:
                    series.added[name] = series.added.pop(gone[table])
        self.models |= models
