"""The hops task: the number at the end of a chain of projects, each of which refers to the next."""

import itertools
from typing import Annotated, ClassVar

from pydantic import Field

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Item
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.crowd import CrowdTask, ManyItems
from ctxgate.tasks.invented import Invented
from ctxgate.tasks.values import AFTER_A_VALUE, SCORED_BY_LAST_NUMBER, grade_planted


class Hops(CrowdTask):
    class Settings(ManyItems):
        facts: Annotated[int, Field(ge=2, le=20, description="facts in each chain")] = 2
        chains: Annotated[int, Field(ge=2, le=100, description="chains in a context")] = 4

    asks = "follow a chain of facts from one project to another, and give the number at its end"
    scoring = SCORED_BY_LAST_NUMBER
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "hops_link": placeholders("name other"),
        "number_needle": placeholders("name value"),
        "number_question": placeholders("name"),
        "number_answer": placeholders(optional="name"),
    }
    answer_end = AFTER_A_VALUE
    golden = (
        GoldenCase(" 482913.", "482913", "correct"),
        GoldenCase(" the same as that of the Selurar project, which is 482 913.", "482913", "correct"),
        GoldenCase(" 111222.", "482913", "wrong"),
        GoldenCase(" the same as that of the Selurar project.", "482913", "no-candidate"),
    )

    @property
    def crowd_size(self) -> int:
        return int(self.settings.chains)

    def crowd(self, first_item: int, invent: Invented) -> list[Item]:
        return [self._chain(invent) for _ in range(self.crowd_size)]

    def _chain(self, invent: Invented) -> Item:
        wording, value = self.material.wording, invent.number()
        names = [invent.name() for _ in range(self.settings.facts)]
        links = [wording["hops_link"].format(name=name, other=other) for name, other in itertools.pairwise(names)]
        return Item(
            question=wording["number_question"].format(name=names[0]),
            reply=wording["number_answer"].format(name=names[0]),
            target=Target(gold=value),
            facts=[*links, wording["number_needle"].format(name=names[-1], value=value)],
        )

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        return grade_planted(answer.text, str(target.gold))
