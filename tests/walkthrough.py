"""Follows docs/walkthrough.md as a reader would."""

import re
import shlex
from pathlib import Path

PAGE = (Path(__file__).parent.parent / "docs" / "walkthrough.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
COLUMNS = "110"
LEFT_OUT = "…"


def commands(folder):
    """Yields each command with the lines that the page prints for it, and edits the study in between."""
    study = ""
    for kind, text in BLOCKS:
        if kind == "toml":
            study += text + "\n"
            (folder / "polish.toml").write_text(study, encoding="utf-8")
        elif kind == "console":
            command, *lines = text.splitlines()
            yield shlex.split(command.removeprefix("$ ")), lines
        elif kind == "latex":
            (folder / "paper.tex").write_text(text, encoding="utf-8")


def missing_lines(printed, output):
    """The lines of the page that the output does not have in that order. Durations and blank lines do not count."""

    def lines(text):
        return [re.sub(r" in [\d.]+s.*", "", line).rstrip() for line in text if line.strip() not in ("", LEFT_OUT)]

    found, missing = lines(output.splitlines()), []
    for line in lines(printed):
        if line in found:
            found = found[found.index(line) + 1 :]
        else:
            missing.append(line)
    return missing
