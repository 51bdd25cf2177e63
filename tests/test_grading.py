import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxgate.analysis import grade
from ctxgate.fixtures import golden_cases
from ctxgate.tasks.cloze import Cloze
from ctxgate.tasks.needle import Needle

numbers = st.integers(100_000, 999_999)
frames = st.sampled_from(["{}", "It is {}.", "**{}**", "Wynosi „{}”.", "(no: {})", "${}$", "号码是{}。", "1. {}\n"])


@pytest.mark.parametrize("case", [*golden_cases(Needle), *golden_cases(Cloze)], ids=lambda case: ascii(case.output))
def test_golden_case(case):
    arguments = {key: value for key, value in vars(case).items() if key != "outcome"}
    assert grade(**arguments).outcome == case.outcome


@given(numbers, st.sampled_from(["", ",", ".", " ", "\u00a0", "\u202f", "{,}", "\\,", "'"]), frames)
def test_formatting_never_makes_a_right_number_wrong(number, separator, frame):
    assert grade(frame.format(f"{number:,}".replace(",", separator)), str(number)).correct


@given(numbers, numbers, frames)
def test_only_the_last_number_counts(gold, other, frame):
    assert grade(f"{gold}, or rather " + frame.format(other), str(gold)).correct == (gold == other)


@given(st.from_regex(r"[A-Z]{3}-[1-9][0-9]{3}", fullmatch=True), st.sampled_from("-‐‑–—−"), st.booleans(), frames)
def test_dashes_and_case_never_make_a_right_code_wrong(code, dash, lower, frame):
    assert grade(frame.format((code.lower() if lower else code).replace("-", dash)), code).correct


@given(st.text())
def test_nothing_inside_an_unclosed_reasoning_block_is_an_answer(text):
    assert grade(f"<think>{text.replace('/', '')} 482913", "482913").outcome == "no-candidate"


def test_the_extracted_answer_is_kept():
    assert grade("Perhaps 111 222.", "482913").extracted == "111 222"
