"""The dependency ranges exclude releases that compute wrongly, and the lock file satisfies them."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conftest import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [
    Requirement(line)
    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in lines
]


@pytest.mark.parametrize(("name", "version"), [("torch", "2.12.1"), ("torch", "2.13.0"), ("tokenizers", "1.0.0")])
def test_a_faulty_release_cannot_be_installed(name, version):
    specifiers = [requirement.specifier for requirement in REQUIREMENTS if requirement.name == name]
    assert specifiers and not any(version in specifier for specifier in specifiers)


def test_the_lock_file_pins_every_dependency_inside_its_range():
    lines = (REPOSITORY / "requirements.lock").read_text().splitlines()
    pins = dict(line.partition(" ")[0].split("==") for line in lines if not line.startswith("#"))
    for requirement in REQUIREMENTS:
        assert requirement.name == "ctxgate" or pins[canonicalize_name(requirement.name)] in requirement.specifier
