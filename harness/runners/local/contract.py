"""What the engine asks of a backend: caches that it can copy and take back, and passes over several of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

_NO_IDS, _NO_VALUES = np.empty(0, dtype=np.int64), np.empty(0, dtype=np.float32)


class Cache(Protocol):
    """What a model holds of one prompt. A mark stays valid for as long as the cache is not taken back before it."""

    position: int
    """How many tokens the model has read, by its own count and not by what it was handed."""

    def mark(self) -> Any:
        """All that is needed to come back to this position: a recurrent or sliding state cannot be cut back."""
        ...

    def can_rewind(self, mark: Any) -> bool:
        """False while a fork still reads tokens of this cache that lie after `mark`."""
        return True

    def rewind(self, mark: Any) -> None: ...

    def fork(self, mark: Any, capacity: int) -> "Cache":
        """A new cache, as this one was at the mark."""
        ...

    def drop(self, tokens: int) -> None:
        """Forget the end of the last step. Only a backend that takes guesses is asked to."""
        ...

    def release(self) -> None:
        """Return pooled memory. The cache is not used afterwards."""
        return None


@dataclass(frozen=True)
class Step:
    """Ids to append to one cache, with an output for each of the last `keep` of them."""

    cache: Any
    ids: np.ndarray = field(repr=False)
    keep: int = 0
    # For each kept position, a row of the token ids whose log-probabilities are requested.
    targets: np.ndarray = field(default_factory=lambda: _NO_IDS, repr=False)

    @property
    def target_count(self) -> int:
        return self.targets.shape[-1]


@dataclass(frozen=True)
class StepOutput:
    """The logits of a step's kept positions, reduced on the device."""

    token_ids: list[int]  # greedy
    top_logits: list[float]
    logprobs: np.ndarray  # float32, in the shape of `Step.targets`


@dataclass(frozen=True)
class Shapes:
    """How many rows, one a token, a pass may have. A row's result must not depend on the other rows.

    Most kernels are chosen by shape, so a step always runs in the first of `sizes` that holds it, and the pass is
    filled up to that. Where the number of rows has no effect, a pass is only filled up to a `multiple`.
    """

    sizes: tuple[int, ...]
    multiple: int | None = None
    prompts: int = 1  # the most that are under way at once
    # If set, the first size is fixed in any case, and takes only steps of up to so many tokens.
    max_decode_tokens: int = 0

    def size_for(self, tokens: int) -> int:
        return next((size for size in self.sizes if tokens <= self.get_max_step_tokens(size)), tokens)

    def get_max_step_tokens(self, size: int) -> int:
        return self.max_decode_tokens if self.max_decode_tokens and size == self.sizes[0] else size

    def rows(self, steps: Sequence[Step]) -> int:
        if self.multiple is None or len(steps[0].ids) <= self.max_decode_tokens:
            return self.size_for(len(steps[0].ids))
        return -(-sum(len(step.ids) for step in steps) // self.multiple) * self.multiple


ONE_PROMPT = Shapes((), multiple=1)


def fixed_shapes(narrow: int, chunk: int) -> Shapes:
    """A narrow pass for answers and a wide one for prompts."""
    return Shapes(tuple(sorted({narrow, max(narrow, chunk)})), prompts=2 * narrow)


class Backend(Protocol):
    """One loaded model."""

    shapes: Shapes
    resumes: bool
    """Whether a prompt can be read in blocks. If not, it is read whole and shares nothing."""
    takes_guesses: bool

    @property
    def free_slot_count(self) -> int | None:
        """The free tokens of a pool in which forks share their prefix; None if a fork copies it."""
        return None

    def describe_path(self) -> str:
        """Name the kernels that it uses, if a backend has more than one set."""
        return ""

    def new_cache(self, capacity: int) -> Cache: ...

    def run(self, steps: Sequence[Step], rows: int) -> list[StepOutput]:
        """One pass of `rows` rows: the steps' tokens, then padding. Each step has a cache of its own."""
        ...

    def spare_bytes(self) -> int:
        """The memory that the caches may take together."""
        ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class OutputTile:
    """Rows whose logits are computed together, and the log-probabilities that are requested of them."""

    rows: np.ndarray
    target_indices: np.ndarray  # into `rows`, one for each of `target_ids`
    target_ids: np.ndarray


# For one tile: each row's greedy token id, that token's logit, and each target's log-probability.
ReducedTile = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Packed:
    """The steps of one pass, laid end to end."""

    steps: Sequence[Step]
    ids: np.ndarray
    positions: np.ndarray
    spans: list[tuple[int, int]]
    kept: np.ndarray  # the rows whose logits are read

    def collect_outputs(self, reduce_tile: Callable[[OutputTile], ReducedTile], tile_rows: int) -> list[StepOutput]:
        """Reduce the kept rows in tiles of up to `tile_rows`, and return each step's share."""
        target_counts = [step.target_count for step in self.steps for _ in range(step.keep)]
        target_indices = np.repeat(np.arange(len(self.kept)), target_counts)
        target_ids = np.concatenate([_NO_IDS, *(step.targets.ravel() for step in self.steps if step.target_count)])
        tiles: list[ReducedTile] = [(_NO_IDS, _NO_VALUES, _NO_VALUES)]
        for start in range(0, len(self.kept), tile_rows):
            targets = slice(*np.searchsorted(target_indices, [start, start + tile_rows]))
            rows = self.kept[start : start + tile_rows]
            tiles.append(reduce_tile(OutputTile(rows, target_indices[targets] - start, target_ids[targets])))
        token_ids, top_logits, logprobs = map(np.concatenate, zip(*tiles, strict=True))
        outputs, row, target = [], 0, 0
        for step in self.steps:
            kept, shape = slice(row, row + step.keep), (step.keep, step.target_count)
            step_logprobs = logprobs[target : target + step.keep * step.target_count].reshape(shape)
            outputs.append(StepOutput(token_ids[kept].tolist(), top_logits[kept].tolist(), step_logprobs))
            row, target = kept.stop, target + step_logprobs.size
        return outputs


def pack(steps: Sequence[Step], rows: int) -> Packed:
    ids, positions = np.zeros((2, rows), dtype=np.int64)
    kept: list[int] = []
    spans, start = [], 0
    for step in steps:
        end, position = start + len(step.ids), step.cache.position
        ids[start:end], positions[start:end] = step.ids, np.arange(position, position + len(step.ids))
        spans.append((start, end))
        kept += range(end - step.keep, end)
        start = end
    return Packed(steps, ids, positions, spans, np.array(kept, dtype=np.int64))
