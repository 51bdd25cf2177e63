"""Imports run one way, and only the loader of a study branches on its kind, its tasks or its backend."""

import ast

import pytest

from conftest import REPOSITORY

# Each may import only itself and those before it.
LAYERS = [
    "records",
    "tasks",
    "analysis",
    "harness.study",
    "harness.inputs",
    "harness.models",
    "harness.runners",
    "harness.designs",
    "harness.run",
    "harness.pytest_plugin",
    "harness.command",
    "harness.cli",
    "harness",
    "fixtures",
    "training",
    "gates",
    "evals",
]
NAMES = {"context", "pairs", "needle", "cloze", "choice", "torch", "mlx", "server"}
# A study file is read here, and so is a plan of format 1.
LOADERS = ("harness.study.", "records.format_1")
PRIVATE_NAMES_ALLOWED = ("transformers_private", "mlx_private", "xdist_private", "torch_linear")

MODULES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for package in {layer.partition(".")[0] for layer in LAYERS}
    for path in sorted((REPOSITORY / package).rglob("*.py"))
}


def layer_of(module):
    return next(index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def upward_imports(module, tree):
    own = (name.removeprefix("ctxgate.") for name in imports_of(tree) if name.startswith("ctxgate."))
    return [name for name in own if layer_of(name) > layer_of(module)]


def compared_names(tree):
    branches = (node for node in ast.walk(tree) if isinstance(node, ast.Compare | ast.MatchValue))
    sides = (side for node in branches for side in ast.iter_child_nodes(node))
    values = (value for side in sides for value in getattr(side, "elts", [side]))
    return {value.value for value in values if isinstance(value, ast.Constant)} & NAMES


def test_imports_run_one_way():
    assert {module: found for module, tree in MODULES.items() if (found := upward_imports(module, tree))} == {}


def test_nothing_but_the_loader_branches_on_a_name():
    others = {module: tree for module, tree in MODULES.items() if not module.startswith(LOADERS)}
    assert {module: found for module, tree in others.items() if (found := compared_names(tree))} == {}


def test_private_names_of_libraries_stay_in_their_files():
    def is_foreign(node):
        ours = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
        return node.attr.startswith("_") and not node.attr.startswith("__") and not ours

    users = {
        module
        for module, tree in MODULES.items()
        if any(isinstance(node, ast.Attribute) and is_foreign(node) for node in ast.walk(tree))
    }
    assert all(module.endswith(PRIVATE_NAMES_ALLOWED) for module in users), users


@pytest.mark.parametrize("code", ["study.kind == 'pairs'", "backend in ('mlx', 'other')"])
def test_the_checks_can_fail(code):
    assert compared_names(ast.parse(code))
    assert upward_imports("records.rows", ast.parse("def f():\n    from ctxgate.harness import cli"))
