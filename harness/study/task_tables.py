"""A task's table in the study file."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from ctxgate.tasks.context import ContextSettings, ContextTask


@dataclass(frozen=True)
class TaskTable:
    task: type[ContextTask]
    settings: ContextSettings
    own_code: str = ""  # a digest of the file that defines a task of the user's own

    @property
    def sets_items(self) -> bool:
        return "items" in self.settings.model_fields_set

    def with_items(self, items: int) -> Self:
        return dataclasses.replace(self, settings=self.settings.model_copy(update={"items": items}))
