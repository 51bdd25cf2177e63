"""The base of a runner of the user's own, which answers one prompt at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ctxgate.harness.models.files import file_digest
from ctxgate.harness.models.memory import Memory, estimate_memory
from ctxgate.harness.runners.contract import Ability, Failure, Request, Result, Setup
from ctxgate.harness.study.own_code import describe_fault
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.rows import Stop


class OwnRunner(ABC):
    """A subclass gives `load` and `generate` and, for a pairs study, `score`."""

    abilities = frozenset(
        {Ability.GENERATE, Ability.TAKE_IDS, Ability.BYPASS_CACHE, Ability.RERUN_EXACTLY, Ability.HASH_WEIGHTS}
    )

    def __init__(self, setup: Setup, code: str) -> None:
        """`code` is a digest of the subclass's file."""
        self.folder, self.dtype, self.eos = setup.files.folder, setup.settings.dtype, setup.codec.eos
        self.model: Any = None
        self._setup, self._code = setup, code
        if setup.scores_choices and type(self).score is OwnRunner.score:
            raise CtxgateError(f"models.{setup.name}.runner: {type(self).__name__} lacks score, which pairs need.")

    @abstractmethod
    def load(self) -> Any:
        """Returns what becomes `self.model`."""

    @abstractmethod
    def generate(self, ids: list[int], max_new_tokens: int) -> Sequence[int]:
        """The new tokens of a greedy continuation of exactly these ids."""

    def score(self, ids: list[int], continuation: list[int]) -> float:
        """The mean log-probability of the continuation's tokens."""
        raise NotImplementedError

    def weights(self) -> list[Path]:
        """The files whose hashes say which model this is."""
        return self._setup.files.fetch()

    def versions(self) -> dict[str, str]:
        """Of the libraries that it runs on."""
        return {}

    def identity(self) -> dict[str, str]:
        return {
            "weights": short_digest([file_digest(path) for path in self.weights()]),
            "tokenizer and template": self._setup.codec.digest[:16],
            "dtype": self.dtype,
        }

    def environment(self) -> dict[str, Any]:
        versions = {f"version of {library}": version for library, version in self.versions().items()}
        return {"backend": type(self).__name__, "code of the runner": self._code, **versions}

    def describe(self) -> str:
        return f"the runner {type(self).__name__}."

    def chunk(self, *, probe_device: bool) -> int:
        return 0

    def memory(self, capacity: int) -> Memory:
        return estimate_memory(self._setup.files, self.dtype, capacity)

    def require_room(self, workers: int, capacity: int, memory: int) -> None:
        raise CtxgateError(f"{self._setup.name} has a runner of your own, which runs in one process on a machine.")

    def open(self, capacity: int) -> None:
        try:
            self.model = self.load()
        except Exception as error:  # the user's code may raise anything
            raise CtxgateError(f"{type(self).__name__}.load failed: {describe_fault(error)}") from None

    def run(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[tuple[Request, Result | Failure]]:
        for request in requests:
            try:
                outcome: Result | Failure = self._scored(request) if request.continuations else self._answer(request)
            except Exception as error:  # the user's code may raise anything
                outcome = Failure(describe_fault(error, restricted=True), str(error))
            yield request, outcome

    def close(self) -> None:
        self.model = None

    def _scored(self, request: Request) -> Result:
        ids = request.ids.tolist()
        logprobs = tuple(float(self.score(ids, list(tokens))) for tokens in request.continuations)
        return Result(len(ids), len(ids), logprobs=logprobs)

    def _answer(self, request: Request) -> Result:
        """The answer ends where the engine would have ended it: at an EOS, by the task's rule, or with the budget."""
        new = [int(token) for token in self.generate(request.ids.tolist(), request.max_new_tokens)]
        new = new[: request.max_new_tokens]
        size = next((index for index, token in enumerate(new) if token in self.eos), len(new))
        text = self._setup.codec.decode(new[:size])
        stop: Stop = "budget" if size == request.max_new_tokens else "eos"
        if (end := request.answer_end(text)) is not None:
            text, stop = text[:end], "answer"
        return Result(len(request.ids), len(request.ids), text, tuple(new[:size]), stop)
