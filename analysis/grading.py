"""Grades one output by hand, as the needle and cloze tasks would."""

from collections.abc import Sequence

from ctxgate.records.manifest import Target
from ctxgate.tasks.cloze import Cloze
from ctxgate.tasks.contract import Grade
from ctxgate.tasks.needle import Needle


def grade(
    output: str,
    gold: str | int,
    *,
    given: Sequence[str] | None = None,
    cut_off: bool = False,
    in_reasoning: bool = False,
) -> Grade:
    """Grade a needle answer or, with `given` (the values in its question), a cloze answer.

    `cut_off` says that the budget ended the output, `in_reasoning` that the template opened a reasoning block.
    """
    task = Needle if given is None else Cloze
    return task.grade(
        output, Target(gold=str(gold), given=list(given or ())), cut_off=cut_off, in_reasoning=in_reasoning
    )
