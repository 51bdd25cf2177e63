"""The link between the process that holds a run's folder and its xdist workers.

Only the holder plans and writes. A worker gets token ids and sends each result back as it finishes, so it needs the
models but neither the corpora, the tasks nor a shared disk.
"""

import pickle
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pytest

from ctxgate.harness.pytest_plugin.session import RESTRICTED
from ctxgate.harness.run.generation import Generation
from ctxgate.harness.run.ledger import Claim, Ledger
from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.contract import Failure, QuotaError, Result, Sent, WorkerSlot
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.errors import CtxgateError


@dataclass(frozen=True)
class WorkerTerms:
    name: str
    settings: RunnerSettings
    folder: Path
    scores_choices: bool
    restricted: bool
    capacities: dict[str, int]  # of the models that have work left
    slot: WorkerSlot
    remote: bool


def worker_input(run: Run, ledger: Ledger, gateway: Any, slot: WorkerSlot) -> dict[str, Any]:
    """What a worker needs to join, with a channel on which the ledger answers it."""
    channel = gateway.newchannel()

    def answer(message: bytes) -> None:
        method, arguments = pickle.loads(message)
        try:
            reply = getattr(ledger, method)(*arguments)
        except CtxgateError as error:
            reply = (QuotaError if isinstance(error, QuotaError) else CtxgateError)(str(error))
        except Exception as error:  # the worker waits for a reply, whatever happens
            reply = CtxgateError(f"The controller failed in {method}: {type(error).__name__}.")
        channel.send(pickle.dumps(reply))

    channel.setcallback(answer)
    terms = WorkerTerms(
        name=gateway.id,
        settings=run.roster.settings,
        folder=run.roster.folder,
        scores_choices=run.roster.scores_choices,
        restricted=bool(run.study.restricted_languages),
        capacities=open_capacities(run),
        slot=slot,
        remote=not gateway.spec.popen or bool(gateway.spec.chdir),
    )
    return {"channel": channel, "terms": pickle.dumps(terms)}


def join_as_worker(config: pytest.Config) -> Generation:
    link = config.workerinput["ctxgate"]  # type: ignore[attr-defined]
    terms: WorkerTerms = pickle.loads(link["terms"])
    config.stash[RESTRICTED] = terms.restricted
    paths = [Path(spec.path) for spec in terms.settings.models.values() if spec.path]
    # Relative model folders are looked for in a remote worker's own folder first.
    has_own = terms.remote and any(path.is_dir() and not path.is_absolute() for path in paths)
    folder = Path.cwd() if has_own else terms.folder
    ledger = _RemoteLedger(link["channel"])
    roster = Roster(terms.settings, folder, scores_choices=terms.scores_choices, slot=terms.slot, meter=ledger.charge)
    config.add_cleanup(roster.close)
    if terms.remote:
        require_room(roster, terms.capacities, terms.slot.of, psutil.virtual_memory().total)
    return Generation(ledger, roster, terms.name)


def open_capacities(run: Run) -> dict[str, int]:
    manifest = run.plan().manifest
    return {model: manifest.models[model].capacity for model in manifest.unfinished}


def require_room(roster: Roster, capacities: dict[str, int], workers: int, memory: int) -> None:
    for model, capacity in capacities.items() if workers > 1 else ():
        roster.runners[model].require_room(workers, capacity, memory)


class _RemoteLedger:
    def __init__(self, channel: Any) -> None:
        self._channel, self._lock = channel, threading.Lock()  # each request to a server has a thread

    def expect(self, groups: list[tuple[str, str]], workers: int) -> None:
        self._call("expect", groups, workers)

    def claim(self, model: str, group: str, worker: str) -> Claim | None:
        return self._call("claim", model, group, worker)

    def store(self, model: str, sample_id: str, outcome: Result | Failure) -> str | None:
        return self._call("store", model, sample_id, outcome)

    def charge(self, model: str, size: Sent, enforces_caps: bool) -> None:
        self._call("charge", model, size, enforces_caps)

    def release(self, model: str, groups: list[str]) -> None:
        self._call("release", model, groups)

    def _call(self, method: str, *arguments: object) -> Any:
        # Pickle is no wider a door than execnet, over which the controller already runs code here.
        try:
            with self._lock:
                self._channel.send(pickle.dumps((method, arguments)))
                reply = pickle.loads(self._channel.receive())
        except (EOFError, OSError):
            raise CtxgateError("The controller has gone.") from None
        if isinstance(reply, CtxgateError):
            raise reply
        return reply
