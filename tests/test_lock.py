"""Nothing but a full, current pass lets generation start."""

import shutil
import sys

import pytest
import tiny

from conftest import REPOSITORY

OWN_GATE = """
import pytest

@pytest.mark.parametrize("word", ["one", "two"])
def test_echo(ask, model, word):
    [result] = ask(model, [f"{word} {word} {word}"])
    assert result.consumed > LEAST
"""


def assert_shut(project, line="The lock is shut*", *more):
    result = project.grid(*more)
    result.stdout.fnmatch_lines([line])
    assert result.ret and not project.rows()


def test_no_gates(project):
    assert_shut(project, "The lock is shut*the tests in test_bos_parity.py*")


@pytest.mark.parametrize(
    "option", ["-knot determinism", "--co", "--setup-only", "--setup-plan", "--ignore-glob=/*bos*"]
)
def test_a_partial_run_of_the_gates(project, option):
    assert project.gates(option).ret == 0
    assert_shut(project)


@pytest.mark.parametrize("mark", ["skip", "xfail", "xfail(run=False)"])
def test_a_marked_gate_also_cancels_its_earlier_pass(project, mark):
    assert project.gates().ret == 0
    project.pytester.syspathinsert()
    name = f"mark{len(mark)}"
    marking = f"if 'cache' in item.name: item.add_marker(pytest.mark.{mark})"
    hook = f"import pytest\ndef pytest_itemcollected(item):\n    {marking}"
    project.pytester.makepyfile(**{name: hook})
    assert project.gates(f"-p{name}").ret == 0
    assert_shut(project, "The lock is shut*: cache_parity?wide,en?, cache_parity?narrow,en?.")


def test_python_without_assertions(project):
    result = project.pytester.run(sys.executable, "-O", "-m", "pytest", *project.arguments("gates"))
    result.stdout.fnmatch_lines(["*python -O removes assertions*"])
    assert_shut(project)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda p: p.edit("max_new_tokens = 20", "max_new_tokens = 21"), "max_new_tokens: 20 -> 21"),
        (lambda p: p.edit("chunk = 32", 'chunk = 32\ndtype = "float32"'), "dtype: bfloat16 -> float32"),
        (lambda p: p.edit("chunk = 32", "chunk = 64"), "chunk: 32 -> 64"),
        (lambda p: p.edit("science-en", "science-pl"), "text in en: *"),
        (lambda p: (p.path / "wide" / "model.safetensors").write_bytes(b"new weight"), "weights of wide: *"),
        (lambda p: tiny.model_folder(p.path / "wide", size=1500, template=" " + tiny.TEMPLATE), "*template of wide: *"),
    ],
)
def test_a_change_after_the_gates(project, change, named):
    assert project.gates().ret == 0
    change(project)
    assert_shut(project, f"  {named}")


def test_the_grid_does_not_run_without_its_marker(project):
    arguments = [argument for argument in project.arguments("evals", "-ktest_group") if argument != "-mfull"]
    assert project.pytester.runpytest_inprocess(*arguments).ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_gate_of_the_users_own_is_required(project):
    (project.path / "my_gates.py").write_text(OWN_GATE + "LEAST = 1")
    project.add('extra = ["my_gates.py"]')
    assert project.gates("-knot two").ret == 0
    assert_shut(project, "The lock is shut*my_gates.py::test_echo?*two*")
    project.gates().assert_outcomes(passed=2)
    assert project.grid().ret == 0
    assert sum(gate["gate"].startswith("my_gates.py") for gate in project.report()["gates"]) == 4


def test_a_failing_gate_of_the_users_own(project):
    (project.path / "failing_gates.py").write_text(OWN_GATE + "LEAST = 1000")
    project.add('extra = ["failing_gates.py"]')
    project.gates().assert_outcomes(passed=15, failed=4)
    assert_shut(project)


def test_a_failed_subtest_is_no_pass(project):
    code = "def test_parts(subtests):\n    with subtests.test():\n        assert False"
    (project.path / "subtest_gates.py").write_text(code)
    project.add('extra = ["subtest_gates.py"]')
    assert project.gates().ret
    assert_shut(project)


def test_one_test_of_a_file_does_not_stand_for_the_file(project):
    assert project.gates("-knot tiny_context").ret == 0
    arguments = project.arguments("gates")
    (project.run_dir / "gates" / "collected.json").unlink()
    one = f"{arguments[0]}/test_tiny_context.py::test_tiny_context[wide-en]"
    project.pytester.runpytest_inprocess(one, *arguments[1:]).assert_outcomes(passed=1)
    assert_shut(project)


def test_a_misspelt_need_does_not_turn_a_gate_off(project):
    (project.path / "need_gates.py").write_text(
        'import pytest\n@pytest.mark.needs("context")\ndef test_x(): assert False'
    )
    project.add('extra = ["need_gates.py"]')
    result = project.gates()
    assert result.ret and "did you mean 'contexts'" in result.stdout.str() + result.stderr.str()


@pytest.fixture
def installed(project):
    """A copy of the package whose code can be edited, and the `ctxgate` command on that copy."""
    package = project.path / "site" / "ctxgate"
    for part in ("analysis", "evals", "fixtures", "gates", "harness", "records", "tasks", "training"):
        shutil.copytree(REPOSITORY / part, package / part, ignore=shutil.ignore_patterns("recorded", "__pycache__"))
    return package, lambda *arguments: project.command(
        *arguments, PYTHONPATH=f"{package.parent}:{REPOSITORY / 'tests'}"
    )


def test_a_new_file_in_the_gates_folder_is_a_gate(project, installed):
    package, command = installed
    assert command("gates", "mine")[0] == 0
    (package / "gates" / "test_added.py").write_text("def test_something_else():\n    assert False")
    status, output = command("run", "mine")
    assert status == 1 and "test_something_else" in output and not project.rows()


@pytest.mark.parametrize(
    ("path", "old", "new", "fails"),
    [
        ("tasks/values.py", "LEAST_DIGITS = 5", "LEAST_DIGITS = 1", "golden_grading"),
        ("fixtures/golden.toml", '"482914", ', '"482913", ', "golden_grading"),
        ("gates/test_determinism.py", "first == second", "first != second", "determinism"),
    ],
)
def test_a_receipt_does_not_outlive_the_code_that_earned_it(project, installed, path, old, new, fails):
    package, command = installed
    assert command("gates", "mine")[0] == 0
    (package / path).write_text((package / path).read_text().replace(old, new))
    status, output = command("run", "mine")
    assert status == 1 and f"::test_{fails}" in output and not project.rows()
