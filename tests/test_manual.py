"""The manual's commands, study files, output and links are true."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tiny
import typer
import walkthrough

from conftest import REPOSITORY, printed
from ctxgate import fixtures
from ctxgate.analysis.report.write import write_report
from ctxgate.harness.cli import app
from ctxgate.harness.study.load import load_study

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]
}


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", PAGES[REPOSITORY / "docs" / page], re.DOTALL | re.MULTILINE)


def test_the_worked_study_runs_as_it_is_printed(project):
    """With tiny stand-ins in folders that are named as the hub's models are, so the numbers differ."""
    tiny.model_folder(project.path / "HuggingFaceTB" / "SmolLM2-135M-Instruct", size=1500)
    tiny.model_folder(project.path / "openai-community" / "gpt2", size=1200, template=None)
    for (program, *arguments), lines in walkthrough.commands(project.path):
        if program == "pytest":
            result = project.pytester.runpytest_inprocess(*arguments, "-pcopycat", "-pno:cacheprovider")
            status, output = result.ret, printed(result)
        else:
            status, output = project.command(*arguments, COLUMNS=walkthrough.COLUMNS)
        assert status == 0, output
        if arguments[0] in ("init", "gates"):
            assert not walkthrough.missing_lines(lines, output)
    named = re.findall(r"runs/polish/[\w/.-]+\w", walkthrough.PAGE)
    assert len(named) > 4 and all((project.path / path).is_file() for path in named)


def test_the_worked_studys_report_is_the_one_of_its_recorded_run(tmp_path):
    [lines] = [lines for command, lines in walkthrough.commands(tmp_path) if command[1] == "run"]
    report = write_report(shutil.copytree(fixtures.FOLDER / "recorded" / "format-2" / "polish", tmp_path / "run"))
    shown = lines[next(index for index, line in enumerate(lines) if line.startswith("Effective context")) :]
    missing = walkthrough.missing_lines(shown, report.terminal(int(walkthrough.COLUMNS)))
    assert len(shown) > 8 and missing == ["Report: runs/polish/report.html"]


@pytest.mark.real
def test_the_worked_study_prints_what_the_manual_does(tmp_path):
    """CTXGATE_BIN names the folder of another installation's commands, such as one from a wheel."""
    programs = Path(os.environ.get("CTXGATE_BIN") or Path(sys.executable).parent)
    for (program, *arguments), lines in walkthrough.commands(tmp_path):
        environment = {**os.environ, "COLUMNS": walkthrough.COLUMNS}
        done = subprocess.run(
            [programs / program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, walkthrough.missing_lines(lines, done.stdout)) == (0, []), done.stdout + done.stderr
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, check=True)


def test_the_example_of_a_gate_is_required_and_can_fail(project):
    [code], [table] = blocks("own-gate.md", "python"), blocks("own-gate.md", "toml")
    project.edit("[gates]\n", table)
    (project.path / "my_gates.py").write_text(code)
    project.edit("window = 400", "window = 600")
    project.gates().assert_outcomes(passed=19)
    project.edit("window = 600", "window = 330")
    assert project.gates().ret and "test_enough_text_fits[narrow-en-needle]" in printed(project.grid())


def test_the_examples_of_hypotheses_load(tmp_path):
    study, claims, *_ = blocks("study-file.md", "toml")
    (tmp_path / "study.toml").write_text(f'{study}[languages.pl]\ncorpora = ["wiki/"]\n{claims}')
    assert len(load_study(str(tmp_path / "study.toml")).settings.hypotheses) == 3


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_links_commands_and_toml_are_sound(path):
    text, commands = PAGES[path], typer.main.get_command(app).commands
    for target, heading in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text):
        linked = (path.parent / target).resolve() if target else path
        assert linked.exists(), target
        titles = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
        assert not heading or heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    code = "\n".join(re.findall(r"```sh\n.*?```|`ctxgate [^`]*`", text, re.DOTALL))
    for name, rest in re.findall(r"(?:^|`)ctxgate ([a-z]+)([^`#\n]*)", code, re.MULTILINE):
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= {option for p in commands[name].params for option in p.opts}
    for block in re.findall(r"^```toml\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert tomllib.loads(block)


def test_the_readme_leads_to_every_page():
    assert {path.name for path in PAGES if path.parent.name == "docs"} <= set(
        re.findall(r"docs/([\w-]+\.md)", PAGES[REPOSITORY / "README.md"])
    )
