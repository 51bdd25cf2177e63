"""The protocol's reference values, and properties of the estimators. All data here are synthetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import isotonic_regression

from ctxgate.analysis import effective_context
from ctxgate.analysis.context.bands import band, bands_between
from ctxgate.analysis.effective import isotonic, other_readings
from ctxgate.analysis.inference import holm, mcnemar, p_above, p_negative, percentile_interval, wilson
from ctxgate.records.settings import Bands

LENGTHS = [5000, 25000, 50000, 75000, 92000, 108000, 116250, 142600]
curves = st.lists(st.integers(0, 30), min_size=8, max_size=8)


@pytest.mark.parametrize(
    ("correct", "total", "limits"),
    [(0, 30, (0, 0.113513)), (21, 30, (0.521242, 0.833353)), (30, 30, (0.886487, 1)), (217, 600, (0.324213, 0.400880))],
)
def test_wilson(correct, total, limits):
    assert wilson(correct, total) == pytest.approx(limits, abs=1e-6)


@pytest.mark.parametrize(
    ("raw", "adjusted"), [((0.01, 0.04, 0.03), (0.03, 0.06, 0.06)), ((0.001, 0.02, 0.049), (0.003, 0.04, 0.049))]
)
def test_holm(raw, adjusted):
    assert holm(raw) == pytest.approx(adjusted)


@pytest.mark.parametrize(
    ("counts", "ceiling", "at_70_50_85", "readings"),
    [
        ([30, 30, 30, 30, 30, 0, 0, 0], 100_000, (92000, 92000, 92000), (92000, 92000, 96800)),
        ([30, 30, 28, 24, 18, 12, 9, 3], 155_000, (83500, 100000, 65625), (75000, 75000, 83500)),
        ([30, 29, 20, 28, 27, 24, 15, 9], 155_000, (110750, 116250, 46875), (25000, 108000, 47222.2)),
        ([30, 30, 27, 24, 21, 20, 12, 6], 155_000, (92000, 113156.3, 62500), (92000, 92000, 92000)),
        ([18, 15, 12, 9, 6, 3, 0, 0], 155_000, (None, 25000, None), (None, None, None)),
    ],
)
def test_reference_curves(counts, ceiling, at_70_50_85, readings):
    for threshold, chars in zip((0.70, 0.50, 0.85), at_70_50_85, strict=True):
        found = effective_context(LENGTHS, counts, [30] * 8, ceiling=ceiling, threshold=threshold)
        assert found.chars == pytest.approx(chars, abs=0.06)
        assert found.status == (
            "never-reached" if chars is None else "window-limited" if ceiling == 100_000 else "crossed"
        )
    found = other_readings(np.array(LENGTHS), np.array(counts) / 30, 0.70)
    assert tuple(found.values()) == pytest.approx(readings, abs=0.06)


@given(curves, st.lists(st.integers(30, 90), min_size=8, max_size=8))
def test_the_vectorised_fit_is_scipys(counts, totals):
    expected = isotonic_regression(np.divide(counts, totals), weights=totals, increasing=False).x
    assert isotonic(np.array([counts]), np.array([totals]))[0] == pytest.approx(expected)


@given(curves, st.floats(0.05, 1), st.floats(0.05, 1))
def test_a_higher_threshold_never_gives_more_context(counts, a, b):
    low, high = (
        effective_context(LENGTHS, counts, 30, ceiling=155_000, threshold=t).chars or 0 for t in sorted((a, b))
    )
    assert low >= high


@pytest.mark.parametrize(
    ("ratio", "label"),
    [
        (1.8, "confirms"),
        (1.799, "partial"),
        (1.3, "partial"),
        (1.299, "partial, trending to refute"),
        (1.1, "partial, trending to refute"),
        (1.099, "refutes"),
        (None, "undetermined"),
    ],
)
def test_verdict_bands(ratio, label):
    assert band(ratio, Bands()) == label


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (1.35, 1.79, ["partial"]),
        (1.35, 1.8, ["confirms", "partial"]),
        (0, 1.2, ["partial, trending to refute", "refutes"]),
        (1.09, np.inf, ["confirms", "partial", "partial, trending to refute", "refutes"]),
    ],
)
def test_the_bands_that_an_interval_leaves_open(low, high, labels):
    assert bands_between(low, high, Bands()) == labels


def test_no_context_is_claimed_beyond_what_was_measured():
    found = effective_context([1000, 2000], [30, 30], [30, 30], ceiling=100_000)
    assert (found.chars, found.status) == (2000, "grid-limited")


def test_ties_and_undefined_draws_count_against_the_hypothesis():
    draws = np.array([2.0] * 90 + [1.0] * 4 + [np.nan] * 5)
    assert p_above(draws, 1) == 10 / 100
    assert percentile_interval(draws, 0.95) == [None, None]


def test_differences_that_do_not_vary_get_the_sign_flip_test():
    assert p_negative(np.full(6, -0.2)) == 1 / 64
    assert p_negative(np.zeros(6)) == 1
    assert p_negative(np.array([-0.2, -0.4, 0, -0.2, -0.6, -0.2])) == pytest.approx(stats.t.cdf(-np.sqrt(10), df=5))


def test_mcnemar_is_exact():
    assert mcnemar(1, 9) == pytest.approx(22 / 1024)
    assert mcnemar(0, 0) == 1
