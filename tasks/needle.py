"""The needle task: one invented fact, a code or a number, at a sentence boundary in real text."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import field_validator

from ctxgate.records.manifest import Target
from ctxgate.tasks.context import ContextSettings, Item
from ctxgate.tasks.contract import Answer, Grade, Placeholders, placeholders
from ctxgate.tasks.invented import CODE_LETTERS
from ctxgate.tasks.planted import PlantedTask, draw_name
from ctxgate.tasks.values import AFTER_A_VALUE, grade_planted


class Needle(PlantedTask):
    class Settings(ContextSettings):
        layout: Literal["single"] = "single"

        @field_validator("layout", mode="before")
        @classmethod
        def _not_packed(cls, layout: object) -> object:
            if layout == "packed":
                raise ValueError("several needles in one context are the multikey task: remove this, add [multikey]")
            return layout

    asks = "find one invented fact, a code or a number, that is hidden in the text"
    scoring = "The answer is the last code, or number of five digits or more, in the output, and it must be exact."
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "code_needle": placeholders("name value"),
        "code_question": placeholders("name"),
        "code_answer": placeholders(optional="name"),
        "number_needle": placeholders("name value"),
        "number_question": placeholders("name"),
        "number_answer": placeholders(optional="name"),
    }
    answer_end = AFTER_A_VALUE

    def item(self, index: int, random: np.random.Generator) -> Item:
        kind = "number" if index % 2 else "code"
        while True:
            name = draw_name(random)
            code = f"{''.join(random.choice(list(CODE_LETTERS), 3))}-{random.integers(1_000, 10_000)}"
            value = code if kind == "code" else str(random.integers(100_000, 1_000_000))
            if self.is_unused(name, value):
                break
        wording = self.material.wording
        return Item(
            question=wording[f"{kind}_question"].format(name=name),
            reply=wording[f"{kind}_answer"].format(name=name),
            target=Target(gold=value),
            facts=[wording[f"{kind}_needle"].format(name=name, value=value)],
        )

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        return grade_planted(answer.text, str(target.gold))
