"""The error that users see, and what makes a message safe to show."""

import difflib
import unicodedata
from pathlib import Path


class CtxgateError(Exception):
    """A fault that the user can act on. It is shown without a traceback, so it never quotes restricted text."""


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _is_spacing(c) else ascii(c)[1:-1] for c in text)


def _is_spacing(character: str) -> bool:
    """No-break spaces and joiners are a part of ordinary French, Persian or Hindi."""
    return character in "\n\u200b\u200c\u200d" or unicodedata.category(character) == "Zs"


def nearest(word: str, choices: list[str]) -> str:
    """The end of an error message: the likely intended choice, or else all of them."""
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"the choices here are {', '.join(choices)}"


def unwritable(path: Path, error: OSError) -> CtxgateError:
    return CtxgateError(f"{path}: cannot write ({error.strerror}). Stored rows are safe; fix this and run again.")
