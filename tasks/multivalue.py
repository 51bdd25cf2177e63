"""The multivalue task: all the codes of one project, among as many codes of each other project."""

from typing import Annotated, ClassVar

from pydantic import Field

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Item
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.crowd import CrowdTask, ManyItems
from ctxgate.tasks.invented import Invented
from ctxgate.tasks.values import AFTER_A_LIST, candidates

_CODES = ["KXT-4821", "BMR-1907"]


class MultiValue(CrowdTask):
    class Settings(ManyItems):
        values: Annotated[int, Field(ge=2, le=20, description="codes of each project")] = 3
        keys: Annotated[int, Field(ge=2, le=100, description="projects in a context")] = 4

    asks = "list all the codes of one project, among those of other projects that are hidden in the text"
    scoring = "The output must name all of the project's codes, and no other."
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "multivalue_needle": placeholders("name value"),
        "multivalue_question": placeholders("name"),
        "multivalue_answer": placeholders(optional="name"),
    }
    answer_end = AFTER_A_LIST
    golden = (
        GoldenCase(" KXT-4821 and BMR-1907.", _CODES, "correct"),
        GoldenCase(":\n1. bmr‑1907\n2. KXT-4821\n3. KXT-4821", _CODES, "correct"),
        GoldenCase(" KXT-4821.", _CODES, "wrong"),
        GoldenCase(" KXT-4821, BMR-1907 and ZZT-5550.", _CODES, "wrong"),
        GoldenCase(" KXT-4821 and BMR-19070.", _CODES, "wrong"),
        GoldenCase(" KXT-4821, BMR-1907,", _CODES, "cut-off", cut_off=True),
        GoldenCase(" KXT-4821, BMR-190", _CODES, "cut-off", cut_off=True),
        GoldenCase(" KXT-4821, ZZT-5550, BMR", _CODES, "wrong", cut_off=True),
        GoldenCase(" 4821 and 1907.", _CODES, "no-candidate"),
    )

    @property
    def crowd_size(self) -> int:
        return int(self.settings.keys)

    def crowd(self, first_item: int, invent: Invented) -> list[Item]:
        return [self._project(invent) for _ in range(self.crowd_size)]

    def _project(self, invent: Invented) -> Item:
        wording, name = self.material.wording, invent.name()
        codes = [invent.code() for _ in range(self.settings.values)]
        return Item(
            question=wording["multivalue_question"].format(name=name),
            reply=wording["multivalue_answer"].format(name=name),
            target=Target(gold=codes),
            facts=[wording["multivalue_needle"].format(name=name, value=code) for code in codes],
        )

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        """The set must be exact. A list that the budget ended might have gone on with a wrong code."""
        codes = candidates(answer.text, target.gold[0])
        found = sorted({code.plain for code in codes if not (answer.cut_off and code.ends_text)})
        if not found:
            return Grade("no-candidate")
        right = found == sorted(target.gold) and not answer.cut_off
        return Grade("correct" if right else "wrong", ", ".join(found), settled=not set(found) <= set(target.gold))
