"""The command, as a user types it."""

import json
import subprocess
import sys

import pytest
import tiny

from conftest import REPOSITORY
from ctxgate.harness.study.load import load_study
from ctxgate.records.rows import Row

MARKER = "Zqxmarker"
MODEL_LIBRARIES = {"torch", "transformers", "mlx", "mlx_lm", "datasets"}


def imported(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_run_in_a_folder_with_a_broken_pytest_set_up_then_export_and_report(project):
    (project.path / "conftest.py").write_text("raise SystemExit('broken')")
    (project.path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    status, output = project.command("run", "mine", PYTEST_ADDOPTS="-k nothing")
    assert status == 0 and "15 passed" in output and "warning" not in output, output
    assert project.command("export", project.run_dir, "bundle")[0] == 0
    assert not imported("-m", "ctxgate.harness.cli", "report", "bundle") & MODEL_LIBRARIES
    exported = json.loads((project.path / "bundle" / "report.json").read_text())
    assert exported["effective_context"] == project.report()["effective_context"]
    assert "is an export" in project.command("run", "mine", "--run-dir", "bundle")[1]


def test_a_failed_gate_ends_the_run(project):
    status, output = project.command("run", "mine", COPYCAT_FAULT="forgetful")
    assert status == 1 and "Likely cause" in output and not project.rows()


def test_help_plan_and_collection_import_no_model_library(project):
    assert not imported("-m", "ctxgate.harness.cli", "--help") & MODEL_LIBRARIES
    # transformers renders the chat templates, which needs none of its models.
    assert imported("-m", "ctxgate.harness.cli", "plan", project.study) & MODEL_LIBRARIES == {"transformers"}
    suites = [REPOSITORY / "gates", REPOSITORY / "evals"]
    assert (
        not imported("-m", "pytest", "--co", "-s", "-pno:syrupy", *suites, f"--study={project.study}") & MODEL_LIBRARIES
    )


def test_plan_needs_no_weights(project):
    (project.path / "wide" / "model.safetensors").unlink()
    found = project.read_plan_json("--prompts", "prompts.jsonl")
    prompts = [json.loads(line) for line in (project.path / "prompts.jsonl").read_text().splitlines()]
    assert not project.run_dir.exists()
    assert (
        found["perfect_models"][0]["ratio"] == found["ceilings"]["wide"]["en"] / found["ceilings"]["narrow"]["en"] > 1.2
    )
    assert (
        sum(len(p["token_ids"]) for p in prompts if p["model"] == "narrow")
        == found["models"]["narrow"]["prompt_tokens"]
    )
    assert "not a file of prompts" in project.command("plan", "mine", "--prompts", "mine.toml")[1]


def test_init_writes_a_study_and_never_overwrites_one(project):
    assert project.command("init", "new")[0] == 0
    assert load_study("new").settings == load_study("demo").settings
    assert project.command("init", "mine") == (1, "Error: mine.toml already exists. Choose another name.\n")


@pytest.mark.parametrize(
    "arguments", [["run", "absent.toml"], ["report", "wide"], ["run", "mine", "--run-dir", "mine.toml"]]
)
def test_bad_input_gets_one_line_and_no_traceback(project, arguments):
    status, output = project.command(*arguments)
    assert status == 1 and output.startswith("Error: ") and output.count("\n") == 1


@pytest.mark.parametrize("fault", ["", "sampling"])
def test_restricted_text_stays_in_the_private_rows_and_prompts(project, monkeypatch, fault):
    marked = [
        {"title": MARKER, "text": d["text"].replace(" the ", f" {MARKER} ").replace(" cm", f" {MARKER} 5")}
        for d in tiny.documents("en")
    ]
    (project.path / "secret.jsonl").write_text("\n".join(map(json.dumps, marked)))
    leaky = (
        "import warnings\n"
        "def test_leak(longest, model, language):\n"
        "    print(text := longest.text().message)\n"
        "    warnings.warn(text)\n"
        "    assert not text"
    )
    (project.path / "leaky_gates.py").write_text(leaky)
    project.edit('"sample:science-en.jsonl"', '{ path = "secret.jsonl", restricted = true }')
    project.edit("items = 0", "items = 6")
    project.edit("max_new_tokens = 20", "max_new_tokens = 40")
    if fault:
        project.add('extra = ["leaky_gates.py"]')
        monkeypatch.setenv("COPYCAT_FAULT", fault)
    loud = ["-vv", "-rA", "--showlocals", "-ojunit_logging=all"]
    results = [project.gates(*loud, "--junitxml=gates.xml"), project.grid(*loud, "--junitxml=grid.xml")]
    assert [bool(result.ret) for result in results] == [bool(fault)] * 2
    if not fault:
        assert any(MARKER in row["output"] for row in project.rows())
        wrong = [Row(**row) for row in project.rows() if row["model"] == "wide"]
        for row in wrong:
            row.output = f"{MARKER} 123456" if row.id.startswith("cloze/en/1/") else row.output
        (project.run_dir / "rows" / "wide.jsonl").write_bytes(b"".join(row.line() for row in wrong))
        results.append(project.grid(*loud))
        assert project.command("export", project.run_dir, "bundle")[0] == 0
        assert project.report()["wrong_answers"]
    holders = {
        p.relative_to(project.path).parts[:3]
        for p in project.path.rglob("*")
        if p.is_file() and MARKER.encode() in p.read_bytes()
    }
    assert holders <= {("secret.jsonl",), ("runs", "mine", "rows"), ("runs", "mine", "prompts")}
    assert not any(MARKER in result.stdout.str() + result.stderr.str() for result in results)
