"""Writes a run's report into its folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.loaded import LoadedRun
from ctxgate.analysis.report import latex, render
from ctxgate.analysis.report.compose import answer_pages, compose
from ctxgate.analysis.report.document import Document, Plot, Table
from ctxgate.analysis.report.figures import style
from ctxgate.analysis.report.spreadsheet import comma_separated
from ctxgate.records.activity import doing, each
from ctxgate.records.errors import printable
from ctxgate.records.folder import RunFolder
from ctxgate.records.writing import write_if_changed

# The contents of files, by name.
Files = dict[str, bytes]
# In figures/ and in tables/, it lists the files that the report wrote there.
WRITTEN = ".written"


@dataclass(frozen=True)
class Report:
    folder: Path
    findings: Findings
    document: Document

    def terminal(self, width: int) -> str:
        return f"{render.terminal(self.document, width)}\nReport: {printable(str(self.folder / 'report.html'))}\n"


@doing("writing the report")
def write_report(folder: Path) -> Report:
    run = LoadedRun(folder)
    document = compose(run)
    as_json = {"headline": document.headline, **run.findings.model_dump(by_alias=True)}
    write_if_changed(folder / "report.json", json.dumps(as_json, indent=1, allow_nan=False).encode() + b"\n")
    figures: Files = {}
    for plot in each(document.plots, "figures"):
        figures |= figure_files(plot)
    tables = {f"{name}.csv": comma_separated(records).encode() for name, records in document.data.items() if records}
    for table in document.tables:
        tables |= table_files(table) if table.name else {}
    _replace(folder / "figures", figures)
    _replace(folder / "tables", tables)
    svgs = {plot.name: figures[f"{plot.name}.svg"] for plot in document.plots}
    texts = {
        "report.md": render.markdown(document),
        "report.html": render.html(document, svgs),
        "methods.tex": latex.section(document.methods),
    }
    write_files(folder, {name: text.encode() for name, text in texts.items()})
    RunFolder(folder).save_pages(answer_pages(run))
    return Report(folder, run.findings, document)


def figure_files(plot: Plot) -> Files:
    return {f"{plot.name}.{form}": content for form, content in style.render(plot).items()}


def table_files(table: Table) -> Files:
    return {
        f"{table.name}.tex": latex.table(table).encode(),
        f"{table.name}.csv": comma_separated(table.records).encode(),
    }


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        write_if_changed(folder / name, content)


def _replace(folder: Path, files: Files) -> None:
    """What an earlier report wrote, and this one does not, would show old results. The user's own files stay."""
    listed = folder / WRITTEN
    previous_names = listed.read_text(encoding="utf-8", errors="replace").splitlines() if listed.is_file() else []
    outdated = set(previous_names) - files.keys()
    write_files(folder, {**files, WRITTEN: "".join(f"{name}\n" for name in files).encode()})
    for path in folder.iterdir():
        if path.name in outdated:
            path.unlink()
