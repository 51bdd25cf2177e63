"""Folders and exports of format 1 open whole, give their numbers, and go on where their prompts are unchanged."""

import json
import shutil
from pathlib import Path

import pytest
import tiny

from ctxgate import fixtures
from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.analysis.report.write import write_report
from ctxgate.records.errors import CtxgateError

HERE = Path(__file__).parent / "format_1"
# A context study's intervals and tests now allow for more than the items; the plain ones are as they were.
FULLER = {"interval", "p", "p_holm", "supported", "zero_width"}


def folder_of(name):
    return HERE / name if (HERE / name).exists() else fixtures.FOLDER / "recorded" / name


def assert_within(old, new, skipped=()):
    """Every key of the old report is in the new one, with the same value."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for key in old.keys() - set(skipped):
            assert_within(old[key], new[key], skipped)
    elif isinstance(old, list):
        for before, now in zip(old, new, strict=True):
            assert_within(before, now, skipped)
    else:
        assert new == pytest.approx(old)


def report_of(folder):
    write_report(folder)
    return json.loads((folder / "report.json").read_text())


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json*")}


def test_the_recorded_context_run_gives_its_numbers(tmp_path):
    old = json.loads((HERE / "demo.report.json").read_text())
    new = report_of(shutil.copytree(folder_of("demo"), tmp_path / "run"))
    assert old.keys() <= new.keys() and old["provenance"].keys() <= new["provenance"].keys()
    for key in ("complete", "prompts", "ceilings", "curves", "outcomes", "wrong_answers", "gates", "analysis"):
        assert_within(old[key], new[key])
    for key in ("verdict", "effective_context", "ratios"):
        assert_within(old[key], new[key], FULLER)
    assert_within(old["hypotheses"][:2], new["hypotheses"][:2], FULLER)


def test_the_recorded_pairs_run_gives_its_numbers(tmp_path):
    old = json.loads((HERE / "demo-pairs.report.json").read_text())
    new = report_of(shutil.copytree(folder_of("demo-pairs"), tmp_path / "run"))
    assert_within(old, new, {"format", "headline", "provenance"})


@pytest.mark.parametrize("name", ["needles", "pairs"])
def test_an_old_export_and_a_new_export_of_an_old_folder_open_whole(tmp_path, name):
    export_run(HERE / name, tmp_path / "new")
    export_run(HERE / f"{name}-export", tmp_path / "again")
    runs = [load_run(path) for path in (HERE / name, HERE / f"{name}-export", tmp_path / "new", tmp_path / "again")]
    findings = [run.findings.model_dump(exclude={"wrong_answers"}) for run in runs]
    assert findings[0]["complete"] and all(found == findings[0] for found in findings)
    assert all(run.samples.outcome.tolist() == runs[0].samples.outcome.tolist() for run in runs)


def test_a_missing_answer_is_named(tmp_path):
    folder = shutil.copytree(HERE / "needles", tmp_path / "run")
    (folder / "prompts" / "answers.json").write_text("{}")
    with pytest.raises(CtxgateError, match=r"answers\.json was edited, damaged or removed"):
        load_run(folder)


@pytest.fixture
def released(project):
    """Puts a folder of format 1 and its study in the project, with its last three rows still to run."""

    def place(name):
        tiny.model_folder(project.path / "bytes", size=0)
        shutil.copy(HERE / f"{name}.toml", project.study)
        rows = shutil.copytree(HERE / name, project.run_dir) / "rows" / "copycat.jsonl"
        lines = rows.read_text().splitlines(keepends=True)
        rows.write_text("".join(lines[:-3]))
        write_report(project.run_dir)
        return [json.loads(line) for line in lines]

    return place


@pytest.mark.parametrize("name", ["needles", "pairs"])
def test_an_unfinished_run_goes_on(project, released, monkeypatch, name):
    old, before = released(name), files_of(project.run_dir)
    assert f"It keeps {len(old) - 3} stored answers" in project.gates().stdout.str()
    monkeypatch.setenv("COPYCAT_LOG", str(project.path / "log"))
    assert project.grid().ret == 0 and project.plan()["format"] == 2
    asked = {line.split()[-1] for line in (project.path / "log").read_text().splitlines()}
    assert asked and not asked & {row["id"] for row in old[:-3]}
    rows = {row["id"]: row for row in project.rows()}
    assert_within(old, [rows[row["id"]] for row in old], {"run"})
    assert files_of(project.run_dir / "earlier" / "1") == before


def test_rows_of_other_prompts_stay_with_their_report(project, released):
    old, before = released("needles"), files_of(project.run_dir)
    project.add('[languages.en.wording]\ninstruction = "Read this."')
    assert f"{len(old) - 3} stored answers are to prompts that it no longer asks" in project.run()
    assert files_of(project.run_dir / "earlier" / "1") == before
    assert load_run(project.run_dir / "earlier" / "1").findings.prompts.stored == len(old) - 3


def test_other_weights_do_not_take_over_an_old_run(project, released):
    released("needles")
    before = files_of(project.run_dir)
    (project.path / "bytes" / "model.safetensors").write_bytes(b"other weights")
    assert "another model gave as copycat" in project.command("run", "mine")[1]
    assert files_of(project.run_dir) == before


def test_a_torn_receipt_and_lost_answers_do_not_stop_an_old_run(project, released):
    old = released("needles")
    next(project.run_dir.glob("gates/*.json")).write_text('{"gate":')
    (project.run_dir / "prompts" / "answers.json").unlink()
    assert f"It keeps {len(old) - 3} stored answers" in project.run()


def test_the_rows_of_an_old_run_outlive_its_torn_plan(project, released):
    released("needles")
    (project.run_dir / "plan.json").write_text('{"format": 1, "na')
    before = files_of(project.run_dir)
    assert "They stay, with their report, in" in project.run()
    assert files_of(project.run_dir / "earlier" / "1") == before
