"""Grading, statistics and the report on what real runs of the two demo studies generated."""

import shutil

import pytest

from ctxgate import fixtures
from ctxgate.analysis.plugin import report_on


@pytest.mark.parametrize("study", ["demo", "demo-pairs", "format-2/demo", "format-2/demo-pairs"])
def test_report(study, tmp_path, pytestconfig, snapshot):
    from ctxgate.analysis.report.write import write_report  # here, so that collecting the grid stays quick

    folder = shutil.copytree(fixtures.FOLDER / "recorded" / study, tmp_path / study)
    findings = write_report(folder).findings
    assert findings.complete and not findings.synthetic
    assert findings.gates and all(gate.passed for gate in findings.gates)
    assert (folder / "report.md").read_text(encoding="utf-8") == snapshot
    report_on(pytestconfig, folder)
