"""Takes the body, or the method sections, out of a LaTeX paper."""

import re

_COMMENT = re.compile(r"^[ \t]*%.*\n?|(?<!\\)%.*", re.MULTILINE)
_SECTION = re.compile(r"\\section\*?\s*(?:\[[^\]\n]*\])?\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_END = re.compile(r"\\end\{document\}|\\appendix\b|\\bibliography\{|\\begin\{thebibliography\}|\\printbibliography")
_TITLE = re.compile(r"\\title\s*(?:\[[^\]\n]*\])?\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_METHODS = re.compile(r"method|metod|approach|experimental (?:set|design|proc|detail)|implementation", re.IGNORECASE)


def without_comments(source: str) -> str:
    return _COMMENT.sub("", source)


def is_whole_paper(source: str) -> bool:
    return "\\begin{document}" in source or len(_SECTION.findall(source)) > 1


def title(source: str) -> str:
    found = _TITLE.search(without_comments(source))
    return re.sub(r"\\[A-Za-z]+|[{}\\]", " ", found[1]) if found else ""


def body(source: str) -> str:
    """The source between the preamble and the back matter, without comments."""
    text = without_comments(source).split("\\begin{document}", 1)[-1]
    return _END.split(text, maxsplit=1)[0].strip()


def method_sections(source: str) -> str:
    """The sections whose headings speak of methods, with their subsections; empty if there are none."""
    text = body(source)
    headings = list(_SECTION.finditer(text))
    ends = [heading.start() for heading in headings[1:]] + [len(text)]
    chosen = (text[h.start() : end].strip() for h, end in zip(headings, ends, strict=False) if _METHODS.search(h[1]))
    return "\n\n".join(chosen)
