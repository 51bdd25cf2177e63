"""The stored rows that a plan asks for, each scored by its task."""

from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.study.own_code import describe_fault
from ctxgate.records.errors import CtxgateError
from ctxgate.records.rows import Outcome, Row, Rows, RowStore

# A run goes on without the prompts that failed every try, if they are at most this share of the grid, or only one.
MAY_BE_UNANSWERED = 0.02


class Results:
    def __init__(self, plan: Plan, store: RowStore) -> None:
        self._plan, self.store = plan, store
        self.rows: Rows = {model: {} for model in plan.manifest.models}
        self._failed: dict[str, dict[str, str]] = {model: {} for model in plan.manifest.models}
        self._may_be_unanswered = max(int(MAY_BE_UNANSWERED * len(plan.design.fixed_samples())), 1)

    def due(self, model: str) -> list[Sample]:
        """What the design asks of the model now, once it has been told of all that is stored."""
        self._take_stored(model)
        while True:
            due = self._plan.design.next(model, self._scores(model))
            self._plan.follow_design(model)
            self._take_stored(model)
            scores = self._scores(model)
            if not any(sample.id in scores for sample in due):
                return due

    def note_failure(self, model: str, sample_id: str, cause: str) -> None:
        self._failed[model][sample_id] = cause

    def unanswered(self, model: str) -> dict[str, str]:
        """The samples that this command goes on without, each with its cause. The next one asks them again."""
        failed = self._failed[model]
        return dict(sorted(failed.items())) if len(failed) <= self._may_be_unanswered else {}

    def scored(self, row: Row) -> Row:
        sample, record = self._plan.prompts[row.id], self._plan.manifest.models[row.model]
        try:
            grade = sample.task.grade_output(row.output, row.stop, row.logprobs, sample.target, record)
            found = {"prediction": grade.extracted, "outcome": grade.outcome, "empty": grade.empty or None}
            if all(getattr(row, field) == value for field, value in found.items()):
                return row
            return Row(**{**dict(row), **found})
        except Exception as error:  # a task of the user's own may raise anything
            fault = describe_fault(error, restricted=self._plan.manifest.restricted)
            raise CtxgateError(
                f"{sample.task.__name__}.score failed on the answer of {row.model} to {row.id}: {fault}. "
                "The answer is stored. Mend the task and run again."
            ) from None

    def _take_stored(self, model: str) -> None:
        known, planned = self.rows[model], self.store.planned(self._plan.manifest, model)
        self.rows[model] = {sample: known.get(sample) or self.scored(row) for sample, row in planned.items()}

    def _scores(self, model: str) -> dict[str, Outcome]:
        manifest = self._plan.manifest
        limit = manifest.models[model].prompt_limit
        scores: dict[str, Outcome] = {cell.id: "overflow" for cell in manifest.cells if cell.tokens[model] > limit}
        scores |= dict.fromkeys(self.unanswered(model), "missing")
        return scores | {sample: row.outcome for sample, row in self.rows[model].items() if row.outcome}
