"""Known reaches are planted in a mock server, and found again through gates, rounds and report."""

import re

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from test_context_plan import synthetic_corpus

from ctxgate.harness.designs.context.refinement import MOST, further_lengths

CLAIM = '[[hypotheses]]\nlanguage = "en"\nratio = ["wide", "narrow"]\nadjudicate = true\n'


def context_of(prompt):
    return prompt.partition("follows it.\n\n")[2].rpartition("\n\nQuestion: ")[0]


def needle_in(prompt):
    found = re.search(r"project is (\S+)\. ", context_of(prompt))
    return found[1] if found else "I do not know."


@pytest.fixture
def planted(project, server):
    """Runs four needles in a window of 2,048 tokens. Each model reads contexts of up to its reach in characters."""
    synthetic_corpus(project.path / "text.jsonl", "Alpha")
    project.edit("sample:science-en.jsonl", "text.jsonl")
    project.edit("window = 400\n", "")
    project.edit("items = 2\ndepths = [0.1, 0.5, 0.9]\nsmaller = [0.5, 0.92]", "items = 4\ndepths = [0.1, 0.9]")
    project.add(CLAIM)

    def run(**reaches):
        def read(model, prompt, budget):
            return needle_in(prompt) if len(context_of(prompt)) <= reaches[model] else "I do not know."

        server.reader = server.reader or read
        project.run(copycat=False)
        return project.report()

    return run


def lengths_of(report, model, task="needle"):
    [curve] = [curve for curve in report["curves"] if (curve["model"], curve["task"]) == (model, task)]
    return [point["length"] for point in curve["points"]]


@pytest.mark.parametrize(
    ("wide", "narrow", "label"),
    [
        (1250, 320, "confirms"),
        (1550, 1000, "partial"),
        (600, 500, "partial, trending to refute"),
        (900, 900, "refutes"),
    ],
)
def test_a_planted_ratio_gets_its_verdict(planted, wide, narrow, label):
    report = planted(wide=wide, narrow=narrow)
    low, high = report["verdict"]["interval"]
    assert report["verdict"]["label"] == label and low < wide / narrow < high < 1.1 * low
    assert report["hypotheses"][0]["supported"] == (wide > narrow)


def test_without_further_rounds_the_interval_spans_the_gap(project, planted):
    project.edit("chunk = 32", "chunk = 32\nrefine = false")
    verdict = planted(wide=700, narrow=320)["verdict"]
    assert verdict["label"] == "undetermined" and verdict["interval"][0] < 1 < 700 / 320 < verdict["interval"][1]


def test_a_crossing_below_the_shortest_length_is_found_and_a_window_limited_model_costs_nothing(project, planted):
    project.edit("depths = [0.1, 0.9]", "depths = [0.1, 0.9]\nsmaller = [0.5, 0.92]")
    report = planted(wide=10**6, narrow=400)
    grid = project.plan()["lengths"]["needle"]["en"]
    assert grid[0] > 1000 and lengths_of(report, "wide") == [300, *grid]
    [found] = [e for e in report["effective_context"] if (e["model"], e["threshold"]) == ("narrow", 0.7)]
    assert found["interval"][0] <= 400 <= found["interval"][1] <= 1.03 * found["interval"][0]


def test_a_model_that_cannot_do_a_task_is_not_run_on_it(project, planted):
    project.edit("items = 0", "items = 4")
    report = planted(wide=10**6, narrow=10**6)
    assert {e["status"] for e in report["effective_context"] if e["task"] == "cloze"} == {"task-failed"}
    assert max(lengths_of(report, "wide", "cloze")) <= 300 and report["complete"]
    assert "“wide” cannot do cloze in English (0 of 12 right" in (project.run_dir / "report.md").read_text()


def test_a_model_that_reasons_at_length_loses_no_context(project, server, planted):
    project.edit("max_new_tokens = 20\nanswer_prefix = true\n", "")
    server.reader = lambda model, prompt, budget: needle_in(prompt) if budget >= 450 else ("<think>Well", budget)
    report = planted()
    assert {entry["status"] for entry in report["effective_context"]} == {"window-limited"}
    assert report["verdict"]["bound"] == "ceilings" and not report["verdict"]["withheld"]


def test_a_budget_that_long_contexts_use_up_withholds_the_verdict(project, server, planted):
    def read(model, prompt, budget):
        return ("<think>Well", budget) if model == "wide" and len(prompt) > 1500 else needle_in(prompt)

    server.reader = read
    report = planted()
    assert report["verdict"]["withheld"] == "cut-off answers" and "cut off or empty" in report["headline"][:50]


def test_the_seed_does_not_decide_between_two_nearly_equal_tokenizers(project, server, planted):
    tiny.model_folder(project.path / "narrow", size=1490)
    server.tokenizers["narrow"] = server.tokenizers["wide"]
    project.edit('path = "narrow"', 'path = "wide"\nserved_name = "narrow"\nmax_merges = 1220')
    project.edit("chunk = 32", "chunk = 32\nseed = 0")
    for seed in range(1, 4):
        project.edit(f"seed = {seed - 1}", f"seed = {seed}")
        [claim] = planted(wide=10**6, narrow=10**6)["hypotheses"]
        assert claim["ratio"] != 1 and claim["interval"][0] < 1 < claim["interval"][1] and not claim["supported"]


def test_a_model_that_reads_only_the_end_of_its_context(project, server, planted):
    def read(model, prompt, budget):
        distance = len(context_of(prompt).partition("project is")[2])
        return needle_in(prompt) if distance <= {"wide": 1200, "narrow": 500}[model] else "I do not know."

    server.reader = read
    low, high = planted()["verdict"]["interval"]
    assert 1.9 < low < 2.4 < high < 3


@given(st.lists(st.integers(0, 15), min_size=4, max_size=4), st.randoms())
def test_the_rounds_end_whatever_the_answers(counts, draws):
    found = {length: [count, 7] for length, count in zip([300, 5000, 25_000, 92_000], counts, strict=True)}
    while True:
        correct = np.array([found[length] for length in sorted(found)])
        new = further_lengths(sorted(found), correct, np.full_like(correct, 15), 0.7, (60, 92_000), len(found) - 4)
        if not new:
            break
        assert not found.keys() & new and min(new) >= 60 and max(new) < 92_000
        found |= {length: [draws.randint(0, 15), draws.randint(0, 15)] for length in new}
    assert len(found) <= 4 + MOST + 2


def test_a_model_that_only_copies_does_not_copy_the_cloze_blank(project):
    project.edit("window = 400", "window = 600")
    project.edit("items = 0", "items = 6")
    project.run()
    assert not any("__" in row["output"] for row in project.rows() if "control" not in row["id"])
    assert {e["status"] for e in project.report()["effective_context"] if e["task"] == "cloze"} == {"window-limited"}


def test_a_registered_study_asks_its_grid_alone_and_shows_its_reading_beside_the_verdict(project, planted):
    project.edit("chunk = 32", "chunk = 32\nregistered = true\nrefine = false")
    report = planted(wide=700, narrow=320)
    assert lengths_of(report, "wide") == project.plan()["lengths"]["needle"]["en"]
    assert (report["verdict"]["label"], report["verdict"]["registered"]["label"]) == ("undetermined", "refutes")
    assert "which allows for the items alone, has no width" in (project.run_dir / "report.md").read_text()


def test_lengths_that_step_over_the_anchor_still_find_the_crossing(project, preview, planted):
    ceiling = preview().manifest.ceilings["narrow"]["en"]
    project.edit("chunk = 32", "chunk = 32\nrefine = true")
    project.edit("depths = [0.1, 0.9]", f"depths = [0.1, 0.9]\nlengths = [500, {int(0.97 * ceiling)}]")
    assert planted(wide=2000, narrow=1000)["verdict"]["label"] == "confirms"


def test_a_model_with_a_tiny_window_takes_no_result_from_the_others(project, planted):
    project.edit("depths = [0.1, 0.9]", "depths = [0.1, 0.9]\nlengths = [500, 2500]")
    project.edit("chunk = 32", "chunk = 32\nrefine = true")
    project.edit(
        "[languages.en]", '[models.tiny]\npath = "narrow"\nserved_name = "narrow"\nwindow = 260\n[languages.en]'
    )
    report = planted(wide=2000, narrow=1000)
    assert report["verdict"]["label"] == "confirms" and report["effective_context"][-1]["status"] == "window-limited"


def test_no_contrast_is_tested_on_a_task_that_a_model_cannot_do(project, planted):
    project.edit("items = 0", "items = 4")
    project.add('[[hypotheses]]\ntask = "cloze"\nlanguage = "en"\ndifference = ["narrow", "wide"]')
    claim = planted(wide=10**6, narrow=10**6)["hypotheses"][1]
    assert (claim["withheld"], claim["p"], claim["length"]) == ("no common length", 1, None)


def test_a_task_whose_answers_are_all_cut_off_is_not_called_impossible(project, server, planted):
    project.edit("items = 0", "items = 4")
    server.reader = lambda model, prompt, budget: ("<think>Well", budget) if "____" in prompt else needle_in(prompt)
    planted()
    text = (project.run_dir / "report.md").read_text()
    assert "Either max_new_tokens is too small" in text and "cannot do cloze" not in text
