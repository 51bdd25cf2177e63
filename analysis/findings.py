"""The findings that every kind of study has. They are a function of the plan, the rows and the gates' records."""

from typing import Any

import pandas as pd
from pydantic import BaseModel, SerializeAsAny

from ctxgate.analysis.token_cost import TokenCost, token_costs
from ctxgate.records.data import RunData
from ctxgate.records.digests import short_digest
from ctxgate.records.history import Change, Environment
from ctxgate.records.manifest import FORMAT, ModelRecord, SourceRecord, TaskRecord, Unanswered
from ctxgate.records.receipts import FailedAttempt
from ctxgate.records.settings import Inference
from ctxgate.tasks.built_in import TASKS


class PromptCounts(BaseModel):
    planned: int
    stored: int


class GateResult(BaseModel):
    gate: str
    passed: bool
    seen: str


class InapplicableGate(BaseModel):
    gate: str
    reason: str


class Provenance(BaseModel):
    run: str
    seed: int
    models: dict[str, ModelRecord]
    sources: list[SourceRecord]
    fingerprint: dict[str, Any]
    versions: dict[str, str]
    environments: dict[str, list[Environment]]


class Findings(BaseModel):
    format: int = FORMAT
    kind: str
    name: str
    description: str
    synthetic: bool
    complete: bool
    unanswered: list[Unanswered]  # if any, they are all that a finished run lacks
    prompts: PromptCounts
    analysis: SerializeAsAny[Inference]
    tasks: dict[str, TaskRecord]
    token_costs: list[TokenCost]
    amended: list[str]  # the settings that changed after generation had begun
    changes: list[Change]
    gates: list[GateResult]
    not_applicable: list[InapplicableGate]
    gate_notices: list[str]
    failed_attempts: list[FailedAttempt]
    provenance: Provenance

    @property
    def has_results(self) -> bool:
        return self.complete or bool(self.unanswered)


def _described(name: str, record: TaskRecord) -> TaskRecord:
    """A built-in task is graded again by today's code, so that code also says how."""
    if not record.built_in:
        return record
    return record.model_copy(update={"asks": TASKS[name].asks, "scoring": TASKS[name].scoring})


def shared_findings(data: RunData, samples: pd.DataFrame) -> Findings:
    manifest, history = data.manifest, data.manifest.history
    planned, missing = int((samples["outcome"] != "overflow").sum()), int((samples["outcome"] == "missing").sum())
    receipts = data.receipts
    only_those_named = not manifest.unfinished and missing == len(manifest.unanswered)
    return Findings(
        kind=manifest.kind,
        name=manifest.name,
        description=manifest.description,
        synthetic=manifest.synthetic,
        complete=not missing and not manifest.unfinished,
        unanswered=manifest.unanswered if only_those_named else [],
        prompts=PromptCounts(planned=planned, stored=planned - missing),
        analysis=manifest.analysis,
        tasks={name: _described(name, record) for name, record in manifest.tasks.items()},
        token_costs=token_costs(manifest.text_counts, manifest.analysis.confidence),
        amended=sorted({key for change in history.changes for key in change.settings}),
        changes=history.changes,
        gates=[
            GateResult(gate=gate, passed=gate in receipts, seen=receipts[gate].seen if gate in receipts else "")
            for gate in manifest.gates
        ],
        not_applicable=[InapplicableGate(gate=gate, reason=why) for gate, why in manifest.not_applicable.items()],
        gate_notices=list(dict.fromkeys(receipt.notice for receipt in receipts.values() if receipt.notice)),
        failed_attempts=data.failed_attempts,
        provenance=Provenance(
            run=short_digest(manifest.fingerprint),
            seed=manifest.seed,
            models=manifest.models,
            sources=manifest.sources,
            fingerprint=manifest.fingerprint,
            versions=manifest.versions,
            environments={
                model: history.environments.get(record.identity, []) for model, record in manifest.models.items()
            },
        ),
    )
