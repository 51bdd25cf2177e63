"""`ctxgate init`: a study file, and two folders in which pytest finds the gates and the grid."""

from pathlib import Path

from ctxgate.harness.study.load import SUITE_SETTING, find_study, is_suite_folder
from ctxgate.records.errors import CtxgateError
from ctxgate.records.writing import write_whole

# An ini file in each folder, and none beside the study, leaves the user's other tests as they are.
_INI = """{comment}
[pytest]
addopts = --import-mode=importlib -p ctxgate.analysis.plugin -p ctxgate.harness.pytest_plugin
{setting} = {suite}
ctxgate_study = ../{study}
"""
_COMMENTS = {
    "gates": """# `pytest gates` runs ctxgate's gates, and yours: every test_*.py in this folder.
# Nothing is generated until all have passed. For example, in test_mine.py:
#
#     def test_knows_the_capital(ask, model):
#         [result] = ask(model, ["What is the capital of France?"])
#         assert "Paris" in result.text
""",
    "evals": "# `pytest evals -m full` generates the grid and writes the report, once `pytest gates` has passed.\n",
}


def init_study(name: str, source: str) -> list[str]:
    """Overwrites nothing. Returns what to tell the user."""
    path = Path(name if name.endswith(".toml") else f"{name}.toml")
    if path.exists():
        raise CtxgateError(f"{path} already exists. Choose another name.")
    write_whole(path, find_study(source).read_bytes())
    told = [f"Wrote {path}. See its plan with `ctxgate plan {path}`, and run it with `ctxgate run {path}`."]
    folders = {suite: path.parent / suite for suite in _COMMENTS}
    commands = f"`pytest {folders['gates']}` and `pytest {folders['evals']} -m full`"
    if all(map(is_suite_folder, folders.values())):
        return [*told, f"{commands} run it too, with --study {path}."]
    if taken := [folder for folder in folders.values() if not (is_suite_folder(folder) or _is_free(folder))]:
        return [*told, f"{taken[0]} is in use, so it was not set up for pytest."]
    for suite, folder in folders.items():
        if not is_suite_folder(folder):
            text = _INI.format(comment=_COMMENTS[suite], setting=SUITE_SETTING, suite=suite, study=path.name)
            write_whole(folder / "pytest.ini", text)
    return [*told, f"{commands} do the same. Gates of your own go into the folder {folders['gates']}."]


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
