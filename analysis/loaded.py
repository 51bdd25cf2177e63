"""A run, opened for analysis."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ctxgate.analysis.context.analyse import analyse_context
from ctxgate.analysis.findings import Findings, shared_findings
from ctxgate.analysis.pairs.analyse import analyse_pairs
from ctxgate.analysis.samples import sample_table
from ctxgate.records.folder import RunFolder

_ANALYSES: dict[str, Callable[[Any, pd.DataFrame, Findings], Findings]] = {
    "context": analyse_context,
    "pairs": analyse_pairs,
}


class LoadedRun:
    def __init__(self, folder: Path) -> None:
        self.data = RunFolder(folder).load()
        self.manifest = self.data.manifest

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One line for each model and sample."""
        return sample_table(self.data)

    @cached_property
    def findings(self) -> Findings:
        """What report.json holds, as typed records."""
        shared = shared_findings(self.data, self.samples)
        return _ANALYSES[self.manifest.kind](self.manifest, self.samples, shared)
