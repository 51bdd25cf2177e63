"""The fixtures through which a gate sees the run. A gate's receipt covers what those that it takes can show."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import pytest

from ctxgate.harness.pytest_plugin.session import current_run

if TYPE_CHECKING:
    from ctxgate.harness.designs.contract import Design, Probes, Sample
    from ctxgate.harness.run.plan import Plan
    from ctxgate.harness.run.run import Run
    from ctxgate.harness.run.subject import Subject
    from ctxgate.harness.runners.contract import Result


@pytest.fixture(scope="session")
def run(pytestconfig: pytest.Config) -> "Run":
    """The study, its folder and its models."""
    return current_run(pytestconfig)


@pytest.fixture(scope="session")
def plan(pytestconfig: pytest.Config) -> "Plan":
    """Every prompt of the study, with its manifest."""
    return current_run(pytestconfig).plan()


@pytest.fixture(scope="session")
def design(pytestconfig: pytest.Config) -> "Design":
    """The study's text and samples, apart from any model."""
    return current_run(pytestconfig).plan().design


@pytest.fixture
def task_class(pytestconfig: pytest.Config, task: str) -> Any:
    """The class of the task that the gate is parametrized with."""
    study: Any = current_run(pytestconfig).study
    return study.tasks[task].task


@pytest.fixture(scope="session")
def _subjects(pytestconfig: pytest.Config) -> Callable[[str], "Subject"]:
    from ctxgate.harness.run.subject import Subject

    return cache(lambda model: Subject(current_run(pytestconfig), model))


@pytest.fixture
def subject(_subjects: Callable[[str], "Subject"], model: str) -> "Subject":
    """The model that the gate is parametrized with, ready to be asked."""
    return _subjects(model)


@pytest.fixture
def probes(pytestconfig: pytest.Config, model: str, language: str) -> "Probes":
    """The samples that are there for the gates, for one model and language."""
    return current_run(pytestconfig).plan().probes(model, language)


@pytest.fixture
def longest(probes: "Probes") -> "Sample":
    """A sample that is as long as any which the model will get in this language."""
    return probes.longest


@pytest.fixture(scope="session")
def ask(_subjects: Callable[[str], "Subject"]) -> Callable[..., list["Result"]]:
    """`ask(model, prompts)` runs prompts of the plan, or strings, on a model, with every cache bypassed."""

    def ask(model: str, prompts: Sequence["Sample | str"], *, cold: bool = True) -> list["Result"]:
        return _subjects(model).ask(prompts, cold=cold)

    return ask
