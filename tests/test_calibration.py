"""A quick cut of benchmarks/calibration.py: synthetic reaches through the real planner, rounds and analysis."""

import calibration
import numpy as np


def test_planted_reaches_are_found(tmp_path):
    found = calibration.calibrate(tmp_path, seeds=4, per_seed=15, window=8192, resamples=500)

    def share(figure, rules=calibration.RULES):
        values = [value for rule in rules for value in found[rule][figure]]
        assert len(values) >= 5
        return np.mean(values)

    assert share("Its interval covers the truth") >= 0.93
    assert share("One model's interval covers the truth") >= 0.93
    assert share("False claims at 5%") <= 0.05
    assert share("That verdict names a wrong band") < 0.02
    for figure in ("the ratio is within 15%", "the interval spans under 1.4", "the middle of a band gets its verdict"):
        assert share(f"Both fail: {figure}", ["sharp"]) == 1


def test_with_lengths_that_double_a_reach_at_3_percent_is_found_on_a_fifth_of_the_text(tmp_path):
    found = calibration.calibrate(tmp_path, 1, 3, 32_768, needles=30, auto=True, share=0.03, resamples=500)
    assert np.mean(found["sharp"]["One model is measured within 15%"]) == 1
    for figures in found.values():
        assert max(figures[calibration.WORK]) < 0.2 and all(figures["Its interval covers the truth"])
