"""A run loses at most the prompt in flight, and never mixes rows."""

import errno
import random
import signal
import time
from pathlib import Path

import pytest

from conftest import printed
from ctxgate.harness.models.codec import Codec
from ctxgate.records.errors import CtxgateError
from ctxgate.records.folder import RunFolder


def stored(project):
    return sum(path.read_bytes().count(b"\n") for path in project.run_dir.glob("rows/*.jsonl"))


def wait_for_rows(project, process, count):
    while stored(project) < count and process.poll() is None:
        time.sleep(0.002)


@pytest.mark.figures
def test_twenty_kills_leave_the_rows_and_report_of_an_uninterrupted_run(project, monkeypatch):
    project.edit("items = 2", "items = 8")
    monkeypatch.setenv("COPYCAT_REACH", "280")  # so that there are further rounds to be killed in
    assert project.gates("--run-dir=whole").ret == 0 and project.grid("--run-dir=whole").ret == 0
    log, draws = project.path / "log", random.Random(7)
    for kill in range(20):
        with project.start("run", project.study, COPYCAT_DELAY="0.01", COPYCAT_LOG=str(log)) as process:
            # The first few die while planning or in the gates, most in the grid, and the last around the report.
            wait_for_rows(project, process, 0 if kill < 3 else stored(project) + draws.randint(1, 8))
            time.sleep(draws.uniform(0, 2 if kill < 3 else 0.02))
            if kill == 19:
                wait_for_rows(
                    project,
                    process,
                    len(b"".join(p.read_bytes() for p in Path("whole").glob("rows/*.jsonl")).splitlines()),
                )
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert project.command("run", project.study)[0] == 0
    assert project.results() == project.results(project.path / "whole")


def test_ctrl_c_keeps_the_rows_and_a_second_run_is_refused(project):
    assert project.gates().ret == 0
    with project.start("run", project.study, COPYCAT_DELAY="0.3") as process:
        wait_for_rows(project, process, 2)
        assert "is in use by another run" in printed(project.grid())
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode and "Traceback" not in output and "Every finished prompt is stored" in output
    project.grid().stdout.fnmatch_lines(["[1-9]* prompts are stored*"])
    assert project.report()["complete"]


@pytest.mark.parametrize(("cut", "rerun"), [(1, 0), (25, 1)])
def test_a_torn_last_row(finished, cut, rerun):
    before, rows = finished.results(), finished.run_dir / "rows" / "wide.jsonl"
    rows.write_bytes(rows.read_bytes()[:-cut])
    finished.grid().stdout.fnmatch_lines([f"*; {rerun} to run."])
    assert finished.results() == before


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda lines: lines[2][:30], "line 3 is damaged"),
        (lambda lines: lines[2].replace('"run":"', '"run":"x'), "line 3 was edited"),
        (lambda lines: lines[2].replace('"output":"', '"output":"x'), "line 3 was edited"),
    ],
)
def test_damage_in_the_middle_is_reported(finished, damage, said):
    rows = finished.run_dir / "rows" / "wide.jsonl"
    lines = rows.read_text().splitlines()
    rows.write_text(damaged := "\n".join([*lines[:2], damage(lines), *lines[3:]]) + "\n")
    assert f"wide.jsonl: {said}" in printed(finished.grid())
    assert rows.read_text() == damaged
    with pytest.raises(CtxgateError, match=said):
        RunFolder(finished.run_dir).load()


def test_a_full_disk_stops_the_run_and_loses_nothing(project):
    assert project.gates().ret == 0
    real_open = Path.open

    def filling(path, mode="r", *arguments, **options):
        if mode == "ab" and stored(project) >= 5:
            with real_open(path, mode) as file:
                file.write(b'{"model":"nar')
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", filling)
        result = project.grid()
    result.stdout.fnmatch_lines(["*cannot write (No space left on device)*"])
    assert result.parseoutcomes()["failed"] == 1
    kept = stored(project)
    assert kept >= 5
    project.grid().stdout.fnmatch_lines([f"{kept} of * prompts are stored*"])
    assert project.report()["complete"]


def test_a_prompt_that_runs_out_of_memory_is_missing_and_tried_again(project, monkeypatch):
    project.edit("window = 400", "window = 500")
    assert project.gates().ret == 0
    monkeypatch.setenv("COPYCAT_FAULT", "out of memory")
    assert project.grid().ret
    report = project.report()
    grid = [entry for entry in report["outcomes"] if entry["task"] == "needle"]
    assert not report["complete"] and all(e["missing"] and e["correct"] and not e["wrong"] for e in grid)
    monkeypatch.delenv("COPYCAT_FAULT")
    assert project.grid().ret == 0


def test_a_subset_is_an_incomplete_run(project):
    assert project.gates().ret == 0
    assert project.grid("-knarrow").ret == 1
    assert {row["model"] for row in project.rows()} == {"narrow"}


def test_a_folder_of_a_later_format_is_refused(finished):
    plan = finished.run_dir / "plan.json"
    plan.write_text(plan.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(CtxgateError, match="has format 3"):
        RunFolder(finished.run_dir).load()


def test_a_resumed_run_takes_its_token_counts_from_the_plan_until_a_text_changes(finished, monkeypatch):
    encoded, encode_all = [], Codec.encode_all
    monkeypatch.setattr(Codec, "encode_all", lambda codec, texts: encoded.extend(texts) or encode_all(codec, texts))
    before = finished.plan()
    assert finished.grid().ret == 0 and not encoded and finished.plan() == before
    finished.add('[languages.en.wording]\ncode_question = "Which access code has the {name} project?"')
    finished.run()
    assert encoded and all("Which access code" in text.message for text in encoded)
    assert {row["tokens"] for row in finished.rows()} <= {
        n for c in finished.plan()["cells"] for n in c["tokens"].values()
    }
