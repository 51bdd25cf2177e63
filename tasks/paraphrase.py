"""The paraphrase task: who did something, asked in words that the fact does not use."""

from functools import cached_property
from typing import Annotated, ClassVar

from pydantic import Field

from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Item
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.crowd import CrowdTask, ManyItems
from ctxgate.tasks.invented import SCORED_BY_NAME, Invented, grade_name
from ctxgate.tasks.values import AFTER_A_SENTENCE

_NAMES = ["Badokin", "Selurar"]


class Paraphrase(CrowdTask):
    class Settings(ManyItems):
        people: Annotated[int, Field(ge=2, le=100, description="people in a context")] = 4

    asks = "find a fact about a person from a question that shares no content word with it"
    scoring = SCORED_BY_NAME
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "paraphrase_pairs": placeholders("name"),
        "paraphrase_answer": placeholders(),
        "name_request": placeholders(),
    }
    answer_end = AFTER_A_SENTENCE
    golden = (
        GoldenCase(" Badokin.", "Badokin", "correct", _NAMES),
        GoldenCase("**BADOKIN**, who plays the violin; Selurar does not.", "Badokin", "correct", _NAMES),
        GoldenCase("Chodzi o Badokina.", "Badokin", "correct", _NAMES),
        GoldenCase(" Selurar.", "Badokin", "wrong", _NAMES),
        GoldenCase(" Badoken.", "Badokin", "no-candidate", _NAMES),
        GoldenCase(" Albert Einstein.", "Badokin", "no-candidate", _NAMES),
    )

    @property
    def crowd_size(self) -> int:
        return int(self.settings.people)

    @property
    def shortest(self) -> int:
        sizes = sorted(len(self.sentence(fact.format(name=self.items[0].target.gold))) for fact, _ in self._pairs)
        return sum(sizes[-self.crowd_size :]) + 1

    def crowd(self, first_item: int, invent: Invented) -> list[Item]:
        wording, names = self.material.wording, [invent.name() for _ in range(self.crowd_size)]
        chosen = [self._pairs[index] for index in invent.random.permutation(len(self._pairs))]
        return [
            Item(
                question=self.sentence(question) + wording["name_request"],
                reply=wording["paraphrase_answer"],
                target=Target(gold=name, given=sorted(names)),
                facts=[fact.format(name=name)],
            )
            for name, (fact, question) in zip(names, chosen, strict=False)
        ]

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        where, pairs = f"languages.{self.material.language}.wording.paraphrase_pairs", []
        for line in filter(str.strip, self.material.wording["paraphrase_pairs"].splitlines()):
            fact, _, question = map(str.strip, line.partition("|"))
            if "{name}" not in fact or not question or "{name}" in question:
                raise CtxgateError(f"{where}: each line is a fact with {{name}}, then |, then a question: {line!r}")
            pairs.append((fact, question))
        if len({question for _, question in pairs}) < len(pairs):
            raise CtxgateError(f"{where}: a question stands twice, so it would have two answers.")
        if len(pairs) < self.crowd_size:
            raise CtxgateError(f"{where} has {len(pairs)} lines, and people = {self.crowd_size} needs one for each.")
        return pairs

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        return grade_name(answer.text, target)
