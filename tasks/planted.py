"""Tasks that hide invented sentences in real text, each at a sentence boundary."""

import dataclasses
from abc import abstractmethod
from functools import cache
from typing import Any

import numpy as np

from ctxgate.tasks.context import Context, ContextTask, Item, Material
from ctxgate.tasks.filler import Filler
from ctxgate.tasks.passages import mix

_NAME_LETTERS = ("BDFGKLMNPRSTVZ", "aeio", "lmnr", "bdkst", "aeio", "lnrs")


class PlantedTask(ContextTask):
    """A subclass gives `item` and `score`. Each item has its own stream of filler."""

    def __init__(self, settings: Any, material: Material) -> None:
        material = dataclasses.replace(material, variant=material.variant or "grid")
        super().__init__(settings, material)
        passages = material.library.passages(material.passage_chars)
        self._filler = cache(lambda group: Filler(mix(passages, material.random("filler", group))))
        self._taken: set[str] = set()
        self.items = [self.item(index, material.random("needle", index)) for index in range(settings.items)]

    @abstractmethod
    def item(self, index: int, random: np.random.Generator) -> Item:
        """Draw one item. Use `random` alone, so that it is the same in every run."""

    def is_unused(self, *words: str) -> bool:
        """Whether no corpus and no earlier item has any of these. If so, they are now taken."""
        if any(word in self._taken or word in self.material.library for word in words):
            return False
        self._taken.update(words)
        return True

    def new_name(self, random: np.random.Generator) -> str:
        """An invented name that needs no inflection, and stands nowhere else."""
        while not self.is_unused(name := draw_name(random)):
            pass
        return name

    @property
    def shortest(self) -> int:
        return max(sum(map(len, self._sentences(item))) for item in range(len(self.items))) + 1

    def context(self, item: int, length: int, depth: int) -> Context:
        """The first fact stands at the depth, and any others at even steps from there, going round at the end."""
        sentences, first = self._sentences(item), self.settings.depths[depth]
        depths = [first, *((first + step / len(sentences)) % 1 for step in range(1, len(sentences)))]
        text, realised = self._filler(item).plant(list(zip(depths, sentences, strict=True)), length)
        return Context(text, realised[sentences[0]], item)

    def _sentences(self, item: int) -> list[str]:
        return [self.sentence(fact) for fact in self.items[item].facts]


def draw_name(random: np.random.Generator) -> str:
    return "".join(random.choice(list(letters)) for letters in _NAME_LETTERS)
