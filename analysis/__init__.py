"""Grading, statistics and reports. Needs no model library."""

from pathlib import Path
from typing import TYPE_CHECKING

from ctxgate.analysis.effective import EffectiveContext, effective_context
from ctxgate.analysis.grading import grade
from ctxgate.tasks.contract import Grade

if TYPE_CHECKING:
    from ctxgate.analysis.loaded import LoadedRun

__all__ = ["EffectiveContext", "Grade", "effective_context", "grade", "load_run"]


def load_run(folder: str | Path) -> "LoadedRun":
    """Open a run folder or an export, of any format. `.samples` is a DataFrame, and `.findings` its statistics."""
    from ctxgate.analysis.loaded import LoadedRun  # pandas takes a while to import

    return LoadedRun(Path(folder))
