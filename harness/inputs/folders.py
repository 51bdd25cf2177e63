"""Lists the files of a folder that a study names."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from ctxgate.records.errors import CtxgateError

MAX_FILES = 200_000
MAX_FOLDER_BYTES = 2**31
# What people, `datasets` and the hub put beside the data.
_ABOUT_THE_DATA = re.compile(
    r"(?:readme|licen[cs](?:es?|ja))(?:[_.-].*\.(?:txt|md)|\.\w+)?|(?:dataset_(?:infos?|dict)|state)\.json",
    re.IGNORECASE,
)


def list_files(path: Path, pattern: str | None) -> list[Path]:
    """A file itself, or a folder's files at any depth. `pattern` is matched with their paths inside the folder."""
    if not path.exists():
        raise CtxgateError(f"{path}: no such file or folder. Paths are relative to the study file.")
    if not path.is_dir():
        return [path]
    files = []
    for file in path.rglob("*"):
        inside = file.relative_to(path)
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in inside.parts)
        wanted = fnmatchcase(inside.as_posix(), pattern or "*") and not _ABOUT_THE_DATA.fullmatch(file.name)
        if wanted and not hidden and file.is_file():
            files.append(file)
    if pattern and not files:
        raise CtxgateError(f'{path}: holds no file that matches files = "{pattern}".')
    return sorted(files)


def refuse_too_many(path: Path, files: list[Path]) -> None:
    if len(files) > MAX_FILES or sum(file.stat().st_size for file in files) > MAX_FOLDER_BYTES:
        limit = f"{MAX_FILES:,} files or {MAX_FOLDER_BYTES / 2**30:g} GiB"
        raise CtxgateError(f'{path}: over the limit of {limit} a folder. Choose a part of it with files = "...".')


def unread_note(path: Path, files: list[Path], read: list[Path]) -> list[str]:
    """A line for the plan about the files that were passed over, if any were."""
    names = [file.relative_to(path).as_posix() for file in sorted(set(files) - set(read))]
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"files not read: {', '.join(names[:5])}{more}"] if names else []
