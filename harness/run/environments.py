"""The libraries and the processor on which each model ran, and whether they are about to change."""

from typing import Any

from ctxgate.harness.run.results import Results
from ctxgate.harness.runners.roster import Roster
from ctxgate.records.history import Environment
from ctxgate.records.manifest import Manifest


class Environments:
    def __init__(self, manifest: Manifest, results: Results, roster: Roster) -> None:
        self._manifest, self._results, self._roster = manifest, results, roster

    def in_force(self, model: str) -> dict[str, Any]:
        """This machine's, unless the model has finished: then it stays the one in which the model ran."""
        earlier = self._earlier(model)
        if earlier and model not in self._manifest.unfinished:
            return earlier[-1].settings
        return self._roster.runners[model].environment()

    def last(self, model: str) -> dict[str, Any]:
        """Empty if it is not known."""
        earlier = self._earlier(model)
        return earlier[-1].settings if earlier else {}

    def changes_in_mid_run(self, model: str) -> bool:
        started = bool(self._results.rows[model])
        return started and model in self._manifest.unfinished and self.last(model) != self.in_force(model)

    def note(self, model: str, reproduced: str) -> None:
        """Record where the model's next answers will come from."""
        if self.last(model) != self.in_force(model):
            identity = self._manifest.models[model].identity
            stored = sum(row.run == identity for row in self._results.store)
            entry = Environment(settings=self.in_force(model), stored_before=stored, reproduced=reproduced)
            self._manifest.history.environments[identity] = [*(self._earlier(model) if stored else []), entry]

    def _earlier(self, model: str) -> list[Environment]:
        return self._manifest.history.environments.get(self._manifest.models[model].identity, [])
