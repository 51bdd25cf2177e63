"""Finds which columns of a question file hold what."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from ctxgate.harness.inputs.cells import Record, Wanted, as_text, column, unprinted
from ctxgate.harness.study.sources import Columns
from ctxgate.records.errors import nearest

# The ways in which a file's rows give one thing. Each way is one or more columns.
Ways = list[list[str]]

# The row labels that pandas writes, the oldest first.
INDEXES = ["unnamed:_0", "", "unnamed:_0.1", "unnamed:_0.2", "index", "level_0", "_index_level_0_"]
_IDS = [["pair_id"], ["sample_id"], ["id"], ["link", "question_number"]]
_LATER_IDS = [["_id"], ["question_id"]]
_QUESTIONS = [["question"], ["question.stem"]]
_PASSAGES = [["flores_passage"], ["passage"], ["context"]]
_LISTS = [["choices"], ["options"], ["choices.text"], ["options.text"], ["question.choices"]]
_ANSWERS = ["answer", "answerkey", "answer_key"]
_OPTION = re.compile(
    r"(?!(?:option|choice|answer)s$)(mc_answer|(?:option|choice|answer)_?|(?:options|choices)\.|)([a-z]|0|[1-9]\d?)"
)
_BARE = [str(place) for place in range(6)]
_NEEDS = (
    "the columns question, answer, and options (or option_a, option_b, ...). "
    'Name others with columns = { question = "...", options = ["...", "..."], answer = "..." }, '
    "or by their places from 0 if the file has no header"
)


@dataclass(frozen=True)
class Layout:
    id: Ways
    index: Ways
    subject: Ways
    passage: Ways
    question: Ways
    options: Ways  # one column holds a list; several hold an option each
    labels: Ways
    answer: Ways
    answers_from: int | None  # where the layout is known to count its answers from
    keeps_blanks: bool  # published sets have a few blank options; in a spreadsheet a gap is more often a slipped cell


def wanted(given: Columns) -> Wanted:
    mapped_roles = _mapped(given)
    mapped = {name for names in mapped_roles.values() for name in names}
    by_number = bool(mapped) and all(map(str.isdecimal, mapped))

    def is_header(names: Collection[str]) -> bool:
        if by_number or list(names)[-6:] == _BARE:
            return _is_numbered(names)
        return _has_roles(names, mapped_roles)

    def is_bare_row(cells: Sequence[str]) -> bool:
        if by_number:
            return len(cells) > max(1, *map(int, mapped))
        return len(cells) in (6, 7) and cells[-1].strip().upper() in list("ABCD")

    named = f"the columns {', '.join(sorted(mapped))} (from 'columns') and " if mapped else ""
    return Wanted(is_header, named + _NEEDS, is_bare_row)


def flattened(records: list[Record], given: Columns) -> list[Record]:
    """The records with the nested fields that may be needed as columns of their own, such as "choices.text"."""
    mapped = (name for names in _mapped(given).values() for name in names)
    parents = {"choices", "options", *(name.partition(".")[0] for name in mapped if "." in name)}

    def fields(name: str, cell: object) -> Record:
        if name not in parents and name != "question":
            return {name: cell}
        if isinstance(cell, str) and cell.startswith("{"):
            # A question's own words may well be a dictionary. ARC's has a stem.
            printed = unprinted(cell)
            cell = printed if isinstance(printed, Mapping) and (name in parents or "stem" in printed) else cell
        if isinstance(cell, Mapping):
            return {f"{name}.{column(key)}": inner for key, inner in cell.items()}
        return {name: cell}

    return [{key: value for item in record.items() for key, value in fields(*item).items()} for record in records]


def find_layout(records: list[Record], given: Columns) -> Layout:
    """Raises ValueError with the cause where the columns leave a doubt."""
    names = dict.fromkeys(name for record in records for name in record)
    mapped = _mapped(given)
    bare = _is_numbered(names)
    if bare and not {"question", "options", "answer"} <= mapped.keys():
        mapped = _bare_columns(records, names) | mapped
    for role, columns in mapped.items():
        if absent := [name for name in columns if name not in names]:
            raise ValueError(f"has no column '{absent[0]}' (columns.{role}); {nearest(absent[0], list(names))}")
    taken = {name for columns in mapped.values() for name in columns}
    free = names.keys() - taken

    def ways(role: str, usual: Ways) -> Ways:
        if role in mapped:
            return [mapped[role]] if mapped[role] else []
        return [way for way in usual if free >= set(way)]

    ids = ways("id", _IDS)
    index = [] if "id" in mapped else ways("index", [[name] for name in INDEXES])[:1]
    subjects = [["subject"]]
    if not ids and "id" not in mapped:
        if {"choices", "subject", "question_id"} <= free:
            index = [["question_id"]]  # an MMLU file, whose items go by their place in their subject
        else:
            ids = ways("id", _LATER_IDS)
        if ids and "subject" not in free:
            subjects = [["domain"]] if ids[0] == ["_id"] else [["category"]]
    answers = ["correct_answer_num"] if "correct_answer_num" in free else _ANSWERS
    if "answer_index" in free and (["question_id"] in ids or not free & set(answers)):
        answers = [*answers, "answer_index"]
    options = ways("options", _LISTS) + ([] if "options" in mapped else _families(free))
    layout = Layout(
        id=ids,
        index=index,
        subject=ways("subject", subjects),
        passage=ways("passage", _PASSAGES),
        question=ways("question", _QUESTIONS),
        options=options,
        labels=ways("labels", [["choices.label"], ["options.label"]]),
        answer=ways("answer", [[name] for name in answers]),
        answers_from=0 if "answer" in free and (["choices"] in options or "regional_feature" in free) else None,
        keeps_blanks=bare
        or bool(names.keys() & {"choices", "sample_id", "regional_feature", "answer_index", "sub_domain"})
        or (not ids and list("abcd") in options),
    )
    if not (layout.question and layout.options and layout.answer):
        raise ValueError(f"lacks {_NEEDS}")
    return layout


def _mapped(given: Columns) -> dict[str, list[str]]:
    roles = given.model_dump(exclude_none=True)
    return {role: [column(name) for name in names if name] for role, names in roles.items()}


def _is_numbered(names: Collection[str]) -> bool:
    """Whether the columns have numbers for names, as those of a file with no header do."""
    numbers = [name for name in names if name not in INDEXES]
    return len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]


def _has_roles(names: Collection[str], mapped: dict[str, list[str]]) -> bool:
    found = {
        "question": any(way[0] in names for way in _QUESTIONS),
        "options": any(way[0] in names for way in _LISTS) or any(map(_OPTION.fullmatch, names)),
        "answer": any(name in names for name in (*_ANSWERS, "correct_answer_num", "answer_index")),
    }
    # ARC keeps its options inside its question.
    found["options"] |= "answerkey" in names
    for role in found.keys() & mapped.keys():
        found[role] = any(name in names or name.partition(".")[0] in names for name in mapped[role])
    return all(found.values())


def _bare_columns(records: list[Record], names: Collection[str]) -> dict[str, list[str]]:
    """MMLU's files have no header: a question, four options and a letter, after a row number if pandas added one."""
    numbers = [name for name in names if name not in INDEXES]
    firsts = [as_text(record.get("0")) for record in records]
    if len(numbers) == 7 and all(map(str.isdigit, firsts)):
        return {"index": ["0"], "question": ["1"], "options": numbers[2:6], "answer": ["6"]}
    if len(numbers) == 6 and not all(re.fullmatch(r"[\w./-]*\d", first, re.ASCII) for first in firsts):
        return {"question": ["0"], "options": numbers[1:5], "answer": ["5"]}
    raise ValueError(
        "has no header, and its columns are not MMLU's: a question, four options and a letter. Name them by their "
        'places from 0, as in columns = { id = "0", question = "1", options = ["2", "3", "4"], answer = "5" }'
    )


def _families(names: Collection[str]) -> Ways:
    """The runs of columns such as option_0, option_1, ... or a, b, ..., each in its order."""
    runs: dict[tuple[str, bool], dict[int, str]] = {}
    for found in filter(None, map(_OPTION.fullmatch, sorted(names))):
        prefix, mark = found.groups()
        if prefix or not mark.isdigit():
            place = int(mark) if mark.isdigit() else ascii_lowercase.index(mark)
            runs.setdefault((prefix, mark.isdigit()), {})[place] = found[0]
    families = []
    for (prefix, by_number), run in runs.items():
        if prefix in ("", "answer", "answer_") and len(run.keys() & {0, 1, 2}) < 2:
            continue  # a column called n or answer_1 is no option by itself
        family, places = [run[place] for place in sorted(run)], sorted(run)
        if len(run) < 2 or places[0] > by_number or places[-1] - places[0] >= len(run):
            raise ValueError(
                f"has a gap among its option columns ({', '.join(family)}). "
                'Name the options in order with columns = { options = ["...", "..."] }'
            )
        families.append(family)
    return families
