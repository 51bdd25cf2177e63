"""Cuts prompts into the blocks that they are computed in, and joins those that begin alike into a tree.

The cuts depend on the prompt and the chunk size alone, and only whole blocks are shared. So a shared block was computed
by the very operations that a cold run would use, and no order, resume or worker can change a bit of the answer.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ctxgate.harness.runners.contract import Request

# As a chunk size: the model reads each prompt in one block.
WHOLE = 0


@dataclass(eq=False)
class Block:
    ids: np.ndarray = field(repr=False)
    children: dict[object, "Block"] = field(default_factory=dict, repr=False)
    ending: list[Request] = field(default_factory=list)  # the prompts of which this is the last block
    prompts: int = 0  # how many have this block
    capacity: int = 0  # the most tokens that any of them needs its cache to hold

    def requests(self) -> Iterator[Request]:
        stack = [self]
        while stack:
            block = stack.pop()
            yield from block.ending
            stack += block.children.values()


def split(request: Request, chunk: int) -> list[np.ndarray]:
    """Cut at each break, and every `chunk` tokens after the start or a break."""
    size = len(request.ids)
    if chunk == WHOLE:
        return [request.ids]
    marks = sorted({0, size, *(position for position in request.breaks if position < size)})
    cuts = [cut for start, end in itertools.pairwise(marks) for cut in range(start, end, chunk)]
    return [request.ids[start:end] for start, end in itertools.pairwise([*cuts, size])]


def tree(requests: Iterable[Request], chunk: int, *, share: bool = True) -> Block:
    """An empty block, from which every prompt goes on."""
    root = Block(np.empty(0, dtype=np.int32))
    for request in requests:
        blocks, node = split(request, chunk), root
        capacity = len(request.ids) + max([request.max_new_tokens, *map(len, request.continuations)])
        for index, ids in enumerate(blocks):
            key = ids.tobytes() if share and index < _sharable(request, blocks, chunk) else request
            if key not in node.children:
                node.children[key] = Block(ids)
            node = node.children[key]
            node.prompts, node.capacity = node.prompts + 1, max(node.capacity, capacity)
        node.ending.append(request)
    return root


def reuse(requests: Iterable[Request], chunk: int) -> Iterator[tuple[Request, int]]:
    """Each request with the number of its tokens that one before it has too. It keeps none of their ids."""
    seen: set[int] = set()
    for request in requests:
        blocks, key, reused = split(request, chunk), 0, 0
        for ids in blocks[: _sharable(request, blocks, chunk)]:
            key = hash((key, ids.tobytes()))
            reused += len(ids) if key in seen else 0
            seen.add(key)
        yield request, reused


def _sharable(request: Request, blocks: list[np.ndarray], chunk: int) -> int:
    """The last block of a prompt that is answered runs together with a guess at the answer, so it is its own."""
    return len(blocks) if request.continuations and chunk != WHOLE else len(blocks) - 1
