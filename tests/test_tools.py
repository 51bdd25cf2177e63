"""`init`, `show` and `tokens`."""

import json

import numpy as np
import pytest
import tiny
from tokenizers import Tokenizer

from conftest import CONTEXT, printed
from ctxgate.analysis.token_cost import rate
from ctxgate.harness.command.init import init_study
from ctxgate.harness.command.show import show
from ctxgate.harness.command.tokens import compare_tokenizers
from ctxgate.harness.study.load import load_study
from ctxgate.records.errors import CtxgateError


def test_after_init_pytest_runs_the_packaged_gates_and_the_users_own(project):
    def pytest_in(*arguments):
        return project.pytester.runpytest_inprocess(*arguments, "-pcopycat", "-pno:cacheprovider")

    (project.path / "conftest.py").write_text("raise SystemExit('for other tests')")
    init_study("new", "demo")
    (project.path / "new.toml").write_text(CONTEXT)
    own = "import os\ndef test_mine(ask, model):\n    assert ask(model, ['a b a b']) and os.path.exists('mended')"
    (project.path / "gates" / "test_mine.py").write_text(own)
    pytest_in("gates").assert_outcomes(passed=15, failed=2)
    assert "gates/test_mine.py::test_mine[wide]" in printed(pytest_in("evals", "-m", "full"))
    (project.path / "mended").touch()
    assert [pytest_in("gates").ret, pytest_in("evals", "-m", "full").ret] == [0, 0]
    assert json.loads((project.path / "runs" / "new" / "report.json").read_text())["complete"]
    assert "--study second.toml" in init_study("second", "demo")[1]


def test_init_leaves_a_folder_that_is_in_use(project):
    (project.path / "evals").mkdir()
    (project.path / "evals" / "pytest.ini").write_text("mine")
    assert "evals is in use" in init_study("new", "demo")[1]
    assert (project.path / "evals" / "pytest.ini").read_text() == "mine" and not (project.path / "gates").exists()


def test_model_may_leave_out_those_that_hypotheses_name(project):
    study = load_study("demo", ["small", "other=wide"]).settings
    assert list(study.models) == ["small", "other"] and study.models["small"].max_merges and not study.hypotheses
    assert load_study("demo", ["full=wide", "small"]).settings.hypotheses == load_study("demo").settings.hypotheses
    project.add('[[hypotheses]]\nlanguage = "en"\nratio = ["wide", "narrow"]')
    assert "1 of the study's hypotheses name a model" in printed(project.gates("--model=wide"))
    assert project.command("--version")[1].startswith("ctxgate 0.")


def test_show_prints_the_prompt_that_was_asked_or_says_why_not(finished):
    row = next(row for row in finished.rows() if row["id"].endswith("/0.5") and row["outcome"] == "correct")
    status, output = finished.command("show", finished.run_dir, row["id"])
    assert status == 0 and f"project is {row['prediction']}.⟧" in output and f"output: {row['output']!r}" in output
    assert "before the message: '<s>" in output and "--- narrow: correct" in output
    with pytest.raises(CtxgateError, match="did you mean"):
        list(show(finished.run_dir, row["id"] + "5", None))
    finished.add('[languages.en.wording]\ncode_question = "Which code has the {name} project?"')
    with pytest.raises(CtxgateError, match="have changed since"):
        list(show(finished.run_dir, row["id"], None))
    finished.edit('"sample:science-en.jsonl"', '{ path = "sample:science-en.jsonl", restricted = true }')
    assert row["prediction"] not in "".join(show(finished.run_dir, row["id"], None))


@pytest.mark.figures
def test_tokens_counts_as_the_tokenizer_does_and_finds_a_planted_cost(project):
    lines = [" ".join(document["text"].split()) for document in tiny.documents("en")]
    (project.path / "once.txt").write_text("\n".join(lines))
    (project.path / "twice.txt").write_text("\n".join(f"{line} {line}" for line in lines))
    corpora, given = ["en=once.txt", "xx=twice.txt"], ["wide", "small=narrow/tokenizer.json"]
    compare_tokenizers(given, corpora, project.path / "out", parallel=True, characters=10**6)
    wide, small, twice, _ = json.loads((project.path / "out" / "tokens.json").read_text())
    tokenizer = Tokenizer.from_file(str(project.path / "wide" / "tokenizer.json"))
    assert wide["tokens"] == sum(len(tokenizer.encode(line, add_special_tokens=False)) for line in lines)
    assert twice["against_first_language"]["value"] == pytest.approx(2, abs=0.02)
    assert small["tokenizer"] == "small" and small["against_first_tokenizer"]["interval"][0] > 1
    assert {path.suffix for path in (project.path / "out").iterdir()} == {".json", ".svg", ".pdf", ".tex", ".csv"}
    (project.path / "twice.txt").write_text("\n".join(lines[1:]))
    with pytest.raises(CtxgateError, match="en has 16, xx has 15"):
        compare_tokenizers(given, corpora, project.path / "out", parallel=True, characters=10**6)
    with pytest.raises(CtxgateError, match=r"once\.txt cannot be read as a tokenizer"):
        compare_tokenizers(["once.txt"], corpora, project.path / "out", parallel=False, characters=10**6)


def test_the_interval_of_a_rate_covers_the_truth():
    draws, covered = np.random.default_rng(0), 0
    for _ in range(200):
        tokens = draws.integers(50, 500, 15)
        low, high = rate((tokens * draws.normal(4, 0.5, 15)).round(), tokens).interval
        covered += low <= 4 <= high
    assert covered >= 182
