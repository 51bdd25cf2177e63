"""Counts the requests and characters that a run has sent to servers, and holds it to its caps."""

import threading
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from ctxgate.harness.runners.contract import QuotaError, Request, Sent
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.writing import append_line, whole_lines

# For chat APIs, which are often paid for. A server that takes token ids has a cap only if the study sets one.
USUAL_CAP = Sent(requests=20_000, characters=50_000_000)


class _Charge(BaseModel):
    """One line of the log. A refund is negative."""

    model: str
    requests: int
    characters: int


class Spending:
    def __init__(self, settings: RunnerSettings, path: Path) -> None:
        """`path` keeps the count from one command to the next."""
        self._settings, self._path, self._lock = settings, path, threading.Lock()

    @cached_property
    def sent(self) -> dict[str, Sent]:
        """By model. It is first read once the run directory is held."""
        totals: dict[str, Sent] = {}
        for charge in whole_lines(self._path, _Charge):
            totals[charge.model] = totals.get(charge.model, Sent()) + Sent(charge.requests, charge.characters)
        return totals

    def cap(self, unit: str) -> tuple[int, list[str]]:
        """The most requests or characters, and the models that count towards it."""
        stated, served = getattr(self._settings.server, f"max_{unit}"), self._settings.served_models()
        if stated:
            return stated, served
        return getattr(USUAL_CAP, unit), [name for name in served if self._settings.models[name].tokenizes_itself]

    def require_room(self, model: str, size: Sent) -> None:
        """Also called before a batch of requests, so that a run stops before it has paid for a part of one."""
        for unit in ("requests", "characters"):
            limit, models = self.cap(unit)
            spent = sum(getattr(self.sent.get(name, Sent()), unit) for name in models)
            if model in models and spent + getattr(size, unit) > limit:
                raise QuotaError(
                    f"This run may send {limit:,} {unit} to its servers. It has sent {spent:,}, and {model} needs "
                    f"{getattr(size, unit):,} more for its next step. `ctxgate plan` shows the whole study's. "
                    f"To go on, raise server.max_{unit}; rows are kept."
                )

    def is_capped(self, model: str) -> bool:
        return any(model in self.cap(unit)[1] for unit in ("requests", "characters"))

    def charge(self, model: str, size: Sent, enforces_caps: bool) -> None:
        """Count one request before it is sent, so that an interrupted one is counted too."""
        with self._lock:
            if enforces_caps:
                self.require_room(model, size)
            self.sent[model] = self.sent.get(model, Sent()) + size
            append_line(self._path, _Charge(model=model, requests=size.requests, characters=size.characters))


def size_of(requests: Iterable[Request]) -> Sent:
    return sum((Sent(1, request.characters) for request in requests), Sent())
