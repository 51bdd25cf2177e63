"""Hands out the work of each round, group by group, and turns results into stored rows."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.run.gate_lock import CHANGED_ENVIRONMENT
from ctxgate.harness.run.progress import Progress
from ctxgate.harness.run.run import Run
from ctxgate.harness.run.same_model import require_same_model
from ctxgate.harness.run.spending import size_of
from ctxgate.harness.runners.contract import Failure, Request, Result, Sent
from ctxgate.records.manifest import ModelRecord, Unanswered
from ctxgate.records.rows import Row, RowLog

CRASHES_PER_GROUP = 2
# A claim takes further groups up to these sizes, so that passes and servers stay full from one group to the next.
CLAIM_PROMPTS, CLAIM_TOKENS = 2_000, 4_000_000
# A server's refusal is an overflow if the prompt was expected to fill this share of the limit, and otherwise a fault.
NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Claim:
    """Some groups' requests for one worker. With none, the worker is to wait for the others and ask again."""

    groups: list[str]
    requests: list[Request]
    record: ModelRecord
    environment: dict[str, Any]


@dataclass
class _Round:
    """Where one model stands."""

    untested: set[str]  # groups whose own test has not begun
    pending: dict[str, list[Sample]] = field(default_factory=dict)  # due, by group, and not yet claimed
    claimed: dict[str, str] = field(default_factory=dict)  # the worker that has each group
    later: set[str] = field(default_factory=set)  # groups that wait for this round to end
    failed: set[str] = field(default_factory=set)  # samples that this session does not try again
    over: bool = False


class Ledger:
    """The only writer of rows. It cannot be built while the gate lock is shut."""

    def __init__(self, run: Run, progress: Progress) -> None:
        run.require_open()
        self._run, self._plan = run, run.adopt()
        run.require_open()  # sizing may have changed the plan
        self._manifest, self._progress = self._plan.manifest, progress
        self._log, self._mutex = RowLog(run.folder.rows), threading.Lock()
        self._rounds = {model: _Round(set(self._plan.groups(model))) for model in self._manifest.models}
        self._selected: set[tuple[str, str]] = set()
        self._workers = 1
        self._crashes: Counter[tuple[str, str]] = Counter()
        self._tokens: dict[str, dict[str, int]] = {}
        # By model and sample id: the samples of one claim that make the very same request.
        self._alike: dict[tuple[str, str], list[Sample]] = {}
        receipts = run.folder.gates.receipts(run.lock.keys())
        for model in self._manifest.unfinished:
            require_same_model(run, model)
            reproduced = [receipts[gate].seen for gate in run.lock.gates_needing(CHANGED_ENVIRONMENT, model)]
            run.environments.note(model, "; ".join(reproduced))
        run.save()
        places = dict.fromkeys(run.roster.runners[model].describe() for model in self._manifest.unfinished)
        progress.start([*run.take_notices(), *(f"Running with {place}" for place in places)], *self._work())

    def expect(self, groups: list[tuple[str, str]], workers: int) -> None:
        """The models and groups whose tests this session runs. Work on one of them may take in the others."""
        self._selected, self._workers = set(groups), workers

    def claim(self, model: str, group: str, worker: str) -> Claim | None:
        """Work for the test of one group: its own, what it waits for, or what no other test will come for."""
        with self._mutex:
            state = self._rounds[model]
            state.untested.discard(group)
            if not (state.pending or state.claimed or state.over):
                self._begin_round(model)
            waits = group in state.later
            open_to_all = state.pending.keys() if waits else state.pending.keys() - state.untested
            chosen = group if group in state.pending else min(open_to_all, default=None)
            record, environment = self._manifest.models[model], self._run.environments.last(model)
            if chosen is None:
                more_may_come = state.claimed and (waits or not state.pending)
                return Claim([], [], record, environment) if more_may_come else None
            others = [other for other in state.pending if other in open_to_all or (model, other) in self._selected]
            groups = self._claimed_with(model, chosen, others)
            requests = self._requests(model, [sample for group in groups for sample in state.pending.pop(group)])
            state.claimed |= dict.fromkeys(groups, worker)
            return Claim(groups, requests, record, environment)

    def store(self, model: str, sample_id: str, outcome: Result | Failure) -> str | None:
        """Store a result as a row, or return why there is none."""
        with self._mutex:
            samples, tokens = self._alike.pop((model, sample_id)), self._tokens[sample_id][model]
            outcome = _checked(outcome, tokens, self._manifest.models[model])
            if isinstance(outcome, Failure):
                for sample in samples:
                    self._rounds[model].failed.add(sample.id)
                    self._run.results.note_failure(model, sample.id, outcome.kind)
                return f"{sample_id}: {outcome.describe(restricted=self._manifest.restricted)}"
            for sample in samples:
                self._append(model, sample, outcome)
                self._progress.advance(tokens, outcome.computed if sample.id == sample_id else 0)
            return None

    def charge(self, model: str, size: Sent, enforces_caps: bool) -> None:
        """The meter of a worker's runners."""
        self._run.spending.charge(model, size, enforces_caps)

    def release(self, model: str, groups: list[str]) -> None:
        with self._mutex:
            for group in groups:
                self._rounds[model].claimed.pop(group, None)

    def release_crashed(self, worker: str) -> None:
        """What the worker had not stored is due again in the next round, unless it keeps ending workers."""
        with self._mutex:
            for model, state in self._rounds.items():
                for group in [group for group, holder in state.claimed.items() if holder == worker]:
                    del state.claimed[group]
                    self._crashes[model, group] += 1
                    if self._crashes[model, group] > CRASHES_PER_GROUP:
                        state.failed.update(sample.id for sample in self._plan.groups(model)[group])

    def close(self) -> None:
        with self._mutex:
            self._progress.stop()
            self._run.save_rows()

    def _claimed_with(self, model: str, first: str, others: list[str]) -> list[str]:
        """Several workers each take a part of what is left, so that they finish together."""
        pending = self._rounds[model].pending
        parts = 1 if self._workers == 1 else 2 * self._workers
        most = min(CLAIM_PROMPTS, sum(len(pending[group]) for group in others) // parts)
        groups: list[str] = []
        prompts = tokens = 0
        for group in dict.fromkeys([first, *others]):
            # A group that was running when a worker ended goes alone, so that the fault stays with it.
            if groups and (prompts >= most or tokens >= CLAIM_TOKENS or self._crashes[model, first]):
                break
            if not (groups and self._crashes[model, group]):
                groups.append(group)
                prompts += len(pending[group])
                tokens += sum(self._tokens[sample.id][model] for sample in pending[group])
        return groups

    def _begin_round(self, model: str) -> None:
        state, results, cells = self._rounds[model], self._run.results, self._manifest.cells
        due = results.due(model)
        finished = not due and model in self._manifest.unfinished
        if finished:
            self._manifest.unfinished.remove(model)
            failed = results.unanswered(model).items()
            self._manifest.unanswered += [Unanswered(model=model, id=name, cause=cause) for name, cause in failed]
        if finished or self._manifest.cells is not cells:
            self._run.save()
        self._progress.replan(*self._work())
        asked = [sample for sample in due if sample.id not in state.failed]
        if asked and self._run.spending.is_capped(model):
            self._run.spending.require_room(model, size_of(self._plan.request(model, sample) for sample in asked))
        state.pending = defaultdict(list)
        for sample in asked:
            state.pending[sample.group].append(sample)
        settled = {sample.id for sample in due} | results.rows[model].keys() | state.failed
        state.later = {cell.group for cell in self._manifest.runnable(model) if cell.id not in settled}
        state.over = not state.pending

    def _work(self) -> tuple[int, list[int]]:
        """How many prompts the plan has, and the tokens of each that has no row."""
        manifest, rows = self._manifest, self._run.results.rows
        self._tokens = {cell.id: cell.tokens for cell in manifest.cells}
        planned = [(model, cell) for model in manifest.models for cell in manifest.runnable(model)]
        return len(planned), [cell.tokens[model] for model, cell in planned if cell.id not in rows[model]]

    def _requests(self, model: str, samples: list[Sample]) -> list[Request]:
        """One request for each different prompt. At short lengths, several depths give the same one."""
        alike = defaultdict(list)
        for sample in samples:
            alike[self._plan.request_key(model, sample)].append(sample)
        self._alike.update({(model, found[0].id): found for found in alike.values()})
        return [self._plan.request(model, found[0]) for found in alike.values()]

    def _append(self, model: str, sample: Sample, result: Result) -> None:
        results = self._run.results
        row = Row(
            model=model,
            id=sample.id,
            run=self._manifest.models[model].identity,
            request=self._plan.request_key(model, sample),
            tokens=result.consumed,
            output=result.text,
            reasoning=result.reasoning,
            stop=result.stop,
            logprobs=None if result.logprobs is None else list(result.logprobs),
        )
        try:
            row = results.scored(row)
        finally:
            # An answer that its task fails to score is stored all the same.
            self._log.append(row)
            results.store.add(row)
            results.rows[model][row.id] = row


def _checked(outcome: Result | Failure, planned: int, record: ModelRecord) -> Result | Failure:
    """Holds an outcome against the plan's count of tokens. Where that is an estimate, the server's decides."""
    if isinstance(outcome, Result) and not outcome.has_valid_logprobs:
        return Failure("a log-probability is NaN or +inf, or all are -inf")
    if not record.tokens_are_estimates:
        if isinstance(outcome, Result) and outcome.consumed != planned:
            return Failure(f"the plan counts {planned} tokens, but the backend consumed {outcome.consumed}")
        return outcome
    if isinstance(outcome, Result):
        return replace(outcome, stop="overflow") if outcome.consumed > record.prompt_limit else outcome
    if outcome.too_long and planned >= NEARLY_FULL * record.prompt_limit:
        return Result(planned, text="", stop="overflow")
    return outcome
