"""Finds a study's default run directory, and the study of a run directory."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ctxgate.harness.inputs.hub import cache_folder
from ctxgate.harness.study.load import BUILT_IN, StudyFile, read_restricted_languages
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.folder import RunFolder
from ctxgate.records.writing import write_if_changed


class StudyReference(BaseModel):
    """`prompts/study.json`: the study that a run directory was last run with, and its command-line options."""

    built_in: str | None
    path: str  # relative to the run directory where possible, so that both can be moved together
    models: list[str]
    backend: str | None

    def resolve_path(self, directory: RunFolder) -> Path:
        return (directory.path.resolve() / self.path).resolve()


def read_study_reference(directory: RunFolder) -> StudyReference | None:
    """Return None if the reference is missing or damaged."""
    try:
        return StudyReference.model_validate_json(directory.study.read_bytes())
    except (OSError, ValidationError):
        return None


def save_study_reference(file: StudyFile, directory: RunFolder) -> None:
    study_path, run_path = file.path.resolve(), directory.path.resolve()
    reference = StudyReference(
        built_in=file.name if file.path.parent == BUILT_IN else None,
        path=os.path.relpath(study_path, run_path) if study_path.anchor == run_path.anchor else str(study_path),
        models=list(file.models),
        backend=file.backend,
    )
    write_if_changed(directory.study, reference.model_dump_json().encode())


def find_default_directory(file: StudyFile) -> Path:
    """Return `runs/NAME`, unless it does not exist and the same study file has a run from another working directory."""
    default, record = Path("runs") / file.name, _get_default_record(file)
    if default.exists() or file.path.parent == BUILT_IN:
        return default
    candidates = [Path(os.fsdecode(record.read_bytes()))] if record.is_file() else []
    for directory in map(RunFolder, [*candidates, file.path.parent / default]):
        reference = read_study_reference(directory)
        if reference and reference.resolve_path(directory) == file.path.resolve():
            return directory.path
    return default


def save_default_directory(file: StudyFile, directory: RunFolder) -> None:
    if file.path.parent != BUILT_IN:
        write_if_changed(_get_default_record(file), os.fsencode(directory.path.resolve()))


def apply_new_restrictions(directory: RunFolder) -> None:
    """Restrict the languages that the run's study file has marked restricted since it was last run."""
    parent = directory.path.resolve().parent
    if (enclosing := RunFolder(parent.parent)).earlier == parent:
        directory = enclosing  # the reference in an earlier copy is relative to the run that it was copied from
    reference = read_study_reference(directory)
    if reference and not reference.built_in and (path := reference.resolve_path(directory)).is_file():
        try:
            languages = read_restricted_languages(path)
        except CtxgateError as error:
            raise CtxgateError(f"The study of {directory.path} says which text is restricted, but: {error}") from None
        for run in (directory, *directory.earlier_folders()):
            run.restrict(list(dict.fromkeys([*run.read_restricted_languages(), *languages])))


def _get_default_record(file: StudyFile) -> Path:
    return cache_folder() / "runs" / short_digest(str(file.path.resolve()))
