"""Runs the work that the ledger hands out, in the process that holds the folder or in one of its workers."""

import time
from typing import Protocol

from ctxgate.harness.run import fingerprint
from ctxgate.harness.run.ledger import Claim
from ctxgate.harness.runners.contract import Failure, Result
from ctxgate.harness.runners.roster import Roster
from ctxgate.records.errors import CtxgateError

POLL_SECONDS = 0.05


class PromptsMissing(CtxgateError):
    """Some prompts gave no row. The other groups can still run."""


class WorkSource(Protocol):
    """The ledger, or a worker's link to it."""

    def expect(self, groups: list[tuple[str, str]], workers: int) -> None: ...

    def claim(self, model: str, group: str, worker: str) -> Claim | None: ...

    def store(self, model: str, sample_id: str, outcome: Result | Failure) -> str | None: ...

    def release(self, model: str, groups: list[str]) -> None: ...


class Generation:
    def __init__(self, ledger: WorkSource, roster: Roster, worker: str = "main") -> None:
        self._ledger, self._roster, self._worker = ledger, roster, worker

    def expect(self, groups: list[tuple[str, str]], workers: int) -> None:
        self._ledger.expect(groups, workers)

    def complete(self, model: str, group: str) -> None:
        """Generate and store the rows that the group lacks, and those of the rounds before and after it."""
        faults = []
        while claim := self._ledger.claim(model, group, self._worker):
            if not claim.requests:
                time.sleep(POLL_SECONDS)
                continue
            try:
                faults += self._run(model, claim)
            finally:
                self._ledger.release(model, claim.groups)
        if faults:
            heading = f"{len(faults)} prompts of {model} are missing, not incorrect. The next run tries them again."
            raise PromptsMissing("\n".join([heading, *faults[:5]]))

    def _run(self, model: str, claim: Claim) -> list[str]:
        if (own := self._roster.runners[model].environment()) != claim.environment:
            changes = fingerprint.describe_changes(claim.environment, own)
            raise CtxgateError(f"This worker differs from what the gates passed:\n{changes}")
        outcomes = self._roster.opened(model, claim.record).run(claim.requests)
        faults = (self._ledger.store(model, request.id, outcome) for request, outcome in outcomes)
        return [fault for fault in faults if fault]
