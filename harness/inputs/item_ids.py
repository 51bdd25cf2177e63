"""Gives every item of a benchmark's two sides an id, also where the files have none."""

import re
from collections import Counter
from pathlib import Path

from ctxgate.harness.inputs.questions import Item, Items
from ctxgate.harness.inputs.tables import unpacked
from ctxgate.records.errors import CtxgateError

_SPLIT = re.compile(r"(.+)_(test|dev|val)")
_SHARD = re.compile(r".*-\d+-of-\d+.*|\d+")
# pandas writes an integer column as floats once it has had a missing value.
_FLOAT_ID = re.compile(r"\d+\.0")
_NAME_AN_ID = 'name the column that twins share with columns = { id = "..." }'


def items_by_id(source: Items, target: Items) -> tuple[dict[str, Item], dict[str, Item]]:
    """An item with no id goes by its place in its subject, as MMLU's translations number them: anatomy/test/0."""
    pairings = [(source, target), (target, source)]
    bare = [side for side in (source, target) if not all(item.id for item in side.items)]
    for side, other in pairings:
        if side in bare and any(item.id for item in side.items):
            raise CtxgateError(f"{side.name}: some of its files have ids and some have none.")
        if side in bare:
            _take_subjects_from_file_names(side, other)
        elif _has_float_ids(side, other):
            for item in side.items:
                item.id = item.id.removesuffix(".0")
    counted = []
    for side, other in pairings:
        if side in bare:
            by_index = _goes_by_index(side, other if other in bare else None)
            for item, identity in zip(side.items, _by_index(side) if by_index else _by_place(side), strict=True):
                item.id = identity
            counted += [(side, other)] * (not by_index)
    for side, other in counted:
        if other in bare:
            _refuse_shifted_rows(side, other)
        side.notes.append("it has no ids, so its items are paired by their order")
    found = _unique(source), _unique(target)
    if len(bare) == 1 and not found[0].keys() & found[1].keys():
        raise CtxgateError(f"{bare[0].name}: has no id column, and its twin file has; {_NAME_AN_ID}.")
    return found


def _has_float_ids(side: Items, other: Items) -> bool:
    """Return whether `side` has ids such as "7.0" throughout, and no id of `other` has a decimal point."""
    other_has_point = any("." in item.id for item in other.items)
    return not other_has_point and all(_FLOAT_ID.fullmatch(item.id) for item in side.items)


def _file_subject(item: Item) -> tuple[str, str]:
    """The subject and split in a name such as anatomy_test.csv."""
    stem = unpacked(Path(item.file)).stem
    if found := _SPLIT.fullmatch(stem):
        return found[1], found[2]
    return ("" if _SHARD.fullmatch(stem) else stem), "test"


def _take_subjects_from_file_names(side: Items, other: Items) -> None:
    """In a folder, each file is a subject. One file alone is that only if the other side has such a subject."""
    known = {item.subject or item.id.partition("/")[0] for item in other.items}
    if other.from_folder:
        known |= {_file_subject(item)[0] for item in other.items}
    several = len({item.file for item in side.items}) > 1
    for item in side.items:
        subject, split = _file_subject(item)
        if not item.subject and (several or subject in known):
            item.subject, item.split = subject, split


def _group(item: Item) -> str:
    return f"{item.subject}/{item.split}" if item.subject else "row"


def _by_place(side: Items) -> list[str]:
    seen: Counter[str] = Counter()
    ids = []
    for group in map(_group, side.items):
        ids.append(f"{group}/{seen[group]}")
        seen[group] += 1
    return ids


def _by_index(side: Items) -> list[str]:
    """Empty unless pandas' row labels tell every item from the others."""
    ids = [f"{_group(item)}/{item.index}" for item in side.items if item.index]
    return ids if len(set(ids)) == len(side.items) else []


def _restarts(side: Items) -> bool:
    return len({item.index for item in side.items}) < len(side.items)


def _goes_by_index(side: Items, other: Items | None) -> bool:
    """Labels that start again in each subject are places in it. Others mean something only if both sides have them."""
    if not _by_index(side):
        return False
    if _restarts(side):
        return True
    if other and _by_index(other) and not _restarts(other):
        ours, theirs = (dict(zip(_by_place(s), _by_index(s), strict=True)) for s in (side, other))
        return ours != theirs or not any(item.subject for item in side.items)
    last: dict[str, int] = {}
    for item in (item for item in side.items if item.index.isdecimal() and other):
        if int(item.index[:18]) < last.get(_group(item), 0):
            raise CtxgateError(
                f"{item.file}: has no ids, and by its index column {item.where} is out of order. Sort the rows, or "
                f"{_NAME_AN_ID}."
            )
        last[_group(item)] = int(item.index[:18])
    return False


def _refuse_shifted_rows(side: Items, other: Items) -> None:
    """Order is all that pairs these items, so any sign that the two files differ in it is an error."""
    ours, theirs = Counter(map(_group, side.items)), Counter(map(_group, other.items))
    for group, count in ours.items():
        if count < theirs[group]:
            among = "" if group == "row" else f" in {group}"
            raise CtxgateError(
                f"{side.name}: has no ids, and {count} items{among} where {other.name} has {theirs[group]}, so their "
                f"order cannot pair them. Give both the same rows, or {_NAME_AN_ID}."
            )
    for name in sorted(set(side.unused_columns) & set(other.unused_columns)):
        here, there = ({item.unused.get(name): item.id for item in s.items} for s in (side, other))
        if len(here) == len(side.items) and here.keys() == there.keys() and here != there:
            raise CtxgateError(
                f"{side.name}: has no ids, and its column '{name}' is in another order than in {other.name}. "
                f'If it is the id, say columns = {{ id = "{name}" }}.'
            )


def _unique(side: Items) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for item in side.items:
        if found.setdefault(item.id, item) is not item:
            raise CtxgateError(f"{item.file}: {item.where} (item {item.id}) repeats an earlier id.")
    return found
