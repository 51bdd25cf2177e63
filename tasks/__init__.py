"""Tasks: what a model is asked, and how its answer is scored. A task of your own imports from here."""

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Context, ContextSettings, ContextTask, Item, Material
from ctxgate.tasks.contract import Answer, GoldenCase, Grade
from ctxgate.tasks.crowd import CrowdTask
from ctxgate.tasks.planted import PlantedTask

__all__ = [
    "Answer",
    "Context",
    "ContextSettings",
    "ContextTask",
    "CrowdTask",
    "GoldenCase",
    "Grade",
    "Item",
    "Material",
    "PlantedTask",
    "Target",
]
