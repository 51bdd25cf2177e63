"""The absent task: as multikey, but every other item asks for a project that the text does not have."""

from typing import Annotated, ClassVar

from pydantic import Field

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import Item, Items
from ctxgate.tasks.contract import Answer, GoldenCase, Grade, Placeholders, placeholders
from ctxgate.tasks.invented import Invented
from ctxgate.tasks.multikey import MultiKey
from ctxgate.tasks.values import AFTER_A_SENTENCE, LEAST_DIGITS, candidates, grade_last

# The question asks for this where the number is not given. It reads the same in every language.
NOT_THERE = "0"


class Absent(MultiKey):
    class Settings(MultiKey.Settings):
        items: Annotated[Items, Field(multiple_of=2)] = 30

    balanced_in = 2
    asks = "find one project's number among many or, in half of the items, see that the text does not give it"
    scoring = "The last number in the output must be exact. A 0, or words with no number, means that it is not there."
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "number_needle": placeholders("name value"),
        "absent_question": placeholders("name"),
        "number_answer": placeholders(optional="name"),
    }
    answer_end = AFTER_A_SENTENCE
    golden = (
        GoldenCase(" 0.", NOT_THERE, "correct"),
        GoldenCase("The text does not give it.", NOT_THERE, "correct"),
        GoldenCase("Other projects have 111222 and 735104, so: 0", NOT_THERE, "correct"),
        GoldenCase(" 482913.", NOT_THERE, "wrong"),
        GoldenCase(" 4829.", NOT_THERE, "wrong"),
        GoldenCase("", NOT_THERE, "no-candidate"),
        GoldenCase(" ...", NOT_THERE, "no-candidate"),
        GoldenCase("Let me look through the", NOT_THERE, "cut-off", cut_off=True),
        GoldenCase(" 482913 (paragraph 2).", "482913", "correct"),
        GoldenCase("It is given, so the answer is not 0 but 482913.", "482913", "correct"),
        GoldenCase(" 0.", "482913", "wrong"),
        GoldenCase("The text does not give it.", "482913", "wrong"),
    )

    @property
    def chance(self) -> float:
        return 0.5

    def member(self, item: int, invent: Invented) -> Item:
        """A missing project leaves its place to another, so that every context has the same number of needles."""
        wording, name, value = self.material.wording, invent.name(), invent.number()
        depths = len(self.settings.depths)
        # With an even number of depths, each would otherwise have only missing projects, or none.
        missing = (item if depths % 2 else item + item // depths) % 2 == 1
        return Item(
            question=wording["absent_question"].format(name=name),
            reply=wording["number_answer"].format(name=name),
            target=Target(gold=NOT_THERE if missing else value),
            facts=[self.needle(invent.name() if missing else name, value)],
        )

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        """A finished answer in words alone says that the number is not there."""
        numbers = candidates(answer.text, "123456")
        likely = [found for found in numbers if found.plain == NOT_THERE or (found.whole_digits or 0) >= LEAST_DIGITS]
        if numbers:
            return grade_last(likely or numbers, str(target.gold))
        if answer.cut_off or not any(character.isalpha() for character in answer.text):
            return Grade("no-candidate")
        return Grade("correct" if target.gold == NOT_THERE else "wrong", NOT_THERE)
