"""The cloze task: a value blanked in one real document, among headed distractors."""

import itertools
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import Target
from ctxgate.tasks.blanks import BLANK, Blank, blanks
from ctxgate.tasks.context import Context, ContextSettings, ContextTask, Depths, Fractions, Item, Items, Material
from ctxgate.tasks.contract import Answer, Grade, Placeholders, placeholders
from ctxgate.tasks.document_layout import Placement, lay_out
from ctxgate.tasks.passages import BREAK, SHORTEST_PASSAGE, Passage, mix
from ctxgate.tasks.values import AFTER_A_VALUE, Value, candidates, grade_last, values_in

DOCUMENTS_IN_SHORTEST = 4


class Cloze(ContextTask):
    class Settings(ContextSettings):
        items: Items = 10
        depths: Depths = Field(default=[0.10, 0.50, 0.90])
        smaller: Fractions = Field(default=[0.25, 0.60, 0.92])
        larger: Fractions = Field(default=[0.92])
        depth_tolerance: Annotated[float, Field(ge=0, le=0.2, description="most that a depth may be off")] = 0.03
        document_chars: Annotated[int, Field(ge=100, description="most characters in a document")] = 600

    asks = "fill in a number or code that was removed from a sentence of one of the documents in the text"
    scoring = "The answer is the last value in the output that is not in the question, and it must be exact."
    wording_keys: ClassVar[dict[str, Placeholders]] = {
        "cloze_question": placeholders("title sentence"),
        "cloze_answer": placeholders(optional="title before"),
    }
    answer_end = AFTER_A_VALUE
    drops_known_items = True

    def __init__(self, settings: Any, material: Material) -> None:
        super().__init__(settings, material)
        size = max(material.shortest_planned // DOCUMENTS_IN_SHORTEST, SHORTEST_PASSAGE)
        self._size = min(size, settings.document_chars)
        self._corpora = material.library.passages(self._size, headed=True)
        chosen = self._choose()
        self._documents = [passage.headed for passage, _ in chosen]
        self.items = [item for _, item in chosen]
        self._distractors = cache(self._without_answers)
        self._layout = lru_cache(maxsize=32)(self._lay_out)
        self._text = lru_cache(maxsize=64)(self._assemble)

    @classmethod
    def score(cls, answer: Answer, target: Target) -> Grade:
        gold, given = str(target.gold), target.given or []

        def from_question(value: Value) -> bool:
            # A model that was copying the sentence when its budget ended leaves the start of one of its numbers.
            unfinished = answer.cut_off and value.ends_text
            return value.plain in given or (unfinished and any(other.startswith(value.plain) for other in given))

        return grade_last([value for value in candidates(answer.text, gold) if not from_question(value)], gold)

    @property
    def shortest(self) -> int:
        return self._size + 1

    def context(self, item: int, length: int, depth: int) -> Context:
        batch = self.material.batch_of(item)
        turn, placed = next(
            (turn, placed)
            for turn, placed in enumerate(self._layout(batch, length))
            if item in placed and placed[item].depth == depth
        )
        realised = placed[item].start / (length - len(self._documents[item]))
        return Context(self._text(batch, length, turn), realised, batch.start + turn, shared=len(placed) > 1)

    def _choose(self) -> list[tuple[Passage, Item]]:
        """The corpora take turns. No item's answer stands in another's document."""
        chosen: list[tuple[Passage, Item]] = []
        turns = itertools.zip_longest(*map(self._candidates, range(len(self._corpora))))
        for passage, blank in filter(None, itertools.chain.from_iterable(turns)):
            item = self._item(passage, blank)
            clash = any(
                blank.value in other.headed or earlier.target.gold in passage.headed for other, earlier in chosen
            )
            if not clash and blank.value not in item.question + item.reply + self.material.wording["instruction"]:
                chosen.append((passage, item))
            if len(chosen) == self.settings.items:
                return chosen
        raise CtxgateError(
            f"languages.{self.material.language}: its corpora give {len(chosen)} cloze items, and "
            f"{self.settings.items} are needed. An item is a passage of up to {self._size} characters with a number "
            "of 3 or more digits that is no year. Add text, or lower cloze.items."
        )

    def _item(self, passage: Passage, blank: Blank) -> Item:
        wording, sentence = self.material.wording, blank.before + BLANK + blank.after
        question = wording["cloze_question"].format(title=passage.heading, sentence=sentence)
        target = Target(gold=blank.value, given=values_in(question))
        if self.material.answer_prefix and "{before}" in wording["cloze_answer"] and blank.before:
            # The started answer gives the sentence's beginning. Were that in the question too, a small model would
            # go on from there, and copy the blank.
            question = wording["cloze_question"].format(title=passage.heading, sentence=f"… {BLANK}{blank.after}")
        reply = wording["cloze_answer"].format(title=passage.heading, before=blank.before).rstrip()
        return Item(question, reply, target, facts=[blank.before + blank.value + blank.after])

    def _candidates(self, corpus: int) -> Iterator[tuple[Passage, Blank]]:
        """Passages of whole sentences first. Where those run out, parts of sentences that are too long for one."""
        passages, random = self._corpora[corpus], self.material.random("cloze items", corpus)
        drawn = [passages[index] for index in random.permutation(len(passages))]
        for passage in sorted(drawn, key=lambda passage: len(passage.headed) > self._size):
            found = [blank for blank in blanks(passage) if self._sentence_is_an_answer(passage, blank)]
            if not found:
                continue
            blank = found[random.integers(len(found))]
            if len(passage.headed) > self._size:
                blank = blank.cropped(self._size - len(passage.title_line) - len(BREAK))
                passage = Passage(passage.heading, (blank.before + blank.value + blank.after,))
            if len(passage.headed) <= self._size and self._sentence_is_an_answer(passage, blank):
                yield passage, blank

    def _sentence_is_an_answer(self, passage: Passage, blank: Blank) -> bool:
        """A model that quotes the whole sentence must be graded correct."""
        given = values_in(f"{passage.heading}\n{blank.before}{BLANK}{blank.after}")
        quoted = Answer(blank.before + blank.value + blank.after)
        return self.score(quoted, Target(gold=blank.value, given=given)).correct

    def _without_answers(self, batch: range) -> list[list[Passage]]:
        golds = [str(self.items[item].target.gold) for item in batch]
        return [[p for p in passages if not any(gold in p.headed for gold in golds)] for passages in self._corpora]

    def _lay_out(self, batch: range, length: int) -> list[Placement]:
        sizes = {item: len(self._documents[item]) for item in batch}
        return lay_out(batch, sizes, length, self.settings.depths, self.settings.depth_tolerance)

    def _assemble(self, batch: range, length: int, turn: int) -> str:
        distractors = mix(self._distractors(batch), self.material.random("distractors", batch.start + turn))
        parts, used = [], 0
        for item, place in self._layout(batch, length)[turn].items():
            parts += [_fill(distractors, place.start - used), self._documents[item]]
            used = place.start + len(self._documents[item])
        return "".join(parts) + _fill(distractors, length - used)


def _fill(distractors: Iterator[Passage], room: int) -> str:
    """Whole documents, then one cut to fit. A scrap too small for its heading goes without it."""
    parts = []
    while room > len(BREAK):
        passage = next(distractors)
        text = passage.headed if room >= 2 * len(passage.title_line) else passage.body
        parts.append(text if len(text) <= room else text[: room - len(BREAK)] + BREAK)
        room -= len(parts[-1])
    return "".join(parts) + "\n" * room
