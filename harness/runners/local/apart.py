"""Runs a module in which tokens affect each other for each prompt apart, on either backend.

Its projections still take the rows of all prompts at once, which is where a batch saves time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

# The names that the libraries give to projections of a module's input, and to the one that makes its output.
_IN = ("q_proj", "k_proj", "v_proj", "qkv_proj", "in_proj")
_OUT = ("o_proj", "out_proj")


class Library(Protocol):
    def children(self, module: Any) -> Any:
        """The mutable mapping that holds a module's children."""
        ...

    def join(self, parts: list[Any], rows: int) -> Any:
        """Concatenate along the tokens, and fill up with zeros to so many."""
        ...


def run_apart(
    library: Library, module: Any, hidden: Any, spans: Sequence[tuple[int, int]], call: Callable[[int, Any], Any]
) -> Any:
    """`call(index, rows)` runs the module as its library wrote it, on one prompt's rows of `hidden`."""
    children = library.children(module)
    projected = {name: children[name](hidden) for name in list(children) if name.startswith(_IN)}
    last = {name: children[name] for name in _OUT if name in children}
    parts = []
    for index, (start, end) in enumerate(spans):
        stand_ins = {name: _giving(rows[:, start:end]) for name, rows in projected.items()}
        with _replaced(children, stand_ins | dict.fromkeys(last, _unchanged)):
            parts.append(call(index, hidden[:, start:end]))
    joined = library.join(parts, hidden.shape[1])
    for projection in last.values():
        joined = projection(joined)
    return joined


@contextmanager
def _replaced(children: Any, stand_ins: dict[str, Any]) -> Iterator[None]:
    originals = {name: children[name] for name in stand_ins}
    for name, stand_in in stand_ins.items():
        children[name] = stand_in
    try:
        yield
    finally:
        for name, original in originals.items():
            children[name] = original


def _giving(rows: Any) -> Callable[[Any], Any]:
    return lambda _: rows


def _unchanged(rows: Any) -> Any:
    return rows
