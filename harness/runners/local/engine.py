"""Fills each pass with the steps of several prompts, inside a memory bound. It is written once, above the backends."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ctxgate.harness.runners.contract import Failure, Request, Result
from ctxgate.harness.runners.local import blocks
from ctxgate.harness.runners.local.contract import ONE_PROMPT, Step, StepOutput
from ctxgate.harness.runners.local.lane import Lane, Reader

# Raise this when a change to the engine can change what a model generates from the same ids.
VERSION = 3

Outcome = tuple[Request, Result | Failure]


class _PassFailed(Exception):
    def __init__(self, lanes: list[Lane]) -> None:
        self.lanes, self.block = len(lanes), lanes[0].block


class Engine:
    def __init__(self, reader: Reader, cache_bytes: Callable[[int], int], *, batch: bool = True) -> None:
        """`cache_bytes` gives the memory of a cache for so many tokens."""
        self.backend, self._reader, self._cache_bytes = reader.backend, reader, cache_bytes
        self._chunk = reader.chunk if self.backend.resumes else blocks.WHOLE
        self.passes = 0
        self.shapes = self.backend.shapes
        if not (batch and self._rows_are_independent()):
            self.shapes = ONE_PROMPT
        self._size_for = cache(self.shapes.size_for)
        self._spare_bytes = self.backend.spare_bytes()

    def answer(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[Outcome]:
        """A failed pass is tried again with fewer prompts, so that only a prompt that fails alone is lost."""
        left, most = dict.fromkeys(requests), self.shapes.prompts
        while left:
            try:
                for request, outcome in self._run(blocks.tree(left, self._chunk, share=not cold), most):
                    del left[request]
                    yield request, outcome
            except _PassFailed as failed:
                most = failed.lanes // 2 or self.shapes.prompts
                failure = Failure(type(failed.__cause__).__name__, str(failed.__cause__))
                lost = [request for request in failed.block.requests() if request in left] if failed.lanes == 1 else []
                for request in lost:
                    del left[request]
                    yield request, failure

    def plain_scores(self, request: Request) -> list[float]:
        """Each continuation's score from one pass over prompt and continuation, to check the shared path against."""
        scores = []
        for continuation in request.continuations:
            ids = np.append(request.ids, continuation[:-1]).astype(np.int32)
            scores.append(float(self._run_cold([ids], np.array(continuation)[:, None]).logprobs.mean()))
        return scores

    def close(self) -> None:
        self.backend.close()

    def _run(self, root: blocks.Block, most: int) -> Iterator[Outcome]:
        # The longest go first, so that the short ones fill the last passes.
        unread = sorted(root.children.values(), key=lambda block: block.capacity)
        lanes: list[Lane] = []
        try:
            while unread or lanes:
                self._admit_lanes(lanes, unread, most)
                chosen = self._choose_pass(lanes)
                try:
                    outputs = self._pass([lane.step for lane in chosen if lane.step])
                    for lane, output in zip(chosen, outputs, strict=True):
                        lane.advance(output)
                    # Forks come later in the list, and their end may unblock the lane that they came from.
                    for lane in reversed(lanes):
                        if not (lane.step or lane.is_done):
                            lane.advance(None)
                except Exception as error:  # running out of memory on one prompt must not cost the others
                    yield from (outcome for lane in lanes for outcome in lane.finished)
                    raise _PassFailed(lanes) from error
                for lane in chosen:
                    finished, lane.finished = lane.finished, []
                    yield from finished
                lanes = [lane for lane in lanes if not lane.is_done]
        finally:
            for lane in lanes:
                if not lane.is_done:
                    lane.cache.release()

    def _admit_lanes(self, lanes: list[Lane], unread: list[blocks.Block], max_lanes: int) -> None:
        """Start lanes until their steps fill a pass, or until the lanes, the blocks or the memory run out."""
        token_counts = Counter({size: sum(map(_tokens, group)) for size, group in self._by_size(lanes).items()})
        while len(lanes) < max_lanes and all(count < size for size, count in token_counts.items()):
            if (lane := self._start_lane(lanes, unread)) is None:
                return
            lanes.append(lane)
            token_counts[self._size_for(_tokens(lane))] += _tokens(lane)

    def _start_lane(self, lanes: list[Lane], unread: list[blocks.Block]) -> Lane | None:
        """Start a lane on a new prompt or on a waiting block. Return None if there is none that fits in memory."""
        free_slot_count = self.backend.free_slot_count
        is_pooled = free_slot_count is not None
        # A pooled fork shares its prefix, so the deepest goes first. Any other copies it, so it goes after new prompts.
        index, choose = (-1, max) if is_pooled else (0, min)
        owners = [lane for lane in lanes if lane.waiting] if is_pooled or not unread else []
        owner = choose(owners, key=lambda lane: lane.waiting[index].position, default=None)
        if not (owner or unread):
            return None
        block, position = (owner.waiting[index].block, owner.waiting[index].position) if owner else (unread[-1], 0)
        if free_slot_count is not None:
            fits = block.capacity - position <= free_slot_count
        else:
            fits = self._count_bytes(lanes) + self._cache_bytes(block.capacity) <= self._spare_bytes
        if lanes and not fits:
            return None
        if not owner:
            return Lane(self._reader, self.backend.new_cache(block.capacity), unread.pop())
        try:
            cache = owner.cache.fork(owner.waiting[index].mark, block.capacity)
        except (MemoryError, RuntimeError):  # no memory for the copy: the owner runs the block later
            self._spare_bytes = self._count_bytes(lanes)
            return None
        del owner.waiting[index]
        return Lane(self._reader, cache, block)

    def _count_bytes(self, lanes: list[Lane]) -> int:
        return sum(self._cache_bytes(lane.capacity) for lane in lanes)

    def _choose_pass(self, lanes: list[Lane]) -> list[Lane]:
        """Return the lanes of the pass with the least padding, or of a prefill pass where that needs none.

        The oldest lanes go first, so that each prompt is soon finished and stored.
        """
        passes = []
        for size, group in self._by_size(lanes).items():
            chosen, used = [], 0
            for lane in group:
                if used + _tokens(lane) <= size:
                    chosen.append(lane)
                    used += _tokens(lane)
            passes.append((size if self.shapes.multiple else used / size, chosen))
        return max(passes, key=lambda candidate: candidate[0])[1]

    def _by_size(self, lanes: list[Lane]) -> dict[int, list[Lane]]:
        groups = defaultdict(list)
        for lane in lanes:
            if lane.step:
                groups[self._size_for(len(lane.step.ids))].append(lane)
        return groups

    def _pass(self, steps: list[Step]) -> list[StepOutput]:
        self.passes += 1
        return self.backend.run(steps, self.shapes.rows(steps))

    def _run_cold(self, prompts: list[np.ndarray], targets: np.ndarray) -> StepOutput:
        """Run the prompts in one pass on new caches, and return the output of the last."""
        steps = [Step(self.backend.new_cache(len(ids)), ids, len(targets), targets) for ids in prompts]
        try:
            return self._pass(steps)[-1]
        finally:
            for step in steps:
                step.cache.release()

    def _rows_are_independent(self) -> bool:
        """Whether this device gives a step the same bits alone, and after another step in a pass of each size."""

        def run_last(*token_counts: int) -> bytes:
            prompts = [10 + (count + np.arange(count, dtype=np.int32)) % 50 for count in token_counts]
            output = self._run_cold(prompts, np.arange(60)[None])
            return np.append(output.logprobs, output.top_logits).tobytes()

        token_count = 1
        for size in self.shapes.sizes:
            max_tokens = self.shapes.get_max_step_tokens(size)
            # Enough to change the number of rows where it is free, and otherwise to fill the pass.
            other_count = min(max_tokens, size - token_count, (self.shapes.multiple or size) * 5 // 2)
            if other_count >= token_count and run_last(token_count) != run_last(other_count, token_count):
                return False
            token_count = max_tokens + 1
        return True


def _tokens(lane: Lane) -> int:
    return len(lane.step.ids) if lane.step else 0
