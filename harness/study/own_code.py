"""Loads a class of the user's own, which the study file names: a task or a runner."""

import importlib
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ctxgate.records.digests import files_digest, short_digest
from ctxgate.records.errors import CtxgateError


def load_class(use: object, base: type, folder: Path, where: str) -> tuple[Any, str]:
    """The subclass of `base` that `use` names, as FILE.py:Class or module:Class, and a digest of its file."""
    place, _, name = str(use).rpartition(":")
    if not place or not name.isidentifier():
        raise CtxgateError(f'{where}: must look like "my_file.py:MyClass" or "my_module:MyClass".')
    if place.endswith(".py") and not (folder / place).is_file():
        raise CtxgateError(f"{where}: {place}: no such file. Paths are relative to the study file.")
    try:
        module = _import_file(folder / place) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:  # the user's code may raise anything
        raise CtxgateError(f"{where}: {place} cannot be imported: {describe_fault(error)}") from None
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise CtxgateError(f"{where}: {place} has no class {name} that extends {base.__name__}.")
    if inspect.isabstract(found):
        raise CtxgateError(f"{where}: {name} lacks {' and '.join(sorted(vars(found)['__abstractmethods__']))}.")
    return found, files_digest([Path(inspect.getfile(found))])[:16]


def describe_fault(error: Exception, *, restricted: bool = False) -> str:
    """An error in the user's code, with the line that raised it. Its message may quote the text."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename and "<" not in frame.filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}{'' if restricted else f': {error}'}{place}"


def _import_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    # Named by its content, so that an edited file is never served from an earlier import.
    name = f"ctxgate_own_{short_digest([str(path.resolve()), source.hex()])}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            exec(compile(source, str(path), "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
