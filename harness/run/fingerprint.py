"""Names all that shapes a result, so that a change can be said in words."""

from collections.abc import Iterator
from typing import Any

from ctxgate.harness.study.schema import Study
from ctxgate.records.manifest import Manifest

# Where things lie does not matter, only what they hold; the identities and the sources say that.
_PLACES: dict[str, Any] = {
    **dict.fromkeys(["backend", "device", "chunk", "batch", "gpus", "server", "benchmarks"], True),
    "models": {"__all__": {"path", "revision", "url", "served_name", "backend", "runner", "key_variable"}},
    "languages": {"__all__": {"corpora"}},
}
_SHOWN = 6


def of_study(study: Study, manifest: Manifest, identities: dict[str, dict[str, str]]) -> dict[str, Any]:
    found = dict(_flatten({**study.model_dump(exclude=_PLACES), **study.task_settings()}, ""))
    found |= {"models": list(manifest.models), "tasks": list(manifest.tasks)}
    for model, identity in identities.items():
        found |= {f"{part} of {model}": value for part, value in identity.items()}
    for language in dict.fromkeys(source.language for source in manifest.sources):
        found[f"text in {language}"] = [s.sha256[:16] for s in manifest.sources if s.language == language]
    found["restricted"] = study.restricted_languages
    return found | dict(_flatten(manifest.model_dump(include={"exclusions"}), ""))


def of_environments(environments: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The value of each setting or, where the models differ in it, each model's."""
    found = {}
    for key in dict.fromkeys(key for environment in environments.values() for key in environment):
        values = {model: environment.get(key) for model, environment in environments.items()}
        distinct = set(values.values())
        found[key] = distinct.pop() if len(distinct) == 1 else [f"{value} ({model})" for model, value in values.items()]
    return found


def changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    # A model or a task that came or went says all that its own settings would.
    came_or_went = [name for key in ("models", "tasks") for name in set(old.get(key, ())) ^ set(new.get(key, ()))]
    starts = tuple(start for name in came_or_went for start in (f"{name}.", f"models.{name}."))
    ends = tuple(f" of {name}" for name in came_or_went)
    named = (key for key in keys if not key.startswith(starts) and not key.endswith(ends))
    return {key: _change(old.get(key), new.get(key)) for key in named}


def describe_changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    lines = [f"  {key}: {change}" for key, change in changes(old, new).items()]
    return "\n".join(lines[:_SHOWN] + [f"  and {len(lines) - _SHOWN} more"] * (len(lines) > _SHOWN))


def _change(old: object, new: object) -> str:
    before, after = _brief(old), _brief(new)
    return "changed" if before == after else f"{before} -> {after}"


def _brief(value: object) -> str:
    text = "not set" if value is None else ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return (text or "none") if len(text) <= 60 else text[:57] + "..."


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value not in (None, "", []):
            yield prefix + key, value
