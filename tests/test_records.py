"""An edited record is noticed, one that can be rebuilt is, and nothing restricted gets out."""

import json
import re

import pytest

from conftest import printed
from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.records.errors import CtxgateError


def replacing(pattern, new):
    def edit(text):
        assert re.search(pattern, text)
        return re.sub(pattern, new, text, count=1)

    return edit


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("plan.json", replacing(r'"chars": \d+', '"chars": 99999')),
        ("plan.json", replacing('"confirms": 1.8', '"confirms": 1.4')),
        ("plan.json", lambda text: text[: len(text) // 2]),
        ("plan.json", lambda text: ""),
        ("prompts/answers.json", replacing(r'"gold": "\d+"', '"gold": "111222"')),
        ("prompts/answers.json", lambda text: "{}"),
    ],
)
def test_an_edited_record_gives_no_report_until_it_is_rebuilt(finished, name, edit):
    finished.edit("items = 2", "items = 3")  # so that the plan holds what the study alone would not give
    finished.run()
    before, path = finished.results(), finished.run_dir / name
    path.write_text(edit(original := path.read_text()))
    with pytest.raises(CtxgateError, match=f"{name} was edited, damaged or removed"):
        load_run(finished.run_dir)
    result = finished.grid()
    assert result.ret == 0 and "; 0 to run." in result.stdout.str()
    assert path.read_text() == original and finished.results() == before


def test_rows_outlive_the_loss_of_every_other_record(finished):
    rows = finished.rows()
    for path in finished.run_dir.rglob("*.json"):
        path.unlink()
    assert "; 0 to run." in finished.run() and finished.rows() == rows


@pytest.mark.parametrize("edit", [lambda text: text[:40], replacing("4 of 4", "5 of 5")])
def test_a_torn_or_edited_receipt_is_earned_again(project, edit):
    assert project.gates().ret == 0
    path = next(path for path in project.run_dir.glob("gates/*.json") if "4 of 4 correct" in path.read_text())
    path.write_text(edit(path.read_text()))
    assert "The lock is shut. These gates have not passed: tiny_context" in printed(project.grid())
    project.gates().assert_outcomes(passed=1)
    assert project.grid().ret == 0


def test_windows_line_ends_are_no_edit(finished):
    before = load_run(finished.run_dir).findings
    for path in finished.run_dir.rglob("*.json*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_run(finished.run_dir).findings == before


def test_a_restricted_benchmarks_gold_letters_stay_private(project):
    project.as_pairs().add("restricted = true")
    project.run()
    export_run(project.run_dir, project.path / "bundle")
    for folder in (project.run_dir, project.path / "bundle"):
        assert not any("gold" in cell for cell in json.loads((folder / "plan.json").read_text())["cells"])
    exported = load_run(project.path / "bundle")
    assert exported.samples[["gold", "prediction", "logprobs"]].isna().all(axis=None)
    assert exported.findings == load_run(project.run_dir).findings


def test_text_that_becomes_restricted_leaves_every_report_even_if_the_gates_fail(project, monkeypatch):
    monkeypatch.setenv("COPYCAT_REACH", "280")
    project.run()
    project.edit("max_new_tokens = 20", "max_new_tokens = 21")
    project.run()
    folders = [project.run_dir, project.run_dir / "earlier" / "1"]
    assert all('"gold"' in (folder / "report.json").read_text() for folder in folders)
    project.edit('"sample:science-en.jsonl"', '{ path = "gone.jsonl", restricted = true }')
    assert project.gates().ret
    assert not list(project.run_dir.rglob("report.*"))
    for folder in folders:
        wrong = load_run(folder).findings.wrong_answers
        assert wrong and not any(hasattr(answer, "output") for answer in wrong)


def test_an_export_whose_plan_is_torn_is_still_not_resumed(finished):
    export_run(finished.run_dir, finished.path / "bundle")
    (finished.path / "bundle" / "plan.json").write_text("{")
    assert "is an export" in printed(finished.gates("--run-dir=bundle"))
