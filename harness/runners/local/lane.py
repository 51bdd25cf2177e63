"""One cache at work: it reads its part of the tree of prompts depth first, and decodes or scores where one ends."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxgate.harness.runners.contract import Failure, Request, Result
from ctxgate.harness.runners.local.blocks import Block
from ctxgate.harness.runners.local.contract import Backend, Cache, Step, StepOutput
from ctxgate.harness.runners.local.lookahead import guess_next
from ctxgate.records.rows import Stop

# It yields each step that it needs, and is sent that step's output. It yields None while it cannot rewind its cache.
Work = Generator[Step | None, Any, Any]
_NOT_FINITE = Failure(
    "FloatingPointError", "the logits are not finite; float16 overflows in models trained in bfloat16"
)


@dataclass(frozen=True)
class Reader:
    """The model that the lanes work with."""

    backend: Backend
    chunk: int
    decode: Callable[[list[int]], str]
    eos: Collection[int]
    # Beyond this many tokens, LongRoPE turns all positions by other angles, so the keys stored before are stale.
    rope_switch: int | None = None


@dataclass(frozen=True)
class Waiting:
    """A block that goes on from a marked position of a lane's cache."""

    block: Block
    position: int
    mark: Any


class Lane:
    def __init__(self, reader: Reader, cache: Cache, block: Block) -> None:
        self.cache, self.block, self.capacity = cache, block, block.capacity
        self.waiting: deque[Waiting] = deque()  # the nearest to the root comes first; another lane may take it
        self.finished: list[tuple[Request, Result | Failure]] = []
        self._reader = reader
        self._read = self._computed = 0  # since the last result: tokens of prompts, and all tokens
        self._work = self._walk()
        self.step: Step | None = next(self._work)
        self.is_done = False

    def advance(self, output: StepOutput | None) -> None:
        """Take the output of `self.step`, or None if there is no step, and find the next step."""
        self._computed += len(self.step.ids) if self.step else 0
        try:
            self.step = self._work.send(output)
        except StopIteration:
            self.step, self.is_done = None, True
            self.cache.release()

    def _walk(self) -> Work:
        while True:
            yield from self._visit(self.block)
            # The largest branch goes last, so that few marks are held at once.
            children = sorted(self.block.children.values(), key=lambda block: -block.prompts)
            if len(children) > 1:
                position, mark = self.cache.position, self.cache.mark()
                self.waiting += [Waiting(block, position, mark) for block in children[:-1]]
            if children:
                self.block = children[-1]
                continue
            while self.waiting and not self.cache.can_rewind(self.waiting[-1].mark):
                yield None
            if not self.waiting:
                return
            waiting = self.waiting.pop()
            self.cache.rewind(waiting.mark)
            self.block = waiting.block

    def _visit(self, block: Block) -> Work:
        self._read += len(block.ids)
        if not block.ending:
            yield Step(self.cache, block.ids)
        elif not block.ending[0].continuations:
            self._finish(block.ending[0], (yield from self._generate(block.ending[0], block.ids)))
        else:
            first_ids = list({tokens[0] for request in block.ending for tokens in request.continuations})
            output = yield Step(self.cache, block.ids, 1, np.array([first_ids]))
            first_logprobs = dict(zip(first_ids, output.logprobs[0], strict=True))
            for request in block.ending:
                self._finish(request, (yield from self._score(request, first_logprobs)))

    def _finish(self, request: Request, outcome: Result | Failure) -> None:
        self.finished.append((request, outcome))
        self._read = self._computed = 0

    def _result(self, request: Request, consumed: int, **fields: Any) -> Result:
        reused = len(request.ids) - self._read if self._reader.backend.resumes else None
        return Result(consumed, self._computed, reused=reused, **fields)

    def _generate(self, request: Request, pending: np.ndarray) -> Work:
        """Greedy decoding. Each step also tries a guess at the next tokens, and keeps what the model agrees with."""
        reader, history = self._reader, request.ids
        new: list[int] = []
        tops: list[float] = []
        while True:
            room = min(request.max_new_tokens - len(new) - 1, reader.chunk - len(pending))
            guess = guess_next(history, room if reader.backend.takes_guesses else 0)
            if new and self.cache.position == reader.rope_switch:
                self.cache, pending = reader.backend.new_cache(self.capacity), history
            output = yield Step(self.cache, np.concatenate([pending, guess]), len(guess) + 1)
            consumed = self.cache.position - len(guess) - len(new)
            agreed = 0
            for token_id, top_logit in zip(output.token_ids, output.top_logits, strict=True):
                new.append(token_id)
                tops.append(top_logit)
                if not math.isfinite(top_logit):
                    return _NOT_FINITE
                if ended := self._ended(request, new):
                    text, stop = ended
                    return self._result(request, consumed, text=text, ids=tuple(new), stop=stop, top_logits=tuple(tops))
                if agreed == len(guess) or new[-1] != guess[agreed]:
                    break
                agreed += 1
            if agreed < len(guess):
                self.cache.drop(len(guess) - agreed)
            history = np.concatenate([history, output.token_ids[: agreed + 1]], dtype=np.int32)
            pending = history[-1:]

    def _ended(self, request: Request, new: list[int]) -> tuple[str, Stop] | None:
        decode = self._reader.decode
        if new[-1] in self._reader.eos:
            return decode(new[:-1]), "eos"
        if request.stop and (end := request.answer_end(text := decode(new))) is not None:
            return text[:end], "answer"
        return (decode(new), "budget") if len(new) >= request.max_new_tokens else None

    def _score(self, request: Request, first_logprobs: dict[int, np.float32]) -> Work:
        """Continuations that differ only in their last token share one step; single tokens need none."""
        consumed = self.cache.position
        logprobs = {tokens: [first_logprobs[tokens[0]]] for tokens in request.continuations}
        by_stem = defaultdict(list)
        for tokens in logprobs:
            by_stem[tokens[:-1]].append(tokens)
        for stem, continuations in by_stem.items():
            if stem:
                output = yield from self._score_stem(request, stem, np.array(continuations)[:, 1:].T)
                for tokens, column in zip(continuations, output.logprobs.T, strict=True):
                    logprobs[tokens].extend(column)
        scores = tuple(float(np.mean(logprobs[tokens])) for tokens in request.continuations)
        return _NOT_FINITE if np.isnan(scores).any() else self._result(request, consumed, logprobs=scores)

    def _score_stem(self, request: Request, stem: tuple[int, ...], targets: np.ndarray) -> Work:
        """Return the output for `stem` after the prompt. The cache is left as it was."""
        backend, ids = self._reader.backend, np.array(stem, dtype=np.int32)
        if not backend.resumes:
            return (yield Step(backend.new_cache(self.capacity), np.concatenate([request.ids, ids]), len(ids), targets))
        mark = self.cache.mark()
        output = yield Step(self.cache, ids, len(ids), targets)
        self.cache.rewind(mark)
        return output
