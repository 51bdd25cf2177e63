"""A task must give every written-out case its outcome, the must-fail cases included."""

import pytest

from ctxgate.fixtures import golden_cases
from ctxgate.gates.support import require
from ctxgate.tasks import Target


@pytest.mark.needs("contexts")
def test_golden_grading(task, task_class, record_property):
    cases = [*task_class.golden, *golden_cases(task_class)]
    require(
        {case.outcome == "correct" for case in cases} == {True, False},
        expected=f"a case that {task} must grade correct, and one that it must not",
        seen=f"{len(cases)} cases, without both",
        cause="the task's class has no `golden` list.",
    )
    for case in cases:
        target = Target(gold=case.gold, given=case.given)
        seen = task_class.grade(case.output, target, cut_off=case.cut_off, in_reasoning=case.in_reasoning).outcome
        require(
            seen == case.outcome,
            expected=f"{case.outcome} for {case.output!r}, where {case.gold!r} is right",
            seen=seen,
            cause="the task's scoring has changed. Mend it; do not change the case.",
        )
    record_property("seen", f"{len(cases)} of {len(cases)} cases")
