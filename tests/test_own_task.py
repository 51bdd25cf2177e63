"""The manual's task of one's own, through gates, grid and report."""

import re

import pytest
from test_rounds import context_of, needle_in

from conftest import REPOSITORY, printed
from ctxgate.analysis import load_run

MANUAL = (REPOSITORY / "docs" / "own-task.md").read_text(encoding="utf-8")
CODE, TABLE = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("python", "toml"))


@pytest.fixture
def task(project, server):
    """`wide` finds every date. `narrow` misses the last one in contexts of over 400 characters."""

    def read(model, prompt, budget):
        if "committee" not in prompt:
            return needle_in(prompt)
        dates = re.findall(r"met on (\S+)\.", context_of(prompt))
        return " and ".join(dates[:-1] if model == "narrow" and len(context_of(prompt)) > 400 else dates) or "Never."

    server.reader = read
    path = project.path / "my_task.py"
    path.write_text(CODE)
    project.edit("window = 400", "window = 600")
    project.add(TABLE)
    return path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_it_runs_through_gates_grid_and_report(project, task):
    assert len(CODE.splitlines()) < 80
    project.add('[[hypotheses]]\ntask = "dates"\nlanguage = "en"\nratio = ["wide", "narrow"]\nadjudicate = true')
    project.run(copycat=False)
    report = project.report()
    assert {"gate": "golden_grading[dates]", "passed": True, "seen": "4 of 4 cases"} in report["gates"]
    found = {e["model"]: e for e in report["effective_context"] if (e["task"], e["threshold"]) == ("dates", 0.7)}
    assert found["wide"]["status"] == "window-limited" and found["narrow"]["chars"] == pytest.approx(400, rel=0.03)
    assert report["verdict"]["label"] == "confirms" and all(len(e["gold"]) == 3 for e in report["wrong_answers"])
    task.unlink()
    assert project.command("export", project.run_dir, "bundle")[0] == 0
    assert load_run(project.run_dir).findings.verdict == load_run("bundle").findings.verdict
    assert load_run("bundle").findings.verdict.ratio == report["verdict"]["ratio"]


def test_a_changed_score_grades_the_stored_answers_again(project, server, task):
    project.run(copycat=False)
    asked = len(server.seen)
    edit(task, "found == sorted(target.gold)", "len(found) > 1 and set(found) <= set(target.gold)")
    project.gates(copycat=False).assert_outcomes(passed=1)
    assert project.grid(copycat=False).ret == 0
    assert not project.report()["wrong_answers"] and len(server.seen) == asked


def test_it_loads_from_a_module_and_runs_on_workers(project, task):
    project.edit("my_task.py:Dates", "my_task:Dates")
    status, output = project.command("run", "mine", "-n2", PYTHONPATH=f"{project.path}:{REPOSITORY / 'tests'}")
    assert status == 0 and "“narrow” can use about 395" in " ".join(output.split()), output


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("import re\n", "import re re\n", "dates.use: my_task.py cannot be imported: SyntaxError"),
        ("class Dates", "class Days", "has no class Dates"),
        ("def score", "def mark", "Dates lacks score"),
        ("meetings: int", "sessions: int", "dates: unknown key 'meetings'"),
        ('"en": {', '"de": {', "languages.en.wording lacks meeting,"),
        ("self.settings.meetings", "self.settings.nothing", "The task dates failed while building a prompt in en"),
        ("golden = [", "unused = [", "the task's class has no `golden` list"),
        ("found == sorted(target.gold)", "set(found) <= set(target.gold)", "Expected: wrong for 'On 2031-04-09.'"),
    ],
)
def test_a_mistake_in_it_gets_a_plain_message(project, task, old, new, said):
    edit(task, old, new)
    result = project.gates(copycat=False)
    assert result.ret and said in printed(result) and "Traceback" not in printed(result)


def test_a_score_that_crashes_loses_no_answer(project, task):
    edit(task, "        if not found:", '        assert answer.text != "Never."\n        if not found:')
    assert project.gates(copycat=False).ret == 0
    assert re.search(r"Dates.score failed .*\(my_task.py, line \d+\)", printed(project.grid(copycat=False)))
    assert any(row["output"] == "Never." for row in project.rows())
    task.write_text(CODE)
    project.run(copycat=False)
