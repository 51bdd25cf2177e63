r"""Joins the files of a LaTeX paper by following \input, \include, \subfile and \import."""

import posixpath
import re
from collections.abc import Callable

from ctxgate.harness.inputs.latex import without_comments

# Gives a file's text by its normalised path, or None.
Opener = Callable[[str], str | None]

_FILE_HEADER = re.compile(r"^={3,}[ \t]*\nFILE: (.+)\n={3,}[ \t]*$\n?", re.MULTILINE)
_INCLUSION = re.compile(
    r"\\(?:input|include|subfile)\s*\{(?P<braced>[^{}\n]{1,300})\}"
    r"|\\input[ \t]+(?P<bare>[^\s{}\\]{1,300})"
    r"|\\(?:sub)?(?:import|inputfrom|includefrom)\*?\s*\{(?P<folder>[^{}\n]{0,300})\}\s*\{(?P<name>[^{}\n]{1,300})\}"
)
_END_OF_INPUT = re.compile(r"^[ \t]*\\endinput\b", re.MULTILINE)
_MAIN = re.compile(r"\\begin\{document\}|\\document(?:class|style)\b")
_DEEPEST = 30
_MAINS_TRIED = 10


def paper_of_bundle(source: str) -> str:
    """The paper in a text that holds all its files, each under a "FILE: name" header. Any other text is the paper."""
    before, *parts = _FILE_HEADER.split(source)
    if not parts or "\\begin{document}" in before:
        return source
    files = {posixpath.normpath(name.strip()): text for name, text in zip(parts[::2], parts[1::2], strict=True)}
    sources = [name for name in files if name.lower().endswith((".tex", ".ltx", ".latex")) or "." not in name]
    mains = [name for name in sources if is_main(files[name])] or [name for name in files if is_main(files[name])]
    if not mains:
        return "\n".join(files[name] for name in sources)
    # A supplement, a cover letter or a figure may be a document too. The paper is the longest.
    mains.sort(key=lambda name: (not _INCLUSION.search(files[name]), -len(files[name])))
    return max((follow_inputs(name, files.get)[0] for name in mains[:_MAINS_TRIED]), key=len)


def is_main(source: str) -> bool:
    return bool(_MAIN.search(without_comments(source)))


def follow_inputs(main: str, opener: Opener) -> tuple[str, set[str]]:
    """The text of `main` with each included file in place, once, and the paths of those files."""
    seen = {main}

    def expand(path: str, source: str, depth: int) -> str:
        def included(found: re.Match[str]) -> str:
            name = found["braced"] or found["bare"] or posixpath.join(found["folder"], found["name"])
            for candidate in _candidates(name.strip(' "'), main, path):
                if candidate in seen:
                    return ""
                if depth < _DEEPEST and (text := opener(candidate)) is not None:
                    seen.add(candidate)
                    return expand(candidate, _included_part(without_comments(text)), depth + 1)
            return found[0]

        return _INCLUSION.sub(included, source)

    return expand(main, without_comments(opener(main) or ""), 0), seen - {main}


def _candidates(name: str, main: str, including: str) -> list[str]:
    """Only TeX files are followed: plots and bibliographies are not a paper's text."""
    names = [name] if name.lower().endswith(".tex") else [f"{name}.tex", *[name] * (not posixpath.splitext(name)[1])]
    folders = (posixpath.dirname(main), posixpath.dirname(including), "")
    return [posixpath.normpath(posixpath.join(folder, name)) for folder in folders for name in names]


def _included_part(text: str) -> str:
    """A subfile or a standalone figure has a preamble of its own, and its end does not end the paper."""
    if "\\documentclass" in text and "\\end{document}" in text:
        text = text.split("\\begin{document}", 1)[-1].partition("\\end{document}")[0]
    return _END_OF_INPUT.split(text, maxsplit=1)[0].strip("\n")
