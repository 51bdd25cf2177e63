"""The aggregate task: who is named most often in the whole context. In any one quarter, someone else is."""

import itertools
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Context, ContextTask, Depths, Item, Material
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.crowd import ManyItems
from ctxgate.tasks.filler import Filler
from ctxgate.tasks.invented import SCORED_BY_NAME, Invented, grade_name
from ctxgate.tasks.passages import BREAK, mix
from ctxgate.tasks.values import AFTER_A_SENTENCE

QUARTERS = 4
# The answer is named this often in each quarter. A rival is named more often, but in one quarter only.
ANSWER_MENTIONS, RIVAL_MENTIONS = 2, 3
_NAMES = ["Badokin", "Selurar", "Tivomel"]


class Aggregate(ContextTask):
    class Settings(ManyItems):
        rivals: Annotated[int, Field(ge=1, le=50, description="other people in each quarter")] = 2
        depths: Annotated[Depths, Field(max_length=1, description="The facts are everywhere")] = Field(default=[0.5])

    asks = "say who is named most often in the whole text, though in each quarter of it someone else is"
    scoring = SCORED_BY_NAME
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "aggregate_fact": placeholders("name"),
        "aggregate_question": placeholders(),
        "aggregate_answer": placeholders(),
        "name_request": placeholders(),
    }
    answer_end = AFTER_A_SENTENCE
    golden = (
        GoldenCase(" Badokin.", "Badokin", "correct", _NAMES),
        GoldenCase("Badokin (8), ahead of Selurar (3).", "Badokin", "correct", _NAMES),
        GoldenCase("Selurar: 3, Badokin: 8, Tivomel: 3. So it is Badokin.", "Badokin", "correct", _NAMES),
        GoldenCase("Selurar, Badokin and Tivomel.", "Badokin", "wrong", _NAMES),
        GoldenCase(" the author.", "Badokin", "no-candidate", _NAMES),
    )

    def __init__(self, settings: Any, material: Material) -> None:
        super().__init__(settings, material)
        self._filler = cache(self._stream)
        self.items = [self._item(index) for index in range(settings.items)]

    @property
    def chance(self) -> float:
        """Of a guess among the people of one quarter."""
        return 1 / (int(self.settings.rivals) + 1)

    @property
    def shortest(self) -> int:
        return sum(len(self.sentence(fact)) for fact in self.items[0].facts) + QUARTERS * len(BREAK)

    def context(self, item: int, length: int, depth: int) -> Context:
        """Each quarter is built by itself, so that no long sentence can push a fact into the next."""
        facts, parts = self.items[item].facts, []
        size = len(facts) // QUARTERS
        places = self.material.random("places", item).random(len(facts)).tolist()
        placed = [(place, self.sentence(fact)) for place, fact in zip(places, facts, strict=True)]
        for quarter in range(QUARTERS):
            room = (quarter + 1) * length // QUARTERS - quarter * length // QUARTERS - len(BREAK)
            text, _ = self._filler(item, quarter).plant(placed[quarter * size : (quarter + 1) * size], room)
            parts.append(text + BREAK)
        return Context("".join(parts), self.settings.depths[0], item)

    def _item(self, index: int) -> Item:
        wording, invent = self.material.wording, Invented(self.material.random("people", index), self.material.library)
        answer, mentions = invent.name(), []
        for _ in range(QUARTERS):
            rivals = [invent.name() for _ in range(self.settings.rivals)]
            mentions += [answer] * ANSWER_MENTIONS + rivals * RIVAL_MENTIONS
        return Item(
            question=self.sentence(wording["aggregate_question"]) + wording["name_request"],
            reply=wording["aggregate_answer"],
            target=Target(gold=answer, given=sorted(set(mentions))),
            facts=[wording["aggregate_fact"].format(name=name) for name in mentions],
        )

    def _stream(self, item: int, quarter: int) -> Filler:
        """The quarters take turns at one stream of passages, so that none repeats another's text."""
        passages = self.material.library.passages(self.material.passage_chars)
        stream = mix(passages, self.material.random("filler", item))
        return Filler(itertools.islice(stream, quarter, None, QUARTERS))

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        return grade_name(answer.text, target)
