"""One model of a run, as a gate sees it."""

from collections.abc import Sequence
from typing import Any

from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.contract import Failure, Request, Result, Sent
from ctxgate.records.errors import CtxgateError
from ctxgate.records.rows import Row
from ctxgate.tasks.contract import Grade, Text

FREE_TEXT_TOKENS = 64


class Subject:
    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name, self._plan = run, name, run.plan()
        self.record, self.codec = self._plan.manifest.models[name], self._plan.codecs[name]
        self.files, self.study = run.roster.files.get(name), run.study
        self.quote = self._plan.quote
        self._cold_results: dict[str, Result] = {}

    def request(self, prompt: Sample | str) -> Request:
        if isinstance(prompt, Sample):
            return self._plan.request(self.name, prompt)
        ids = self.codec.encode(Text(prompt))
        room = self.record.capacity - (0 if self.record.tokens_are_estimates else len(ids))
        if room < 1:
            raise CtxgateError(f"A prompt of {len(ids):,} tokens is more than {self.name} is loaded to hold.")
        budget = min(self.record.max_new_tokens or FREE_TEXT_TOKENS, room)
        return Request("text", ids, max_new_tokens=budget, characters=len(prompt))

    def ask(self, prompts: Sequence[Sample | str], *, cold: bool = True) -> list[Result]:
        requests = [self.request(prompt) for prompt in prompts]
        outcomes = dict(self.run.ask(self.name, requests, cold=cold))
        results = []
        for request in requests:
            if isinstance(outcome := outcomes[request], Failure):
                raise self._no_answer(request, outcome)
            results.append(outcome)
        return results

    def ask_once(self, samples: Sequence[Sample], *, cold: bool = True) -> list[Result]:
        """Reuse the cold results of this session's gates, and ask the other samples. Only cold results are kept."""
        results = self._cold_results if cold else dict(self._cold_results)
        if missing := [sample for sample in samples if sample.id not in results]:
            results.update(zip((sample.id for sample in missing), self.ask(missing, cold=cold), strict=True))
        return [results[sample.id] for sample in samples]

    def tokens_read(self, sample: Sample) -> tuple[int, int]:
        """How many tokens of the prompt a chat server read, and how many at least it dropped."""
        runner: Any = self.run.runner(self.name)
        request, turns = self.request(sample), self.codec.turns(sample.text())
        self.run.spending.require_room(self.name, Sent(3, 2 * request.characters))
        found = runner.read_and_unread(*turns)
        if isinstance(found, Failure):
            raise self._no_answer(request, found)
        return found

    def grade(self, sample: Sample, result: Result) -> Grade:
        return sample.task.grade_output(result.text, result.stop, result.logprobs, sample.target, self.record)

    def stored(self) -> list[tuple[Sample, Row]]:
        """The answers that the run holds of this model, in the plan's order."""
        return [(self._plan.prompts[sample], row) for sample, row in self.run.results.rows[self.name].items()]

    def request_key(self, sample: Sample) -> str:
        return self._plan.request_key(self.name, sample)

    def _no_answer(self, request: Request, failure: Failure) -> CtxgateError:
        return CtxgateError(
            f"Expected: an answer from {self.name} to {request.id} ({request.tokens:,} tokens)\n"
            f"Seen: {failure.describe(restricted=self._plan.manifest.restricted)}\n"
            "Likely cause: too little memory, or a server whose context is shorter than the study's window."
        )
