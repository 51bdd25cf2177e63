"""Tasks whose facts stand in a crowd of facts of the same shape, so that several questions can share one context."""

from abc import abstractmethod
from functools import cache, lru_cache
from typing import Any

from ctxgate.tasks.context import Context, ContextSettings, ContextTask, Item, Items, Lengths, Material
from ctxgate.tasks.filler import Filler
from ctxgate.tasks.invented import Invented
from ctxgate.tasks.passages import mix


class ManyItems(ContextSettings):
    """Many items at one depth each, at lengths that follow the model."""

    items: Items = 30
    every_depth: bool = False
    lengths: Lengths | None = "auto"


class CrowdTask(ContextTask):
    """A subclass gives `crowd_size`, `crowd` and `score`.

    A context holds one whole crowd, however many of its members are asked about. So no prompt depends on the number
    of items.
    """

    def __init__(self, settings: Any, material: Material) -> None:
        super().__init__(settings, material)
        # The items of one context stand at different depths.
        self._asked = min(self.crowd_size, len(settings.depths))
        passages = material.library.passages(material.passage_chars)
        self._filler = cache(lambda group: Filler(mix(passages, material.random("filler", group))))
        self._crowd = cache(self._draw_crowd)
        self._planted = lru_cache(maxsize=2 * len(settings.depths))(self._plant)
        self.items = [self._crowd(item // self._asked)[item % self._asked] for item in range(settings.items)]

    @property
    @abstractmethod
    def crowd_size(self) -> int: ...

    @abstractmethod
    def crowd(self, first_item: int, invent: Invented) -> list[Item]:
        """`crowd_size` items. The first is item number `first_item`, and the last ones may never be asked."""

    def further_facts(self, group: int, length: int) -> list[str]:
        """What else a context of this length holds. Nothing is asked about it."""
        return []

    def text_of_crowd(self, group: int) -> str:
        return "\n".join(text for member in self._crowd(group) for text in (member.question, *member.facts))

    @property
    def chance(self) -> float:
        return 1 / self.crowd_size

    @property
    def shortest(self) -> int:
        return sum(len(self.sentence(fact)) for member in self._crowd(0) for fact in member.facts) + 1

    def context(self, item: int, length: int, depth: int) -> Context:
        group, turn = item // self._asked, (depth - item) % len(self.settings.depths)
        text, depths = self._planted(group, turn, length)
        return Context(text, depths[self.sentence(self.items[item].facts[0])], group, shared=self._asked > 1)

    def _draw_crowd(self, group: int) -> list[Item]:
        return self.crowd(group * self._asked, Invented(self.material.random("crowd", group), self.material.library))

    def _plant(self, group: int, turn: int, length: int) -> tuple[str, dict[str, float]]:
        """The first fact of each asked item stands at its depth. All else stands anywhere, so no place is a clue."""
        crowd, depths, first = self._crowd(group), self.settings.depths, group * self._asked
        facts = [fact for member in crowd for fact in member.facts] + self.further_facts(group, length)
        places = dict(zip(facts, self.material.random("places", group, turn).random(len(facts)).tolist(), strict=True))
        for item, member in enumerate(crowd[: self._asked], first):
            places[member.facts[0]] = depths[(item + turn) % len(depths)]
        return self._filler(group).plant([(place, self.sentence(fact)) for fact, place in places.items()], length)
