"""What the terminal shows of a report. It is kept, so that a run with nothing new does not write its report again."""

from importlib import resources
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ctxgate.records.digests import digest, files_digest
from ctxgate.records.folder import RunFolder
from ctxgate.records.sealed import read_if_intact, write_sealed

_PACKAGES = ("ctxgate.records", "ctxgate.tasks", "ctxgate.analysis")


class Summary(BaseModel):
    state: str  # a digest of the folder and of the code that made the report
    title: str
    text: str
    has_results: bool


def summarise(folder: Path, width: int) -> Summary:
    """Writes the report, unless neither the folder's records, nor the report's files, nor the code have changed."""
    path = RunFolder(folder).summary
    kept = read_if_intact(path, TypeAdapter(Summary)) if path.is_file() else None
    if kept and kept.state == _state(folder, width):
        return kept
    from ctxgate.analysis.report.write import write_report  # pandas and matplotlib take a while to import

    report = write_report(folder)
    summary = Summary(
        state=_state(folder, width),
        title=report.document.title,
        text=report.terminal(width),
        has_results=report.findings.has_results,
    )
    write_sealed(path, summary.model_dump_json())
    return summary


def _state(folder: Path, width: int) -> str:
    roots = [Path(str(resources.files(package))) for package in _PACKAGES]
    code = [path for root in roots for path in sorted(root.rglob("*")) if path.suffix in (".py", ".jinja")]
    return digest([files_digest([*code, *RunFolder(folder).records_and_report()]), width, str(folder)])
