"""Whole reports on synthetic runs with known answers, at the size of the published studies."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.analysis.report import render
from ctxgate.analysis.report.compose import compose
from ctxgate.analysis.report.write import write_report
from ctxgate.fixtures.synthetic import context_run, pairs_run
from ctxgate.harness.designs.context.lengths import grid_lengths
from ctxgate.records.rows import Row
from ctxgate.records.settings import Hypothesis
from ctxgate.tasks.needle import Needle

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=8)
# (Polish, assist) cells of 184, 33, 68 and 315, with 273 right in English.
PUBLISHED_COUNTS = {"111": 150, "011": 34, "110": 15, "010": 18, "101": 50, "001": 18, "100": 58, "000": 257}


def summary_of(folder):
    return load_run(folder).findings.model_dump(by_alias=True)


def document_of(folder):
    return compose(load_run(folder))


def rewrite_rows(path, change):
    rows = [Row.model_validate_json(line) for line in path.read_text().splitlines()]
    path.write_bytes(b"".join(row.model_copy(update=change(row) or {}).line() for row in rows))


def perfect(model, cell):
    return cell.length > 0


def fading(seed=0):
    """`pl` loses needles past 60,000 characters, each needle at its own length; `original` stays perfect."""

    def correct(model, cell):
        reach = random.Random(f"{seed} {cell.item}").uniform(60_000, 130_000) * (0.7 + 0.5 * (cell.depth or 0))
        return cell.length > 0 and (model == "original" or cell.length < reach)

    return correct


@pytest.mark.parametrize("percent", range(105, 221, 5))
def test_two_perfect_models_give_exactly_the_ceiling_ratio(tmp_path, percent):
    ceilings = {"original": {"pl": 75_300}, "pl": {"pl": 753 * percent}}
    lengths = grid_lengths([75_300, 753 * percent], Needle.Settings().smaller, Needle.Settings().larger, 0.92, 0.05)
    hypotheses = [Hypothesis(language="pl", ratio=["pl", "original"], adjudicate=True)]
    found = summary_of(
        context_run(tmp_path, perfect, ceilings=ceilings, lengths={"needle": {"pl": lengths}}, hypotheses=hypotheses)
    )
    assert found["verdict"]["ratio"] == percent / 100
    assert (found["verdict"]["registered"]["label"] == "confirms") == (percent >= 180)
    low, high = found["verdict"]["interval"]
    assert 0.95 * percent < 100 * low < percent < 100 * high < 1.05 * percent
    assert (found["verdict"]["label"] == "undetermined") == (percent in (110, 130, 180))


def test_perfect_models_are_said_to_measure_the_window(tmp_path):
    found = summary_of(context_run(tmp_path, perfect))
    text = render.markdown(document_of(tmp_path))
    assert [entry["p_holm"] for entry in found["hypotheses"]] == pytest.approx([3 / 10_001, 3 / 10_001, 1])
    assert "from their tokenizers and windows alone" in text and "Synthetic data" in text


@pytest.mark.figures
def test_report_of_a_fading_model(tmp_path, snapshot):
    report = write_report(context_run(tmp_path, fading()))
    assert report.findings.verdict.bound == "upper"
    assert (tmp_path / "report.md").read_text() == snapshot
    assert {path.suffix for path in (tmp_path / "figures").glob("[!.]*")} == {".svg", ".pdf"}


@seeded
@given(st.integers())
def test_row_order_does_not_matter(tmp_path_factory, seed):
    folder = context_run(tmp_path_factory.mktemp("run"), fading())
    before = summary_of(folder)
    for path in folder.glob("rows/*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(random.Random(seed).sample(lines, len(lines))))
    assert summary_of(folder) == before


@seeded
@given(st.integers())
def test_swapping_the_models_inverts_the_ratio(tmp_path_factory, seed):
    both = [Hypothesis(language="pl", ratio=pair) for pair in (["pl", "original"], ["original", "pl"])]
    forward, backward = summary_of(context_run(tmp_path_factory.mktemp("run"), fading(seed), hypotheses=both))[
        "hypotheses"
    ]
    assert forward["ratio"] == pytest.approx(1 / backward["ratio"])
    assert forward["interval"] == pytest.approx([1 / limit for limit in reversed(backward["interval"])])


def test_a_model_that_starts_below_the_threshold_has_no_ratio(tmp_path):
    found = summary_of(context_run(tmp_path, lambda model, cell: cell.length > 0 and model == "pl"))
    assert found["verdict"]["label"] == "undetermined"
    assert [(entry["ratio"], entry["p"]) for entry in found["hypotheses"][:2]] == [(None, 1), (None, 1)]
    assert "“original” is too often wrong even in the shortest context" in document_of(tmp_path).notices[1]


def test_a_verdict_that_rests_on_one_needle_says_so(tmp_path):
    def correct(model, cell):
        return cell.length > 0 and (model == "original" or cell.length < 60_000 or cell.item > 1)

    found = summary_of(context_run(tmp_path, correct))
    assert found["verdict"]["without_each_needle"] == ["partial", "partial", *["refutes"] * 4]
    assert "does not survive" in render.markdown(document_of(tmp_path))


def test_a_model_that_sits_on_the_threshold_gets_a_wide_interval(tmp_path):
    found = summary_of(context_run(tmp_path, lambda _, cell: cell.length > 0 and cell.item < 7))
    entry = next(e for e in found["effective_context"] if (e["task"], e["threshold"]) == ("cloze", 0.70))
    assert entry["status"] == "window-limited" and entry["interval"][0] == 0 and entry["interval"][1] > entry["anchor"]


def test_a_cloze_item_that_one_model_knows_is_dropped_for_both(tmp_path):
    def correct(model, cell):
        return cell.length > 0 or (model, cell.task, cell.language, cell.item) == ("pl", "cloze", "en", 3)

    found = summary_of(context_run(tmp_path, correct))
    assert found["dropped_cloze_items"] == [{"task": "cloze", "language": "en", "item": 3, "answered_by": ["pl"]}]
    assert [c["items"] for c in found["curves"] if c["task"] == "cloze"] == [9, 9, 10, 10]


@pytest.mark.parametrize("kept", [0, 100])
def test_an_incomplete_run_gets_curves_and_no_verdict(tmp_path, kept):
    rows = context_run(tmp_path, perfect) / "rows" / "pl.jsonl"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:kept]))
    found = write_report(tmp_path).findings.model_dump()
    assert (found["complete"], found["verdict"], found["hypotheses"]) == (False, None, [])
    assert {p["within_window"]["accuracy"] for curve in found["curves"] for p in curve["points"]} == {1, None}


def test_an_export_gives_every_number_and_no_text(tmp_path):
    folder = context_run(tmp_path / "run", fading())
    export_run(folder, tmp_path / "bundle")
    original, exported = summary_of(folder), summary_of(tmp_path / "bundle")
    for entry in original["wrong_answers"]:
        del entry["gold"], entry["extracted"], entry["output"]
    assert exported == original
    assert not any(
        b"48291" in path.read_bytes() or b"It is" in path.read_bytes() for path in tmp_path.glob("bundle/**/*.*")
    )


@pytest.mark.figures
def test_markup_in_an_output_stays_text(tmp_path):
    attack = "<script>alert(1)</script> \x1b[31m [bold red]x[/] ![a](b) | $a$"
    rows = context_run(tmp_path, perfect, name=attack) / "rows" / "pl.jsonl"
    rewrite_rows(rows, lambda row: row.id == "needle/en/0/3872/0.1" and {"output": attack})
    write_report(tmp_path)
    page, markdown = ((tmp_path / name).read_text() for name in ("report.html", "report.md"))
    assert "<script" not in page + markdown and "\x1b" not in page + markdown and "![a](b)" not in markdown
    assert page.count("&lt;script&gt;alert(1)") == 3
    assert "\\x1b[31m [bold red]x[/]" in render.plain([attack], 200)


def test_synthetic_counts_give_the_published_pairs_figures(tmp_path):
    [result] = summary_of(pairs_run(tmp_path, {"model": PUBLISHED_COUNTS}))["results"]
    assert [found["correct"] for found in result["accuracy"].values()] == [273, 217, 252]
    assert [round(found["accuracy"], 4) for found in result["accuracy"].values()] == [0.4550, 0.3617, 0.4200]
    assert [round(result[key]["value"], 4) for key in ("gain", "gap", "recovery")] == [0.0583, 0.0933, 0.6250]
    assert result["gain"]["interval"] == pytest.approx([0.0260, 0.0910], abs=0.004)
    assert (result["gain"]["only_first"], result["gain"]["only_second"]) == (68, 33)
    assert result["recovery"]["interval"][0] < 0.625 < result["recovery"]["interval"][1]


@pytest.mark.parametrize(
    ("patterns", "value"),
    [({"010": 20, "111": 80}, None), ({"111": 100}, None), ({"101": 11, "011": 10, "000": 79}, 11)],
)
def test_recovery_needs_a_gap(tmp_path, patterns, value):
    [result] = summary_of(pairs_run(tmp_path, {"model": patterns}))["results"]
    assert result["recovery"] == {"value": pytest.approx(value), "interval": None}


def test_report_of_two_arms_with_exclusions(tmp_path, snapshot):
    arms = {"control": PUBLISHED_COUNTS, "transplant": {"111": 150, "000": 450}}
    found = write_report(
        pairs_run(tmp_path, arms, exclusions={"synthetic": [str(n) for n in range(50)]})
    ).findings.model_dump()
    assert found["results"][0]["without_excluded"]["accuracy"]["source"]["correct"] == 223
    assert found["comparisons"][0]["accuracy"]["target"]["value"] == (150 - 217) / 600
    assert [result["letters"]["target"]["beats_constant"] for result in found["results"]] == [True, False]
    assert (tmp_path / "report.md").read_text() == snapshot


def test_the_pairs_headline_speaks_of_every_model(tmp_path):
    headline = document_of(pairs_run(tmp_path, {"one": PUBLISHED_COUNTS, "two": PUBLISHED_COUNTS})).headline
    assert "On synthetic, “one” is right" in headline and "On synthetic, “two” is right" in headline


def test_three_pairs_get_no_interval(tmp_path):
    [result] = summary_of(pairs_run(tmp_path, {"model": {"101": 3}}))["results"]
    assert result["recovery"] == {"value": 1, "interval": None} and result["gap"]["interval"] is None
    assert "too few for any claim" in document_of(tmp_path).headline


def test_pairs_that_all_agree_get_intervals_with_a_width(tmp_path):
    [same] = summary_of(pairs_run(tmp_path / "same", {"model": {"111": 100}}))["results"]
    assert same["gain"]["interval"] == pytest.approx([-0.0362, 0.0362], abs=1e-4)
    [whole] = summary_of(pairs_run(tmp_path / "whole", {"model": {"101": 40, "111": 60}}))["results"]
    assert whole["recovery"]["interval"][0] < 1 < whole["recovery"]["interval"][1]


def reaches(**limits):
    return lambda model, cell: 0 < cell.length <= limits[model]


def test_two_models_that_fail_in_one_gap_of_the_grid_get_no_verdict(tmp_path):
    verdict = summary_of(context_run(tmp_path, reaches(pl=18_000, original=4_500)))["verdict"]
    assert (verdict["ratio"], verdict["registered"]["label"], verdict["label"]) == (1, "refutes", "undetermined")
    assert verdict["interval"][1] > 4 and len(verdict["possible"]) == 4


@pytest.mark.parametrize(
    ("limits", "bound", "label", "possible"),
    [
        ({"pl": 10**6, "original": 20_000}, "lower", "confirms", 1),
        ({"pl": 10**6, "original": 60_000}, "lower", "undetermined", 2),
        ({"pl": 20_000, "original": 10**6}, "upper", "refutes", 1),
        ({"pl": 100_000, "original": 10**6}, "upper", "undetermined", 3),
    ],
)
def test_a_bound_settles_only_the_side_that_it_bounds(tmp_path, limits, bound, label, possible):
    verdict = summary_of(context_run(tmp_path, reaches(**limits)))["verdict"]
    assert (verdict["bound"], verdict["label"], len(verdict["possible"])) == (bound, label, possible)


def test_ceilings_one_character_apart_support_no_claim(tmp_path):
    shape = {
        "ceilings": {"pl": {"pl": 3892}, "original": {"pl": 3891}},
        "lengths": {"needle": {"pl": [200, 3580, 3581]}},
    }
    hypotheses = [Hypothesis(language="pl", ratio=["pl", "original"])]
    [claim] = summary_of(context_run(tmp_path, perfect, hypotheses=hypotheses, **shape))["hypotheses"]
    assert claim["bound"] == "ceilings" and claim["p"] > 0.2 and claim["plain_p"] < 0.001


@pytest.mark.parametrize("needles", [1, 3])
def test_too_few_needles_get_no_claim(tmp_path, needles):
    found = summary_of(context_run(tmp_path, reaches(pl=10**6, original=20_000), needles, 1))
    assert (found["verdict"]["label"], found["verdict"]["withheld"]) == ("undetermined", "too few items")
    assert not any(entry["supported"] or entry["interval"] for entry in found["hypotheses"])
    assert not any(entry["interval"] for entry in found["effective_context"])


@pytest.mark.parametrize("answer", [{"output": "<think>It is", "stop": "budget"}, {"output": " "}])
def test_answers_that_are_cut_off_or_empty_withhold_the_verdict(tmp_path, answer):
    folder = context_run(tmp_path, reaches(pl=10**6, original=20_000))
    assert summary_of(folder)["verdict"]["label"] == "confirms"
    rewrite_rows(folder / "rows" / "original.jsonl", lambda row: "111222" in row.output and answer)
    verdict = summary_of(folder)["verdict"]
    assert (verdict["label"], verdict["withheld"]) == ("undetermined", "cut-off answers")
    assert document_of(folder).headline.startswith("Answers that were cut off or empty leave open the claim")


def test_a_few_cut_off_answers_that_move_nothing_leave_the_verdict(tmp_path):
    folder = context_run(tmp_path, perfect)
    rewrite_rows(
        folder / "rows" / "pl.jsonl", lambda row: row.id == "needle/pl/0/18839/0.1" and {"output": "", "stop": "budget"}
    )
    assert summary_of(folder)["verdict"]["label"] == "partial"


def test_needles_that_are_known_without_their_context_withhold_the_verdict(tmp_path):
    found = summary_of(context_run(tmp_path, lambda model, cell: cell.length > 0 or cell.task == "needle"))
    assert (found["verdict"]["label"], found["verdict"]["withheld"]) == ("undetermined", "failed recheck")
    assert not any(entry["supported"] for entry in found["hypotheses"])


def test_the_contrast_has_one_direction_and_takes_the_largest_length_that_both_fit(tmp_path):
    folder = context_run(
        tmp_path, perfect, ceilings={"original": {"en": 113_897, "pl": 75_356}, "pl": {"en": 83_627, "pl": 115_473}}
    )
    contrasts = summary_of(folder)["contrasts"]
    assert {tuple(entry["models"]) for entry in contrasts} == {("pl", "original")}
    assert contrasts[0]["length"] == 83_627 and contrasts[0]["interval"][0] < 0 < contrasts[0]["interval"][1]


def test_the_table_of_samples(tmp_path):
    samples = load_run(context_run(tmp_path, fading())).samples
    assert len(samples) == 2 * (690 + 32)
    line = samples.set_index(["model", "id"]).loc["pl", "needle/pl/1/3768/0.5"]
    assert (line.task, line.language, line.length, line.output, line.outcome) == (
        "needle",
        "pl",
        3768,
        "It is 482914.",
        "correct",
    )
    assert samples[samples.length > 0].groupby("model").correct.mean().between(0.5, 1).all()
