"""The sentences that prompts are built from: the built-in ones, a task's own, and those of the study."""

import re
import tomllib
import unicodedata
from functools import cache
from pathlib import Path
from string import Formatter

from ctxgate.records.errors import nearest
from ctxgate.tasks.built_in import TASKS
from ctxgate.tasks.context import ContextTask
from ctxgate.tasks.contract import Placeholders, Task, Wording

_BUILT_IN = Path(__file__).with_name("sentences")
_LABELS = ["question_label", "answer_label"]
# Not sentences: what stands between two of them, and a regular expression for where one ends.
_SCRIPT_RULES = {"space": " ", "sentence_end": ""}


def built_in_languages() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def wording_for(task: type[Task], language: str, own: dict[str, str]) -> Wording:
    """Raises ValueError, naming the key, where a sentence is missing or has the wrong placeholders."""
    given = {key: text for key, text in own.items() if text or key == "space"}
    sentences = {**_built_in(language), **task.wording.get(language, {}), **given}
    where = f"languages.{language}.wording"
    needed = _needed(task)
    if missing := [key for key in needed if not sentences.get(key, "").strip()]:
        raise ValueError(f"{where} lacks {', '.join(missing)} (built in are {', '.join(built_in_languages())})")
    wording = {key: sentences.get(key, default) for key, default in _SCRIPT_RULES.items()}
    for key, allowed in needed.items():
        wording[key] = unicodedata.normalize("NFC", sentences[key]).strip()
        if allowed is not None:
            _check_placeholders(f"{where}.{key}", wording[key], allowed)
    try:
        re.compile(wording["sentence_end"])
    except re.error as error:
        raise ValueError(f"{where}.sentence_end: is not a regular expression: {error}") from None
    return wording


def sentences_of(wording: Wording) -> dict[str, str]:
    return {key: text for key, text in wording.items() if key not in _SCRIPT_RULES}


def require_known_keys(language: str, own: dict[str, str], tasks: list[type[Task]]) -> None:
    known = [*_SCRIPT_RULES, *dict.fromkeys(key for task in (*TASKS.values(), *tasks) for key in _needed(task))]
    for key in own:
        if key not in known:
            raise ValueError(f"languages.{language}.wording: unknown key '{key}'; {nearest(key, known)}")


def _needed(task: type[Task]) -> dict[str, Placeholders | None]:
    """Each key, with its placeholders. Text that is used as it stands has None."""
    example = next(iter(task.wording.values()), {})
    keys = task.wording_keys or {key: Placeholders(frozenset(_names_in(text))) for key, text in example.items()}
    plain = ["instruction", *_LABELS] if issubclass(task, ContextTask) else _LABELS
    return {**dict.fromkeys(plain), **keys}


def _check_placeholders(where: str, text: str, allowed: Placeholders) -> None:
    try:
        found = _names_in(text)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    if missing := sorted(allowed.required - found):
        raise ValueError(f"{where}: must contain {{{missing[0]}}}")
    if unknown := sorted(found - allowed.required - allowed.optional):
        choices = ", ".join(sorted(allowed.required | allowed.optional))
        raise ValueError(f"{where}: {{{unknown[0]}}} is not one of {choices or 'its placeholders; it has none'}")


def _names_in(text: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}


@cache
def _built_in(language: str) -> dict[str, str]:
    if language not in built_in_languages():
        return {}
    return tomllib.loads((_BUILT_IN / f"{language}.toml").read_text(encoding="utf-8"))
