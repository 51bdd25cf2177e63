"""The multiple-choice task: the option letter with the highest log-probability is the model's answer."""

from dataclasses import dataclass, field

from ctxgate.records.manifest import Target
from ctxgate.tasks.contract import Answer, Grade, Task, Text, Wording


@dataclass(frozen=True)
class Question:
    id: str
    gold: int
    subject: str
    passage: str = field(repr=False)
    text: str = field(repr=False)
    options: tuple[str, ...] = field(repr=False)


class Choice(Task):
    def __init__(self, wording: Wording, letters: str) -> None:
        self._wording, self._letters = wording, letters

    def text(self, question: Question) -> Text:
        letters = self._letters[: len(question.options)]
        options = [f"{letter}. {option}" for letter, option in zip(letters, question.options, strict=True)]
        lines = [f"{self._wording['question_label']} {question.text}", *options, self._wording["answer_label"]]
        choices = tuple(f" {letter}" for letter in letters)
        if not question.passage:
            return Text("\n".join(lines), choices=choices)
        return Text("\n".join([question.passage, *lines]), shared=(len(question.passage) + 1,), choices=choices)

    def target(self, question: Question) -> Target:
        return Target(gold=self._letters[question.gold], given=list(self._letters[: len(question.options)]))

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        """A tie goes to the earlier letter."""
        letter = (target.given or [])[answer.logprobs.index(max(answer.logprobs))]
        return Grade("correct" if letter == target.gold else "wrong", letter)
