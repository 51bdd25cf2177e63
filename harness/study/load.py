"""Finds a study by name or path, and reads it."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ctxgate.harness.study.models import RunnerSettings
from ctxgate.harness.study.own_code import load_class
from ctxgate.harness.study.schema import ContextStudy, PairsStudy, Study, TextSources
from ctxgate.harness.study.sources import SAMPLE
from ctxgate.harness.study.task_tables import TaskTable
from ctxgate.records.errors import CtxgateError, nearest
from ctxgate.records.settings import Settings
from ctxgate.tasks.built_in import CONTEXT_TASKS
from ctxgate.tasks.context import ContextTask

BUILT_IN = Path(str(resources.files("ctxgate.evals"))) / "studies"
FIXTURES = Path(str(resources.files("ctxgate.fixtures")))
# In the pytest.ini of a folder that `ctxgate init` has set up, it says which packaged tests stand for that folder.
SUITE_SETTING = "ctxgate_suite"
MAX_BYTES = 1_000_000
_KINDS = ["context", "pairs"]


@dataclass(frozen=True)
class StudyFile:
    path: Path
    settings: Study
    models: tuple[str, ...] = ()  # the options that stood in for the file's own models and backend
    backend: str | None = None
    untested: int = 0  # hypotheses on models that those options leave out

    @property
    def name(self) -> str:
        """The file's name, or its folder's where the file is just study.toml."""
        return self.path.parent.name if self.path.stem == "study" else self.path.stem

    def locate(self, path: str) -> Path:
        return locate(path, self.path.parent)


def locate(path: str, folder: Path) -> Path:
    """Resolve a path that is written in a study file in this folder."""
    if path.startswith(SAMPLE):
        return FIXTURES / "samples" / path.removeprefix(SAMPLE)
    return folder / Path(path.replace("\\", "/")).expanduser()


def is_suite_folder(folder: Path) -> bool:
    ini = folder / "pytest.ini"
    return ini.is_file() and SUITE_SETTING.encode() in ini.read_bytes()


def find_study(name: str) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    if name in built_in:
        return built_in[name]
    for path in (Path(name), Path(name) / "study.toml", Path(f"{name}.toml")):
        if path.is_file():
            return path.absolute()
    raise CtxgateError(f"{name}: no such study file. For a built-in study, {nearest(name, list(built_in))}")


def load_study(name: str, models: Sequence[str] = (), backend: str | None = None) -> StudyFile:
    """Read a study. `models` and `backend` stand in for its own, and it loses the hypotheses on any other model."""
    path = find_study(name)
    table, untested = read_toml(path), 0
    if backend:
        table["backend"] = backend
    own_settings: dict[str, Any] = {key: table[key] for key in ("backend", "models", "server") if key in table}
    if models:
        table["models"] = dict(_named_model(option, table.get("models")) for option in models)
        if len(table["models"]) < len(models):
            raise CtxgateError("Two --model options have the same name. Name each: --model NAME=PATH.")
        if isinstance(claims := table.get("hypotheses"), list):
            table["hypotheses"] = [claim for claim in claims if _can_be_tested(claim, table["models"])]
            untested = len(claims) - len(table["hypotheses"])
    if "models" not in table and path.parent == BUILT_IN:
        raise CtxgateError(f"The study '{name}' scores a checkpoint that you name: add --model PATH.")
    lasting = tuple(_with_whole_path(option) for option in models)
    study = parse_study(table, path)
    return StudyFile(path, _restrict_shared_key(study, own_settings) if models else study, lasting, backend, untested)


def _restrict_shared_key(study: Study, own_settings: dict[str, Any]) -> Study:
    """Withhold the key of [server] where the file's own models show that it may be meant for another server."""
    if not study.served_models():
        return study
    with suppress(ValidationError):
        if RunnerSettings.model_validate(own_settings).find_shared_key_origins() == study.find_shared_key_origins():
            return study
    server = study.server if study.server.url else study.server.model_copy(update={"key_variable": ""})
    return study.model_copy(update={"server": server})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CtxgateError(f"{path}: a settings file is at most {MAX_BYTES:,} bytes. Is this a corpus?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise CtxgateError(f"{path}: a settings file must be saved as UTF-8.") from None
    except OSError as error:
        raise CtxgateError(f"{path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise CtxgateError(f"{path}: not valid TOML: {error}.") from None
    except RecursionError:
        raise CtxgateError(f"{path}: its arrays or tables are nested too deeply.") from None


def read_restricted_languages(path: Path) -> list[str]:
    """Return a study's restricted languages, without running the user's code that `load_study` imports."""
    table = read_toml(path)
    sources = validated(TextSources, {key: table[key] for key in TextSources.model_fields if key in table}, str(path))
    return sources.restricted_languages


def parse_study(table: dict[str, Any], path: Path) -> Study:
    where = str(path)
    kind = table.get("kind", "pairs" if "benchmarks" in table else "context")
    if kind not in _KINDS:
        raise CtxgateError(f"{where}: kind: unknown kind '{kind}'; {nearest(str(kind), _KINDS)}")
    if kind == "pairs":
        return validated(PairsStudy, table, where)
    keys = [key for key in ContextStudy.model_fields if key != "task_tables"]
    tasks: dict[str, Any] = {"needle": {}, "cloze": {}} | {key: table[key] for key in table if key not in keys}
    tables = {name: _task_table(name, given, path, keys) for name, given in tasks.items()}
    return validated(ContextStudy, {**{key: table[key] for key in keys if key in table}, "task_tables": tables}, where)


def _task_table(name: str, given: object, path: Path, study_keys: list[str]) -> TaskTable:
    if name in CONTEXT_TASKS and not isinstance(given, dict):
        raise CtxgateError(f"{path}: {name} must be a table: [{name}].")
    if not isinstance(given, dict) or not (name in CONTEXT_TASKS or "use" in given):
        own = ' A task of your own needs use = "FILE.py:CLASS".' * isinstance(given, dict)
        raise CtxgateError(f"{path}: unknown key '{name}'; {nearest(name, [*study_keys, *CONTEXT_TASKS])}{own}")
    if name in CONTEXT_TASKS:
        task, code = CONTEXT_TASKS[name], ""
    else:
        given = dict(given)
        task, code = load_class(given.pop("use"), ContextTask, path.parent, f"{path}: {name}.use")
    return TaskTable(task, validated(task.Settings, given, str(path), (name, ContextStudy)), code)


def validated[S: Settings](
    shape: type[S], table: dict[str, Any], where: str, inside: tuple[str, type[Settings]] | None = None
) -> S:
    """`inside` gives the table's name and the shape of the file, where the table is a part of one."""
    try:
        return shape.model_validate(table)
    except ValidationError as error:
        faults = dict.fromkeys(_explain(detail, *(inside or ("", shape))) for detail in error.errors())
        raise CtxgateError("\n".join(f"{where}: {fault}" for fault in faults)) from None


def _explain(detail: ErrorDetails, table: str, shape: type[Settings]) -> str:
    # Pydantic puts the branches of a union into the location; the user wrote none of them.
    parts = [
        part
        for part in (table, *detail["loc"])
        if part not in ("", "sides", "task_tables", "[key]") and "[" not in str(part)
    ]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "missing":
        return f"{key} is missing"
    if "[key]" in detail["loc"]:
        message = "a name has up to 64 letters, digits, dots, dashes or underscores"
    elif detail["type"] == "literal_error":
        choices = detail.get("ctx", {})["expected"].split("'")[1::2]
        message = f"unknown value '{detail['input']}'; {nearest(str(detail['input']), choices)}"
    elif key and message.startswith("unknown key") and message.split("'")[1] in shape.model_fields:
        message = f"'{message.split(chr(39))[1]}' belongs at the top of the file, above the first [table]"
    return f"{key}: {message}" if key else message


def _named_model(option: str, own: Any) -> tuple[str, Any]:
    """PATH, NAME=PATH, or the name of one of the study's `own` models."""
    if isinstance(own, dict) and option in own and not Path(option).is_dir():
        return option, own[option]
    name, path = _name_and_path(option)
    return name, {"path": path}


def _name_and_path(option: str) -> tuple[str, str]:
    name, named, path = option.partition("=")
    if not named:
        name, path = Path(option).name, option
    return name, str(Path(path).absolute()) if Path(path).is_dir() else path


def _with_whole_path(option: str) -> str:
    """The same option, for use from any folder."""
    name, path = _name_and_path(option)
    return f"{name}={path}" if Path(path).is_dir() else option


def _can_be_tested(claim: Any, models: dict[str, Any]) -> bool:
    """A claim of the wrong shape is kept, for the schema to explain."""
    named = (claim.get("ratio") or claim.get("difference")) if isinstance(claim, dict) else None
    if isinstance(named, list) and "model" in claim:
        named = [claim["model"]]
    return not isinstance(named, list) or all(str(model) in models for model in named)
