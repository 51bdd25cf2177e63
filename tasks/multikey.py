"""The multikey task: one project's number, among the numbers of other projects at a fixed density."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Item, Material
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.crowd import CrowdTask, ManyItems
from ctxgate.tasks.invented import Invented
from ctxgate.tasks.values import AFTER_A_VALUE, SCORED_BY_LAST_NUMBER, grade_planted

# A third of the six-digit numbers.
MOST_NEEDLES = 300_000


class MultiKey(CrowdTask):
    class Settings(ManyItems):
        spacing: Annotated[int, Field(ge=100, description="characters of text for each hidden number")] = 200
        least_needles: Annotated[int, Field(ge=2, le=100, description="fewest numbers in a context")] = 5

    asks = "find one project's number among the numbers of other projects that are hidden in the text"
    scoring = SCORED_BY_LAST_NUMBER
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "number_needle": placeholders("name value"),
        "number_question": placeholders("name"),
        "number_answer": placeholders(optional="name"),
    }
    answer_end = AFTER_A_VALUE
    golden: ClassVar[Sequence[GoldenCase]] = (
        GoldenCase(" 482913.", "482913", "correct"),
        GoldenCase("It is not 111222, but 482,913.", "482913", "correct"),
        GoldenCase(" 482931.", "482913", "wrong"),
        GoldenCase("482913, 111222, 735104", "482913", "wrong"),
        GoldenCase("The text names 5 projects.", "482913", "no-candidate"),
    )

    def __init__(self, settings: Any, material: Material) -> None:
        self._inventors: dict[int, Invented] = {}
        self._look_alikes: dict[int, list[str]] = defaultdict(list)
        super().__init__(settings, material)
        if self.shortest > self.crowd_size * settings.spacing * 2 // 3:
            raise CtxgateError(
                f"spacing = {settings.spacing} leaves too little text between the needles in {material.language}, "
                f"each of which has {self.shortest // self.crowd_size} characters. Raise it."
            )

    @property
    def crowd_size(self) -> int:
        return int(self.settings.least_needles)

    def crowd(self, first_item: int, invent: Invented) -> list[Item]:
        return [self.member(item, invent) for item in range(first_item, first_item + self.crowd_size)]

    def member(self, item: int, invent: Invented) -> Item:
        wording, name, value = self.material.wording, invent.name(), invent.number()
        return Item(
            question=wording["number_question"].format(name=name),
            reply=wording["number_answer"].format(name=name),
            target=Target(gold=value),
            facts=[self.needle(name, value)],
        )

    def needle(self, name: str, value: str) -> str:
        return self.material.wording["number_needle"].format(name=name, value=value)

    def further_facts(self, group: int, length: int) -> list[str]:
        count = max(length // self.settings.spacing - self.crowd_size, 0)
        if count > MOST_NEEDLES:
            raise CtxgateError(f"{length:,} characters would hold over {MOST_NEEDLES:,} needles. Raise spacing.")
        if group not in self._inventors:
            # Nobody asks for these, so they need only differ from the crowd, and the corpora are not searched.
            self._inventors[group] = Invented(self.material.random("look-alikes", group), self.text_of_crowd(group))
        invent, needles = self._inventors[group], self._look_alikes[group]
        while len(needles) < count:
            needles.append(self.needle(invent.name(), invent.number()))
        return needles[:count]

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        return grade_planted(answer.text, str(target.gold))
