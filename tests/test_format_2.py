"""A run directory that release 0.2.0 left unfinished resumes."""

import shutil
from pathlib import Path

import tiny

HERE = Path(__file__).parent / "format_2"


def test_a_killed_run_keeps_its_rows_dtype_and_item_counts(project, monkeypatch):
    tiny.model_folder(project.path / "bytes", size=0)
    shutil.copy(HERE / "halfway.toml", project.study)
    shutil.copytree(HERE / "halfway", project.run_dir)
    stored_rows = project.rows()
    monkeypatch.setenv("COPYCAT_CHIP", "without bfloat16")
    assert project.gates().ret == 0
    monkeypatch.setenv("COPYCAT_LOG", str(project.path / "log"))
    assert project.grid().ret == 0 and project.report()["complete"] and not (project.run_dir / "earlier").exists()
    rows, fingerprint = project.rows(), project.plan()["fingerprint"]
    assert 20 < len(stored_rows) < len(rows) and all(row in rows for row in stored_rows)
    assert (fingerprint["dtype"], fingerprint["needle.items"]) == ("bfloat16", 8)
    generated_ids = {line.split()[-1] for line in (project.path / "log").read_text().splitlines()}
    assert generated_ids and not generated_ids & {row["id"] for row in stored_rows}
