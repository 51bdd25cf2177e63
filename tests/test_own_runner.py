"""The manual's runner of one's own, beside the engine and through gates, grid and report."""

import re

import pytest
import tiny

from conftest import REPOSITORY, printed
from ctxgate.harness.run.run import Run
from ctxgate.harness.study.load import load_study

MANUAL = (REPOSITORY / "docs" / "own-runner.md").read_text(encoding="utf-8")
CODE, TABLE = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("python", "toml"))
COPIER = """
from copycat import next_token
from ctxgate.harness.runners.own import OwnRunner
class Plain(OwnRunner):
    def load(self):
        return "nothing"
    def generate(self, ids, max_new_tokens):
        for _ in range(max_new_tokens):
            ids.append(next_token(ids, 2))
        return ids[-max_new_tokens:]
"""


@pytest.fixture
def runner(project):
    tiny.model_folder(project.path / "models" / "mine", size=1500)
    project.add(TABLE)
    path = project.path / "my_runner.py"
    path.write_text(COPIER)
    return path


@pytest.mark.parametrize("pairs", [False, True])
def test_the_manuals_runner_answers_as_the_engine_does(project, runner, pairs):
    runner.write_text(CODE)
    if pairs:
        project.as_pairs().add(TABLE)
    else:
        project.edit("chunk = 32", 'dtype = "float32"')
    for folder in ("wide", "models/mine"):
        tiny.real_model(project.path / folder)
    run = Run(load_study(str(project.study)))
    requests = list(run.plan().requests("mine"))[:6]
    ours, engines = (
        [found for _, found in sorted(run.ask(m, requests, cold=True), key=lambda p: p[0].id)] for m in ("mine", "wide")
    )
    run.close()
    assert [(found.text, found.stop) for found in ours] == [(found.text, found.stop) for found in engines]
    assert all(
        a.logprobs == pytest.approx(b.logprobs, abs=1e-4) if pairs else a.text
        for a, b in zip(ours, engines, strict=True)
    )


@pytest.mark.parametrize(("other_score", "is_complete"), [("-inf", True), ("nan", False)])
def test_a_score_that_is_not_finite_leaves_the_run_readable(project, runner, monkeypatch, other_score, is_complete):
    score = "-1.0 if len(ids) % 2 or self._setup.codec.decode(tokens) == ' A' else float(os.getenv('SCORE', -2))"
    runner.write_text(f"import os\n{COPIER}\n    def score(self, ids, tokens):\n        return {score}\n")
    project.as_pairs().add(TABLE)
    project.edit('[models.wide]\npath = "wide"\n', "")
    assert project.gates().ret == 0
    monkeypatch.setenv("SCORE", other_score)
    assert (project.grid().ret == 0) == is_complete
    assert project.report()["complete"] == is_complete and {row["prediction"] for row in project.rows()} == {"A"}


def test_it_runs_beside_other_models_and_the_report_says_what_was_not_checked(project, runner):
    project.run()
    rows = {
        model: [(r["id"], r["output"]) for r in project.rows() if r["model"] == model and "control" not in r["id"]]
        for model in ("mine", "wide")
    }
    assert rows["mine"] == rows["wide"] and "“mine” can use" in project.report()["headline"]
    assert "token_counts[mine,en]" in [entry["gate"] for entry in project.report()["not_applicable"]]
    (project.path / "models" / "mine" / "model.safetensors").write_bytes(b"other weights")
    assert "another model gave as mine" in printed(project.gates())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("next_token(ids, 2)", "__import__('random').randrange(50, 200)", "the same ids and bytes from two cold runs"),
        ("next_token(ids, 2)", "1 // 0", "ZeroDivisionError (my_runner.py, line 9)"),
        ('"nothing"', "{}['key']", "Plain.load failed: KeyError: 'key' (my_runner.py, line 6)"),
        ("def generate", "def other", "models.mine.runner: Plain lacks generate"),
        ("(OwnRunner)", "", "has no class Plain that extends OwnRunner"),
    ],
)
def test_a_faulty_runner_does_not_pass_the_gates(project, runner, old, new, message):
    runner.write_text(COPIER.replace(old, new))
    result = project.gates()
    assert result.ret and message in printed(result)
