"""Reaches are planted in a mock server's readers, and found again on the harder tasks with lengths that double."""

import json
import re

import pytest
import readers
import tiny
from test_context_plan import synthetic_corpus
from test_rounds import lengths_of

from ctxgate.harness.designs.context.doubling import doubling_lengths, has_clearly_failed
from ctxgate.harness.run import same_model
from ctxgate.harness.study.wording import wording_for
from ctxgate.records.settings import ContextInference
from ctxgate.tasks.built_in import CONTEXT_TASKS

WORDING = {key: text for task in CONTEXT_TASKS.values() for key, text in wording_for(task, "en", {}).items()}


@pytest.fixture
def planted(project, server):
    """Runs one task in a window of 4,096 tokens. Beyond its reach in characters, a model gives the `wrong` answer."""
    for name, size in (("wide", 1500), ("narrow", 500)):
        tiny.model_folder(project.path / name, size=size, max_position_embeddings=8192)
    synthetic_corpus(project.path / "text.jsonl", "Alpha")
    project.edit("sample:science-en.jsonl", "text.jsonl")
    project.edit("window = 400\n", "window = 4096\n")
    project.edit("items = 2\n", "items = 0\n")

    def run(task, wrong="I do not know.", **reaches):
        def read(model, prompt, budget):
            context, question = readers.parts(WORDING, prompt.partition("user\n")[2].partition("\nassistant")[0])
            needles = readers.found("project is {value}.", context)
            if len(needles) == 1 or not re.search(rf"{readers.NAME}|^Who", question):
                return "".join(needles) or "I do not know."  # a gate's needle
            if len(context) > reaches[model]:
                return wrong
            return readers.IDEAL[task](WORDING, context, question) or "None."

        server.reader = read
        project.run(copycat=False)
        return project.report()

    return run


def effective(report, model, threshold=0.7):
    [found] = [e for e in report["effective_context"] if (e["model"], e["threshold"]) == (model, threshold)]
    return found


@pytest.mark.parametrize("task", readers.IDEAL)
def test_a_planted_ratio_is_found_on_each_task_and_nothing_long_is_asked(project, planted, task):
    project.add(f'[{task}]\n[[hypotheses]]\ntask = "{task}"\nlanguage = "en"\nratio = ["wide", "narrow"]')
    project.add("adjudicate = true")
    report = planted(task, wide=2700, narrow=1300)
    low, high = report["verdict"]["interval"]
    assert report["verdict"]["label"] == "confirms" and low < 2700 / 1300 < high < 1.1 * low
    assert (max(lengths_of(report, "wide", task)), max(lengths_of(report, "narrow", task))) == (4000, 2000)
    for found, reach in zip(report["relative_context"], (2700, 1300), strict=True):
        assert found["interval"][0] <= reach <= found["interval"][1] and found["threshold"] == 0.85
    assert all(c["without_context"]["accuracy"] <= c["chance"] for c in report["controls"])


def test_a_model_that_never_fails_is_followed_to_its_anchor_and_shown_beside_its_own_window(project, planted):
    project.add("[multikey]\nitems = 5")
    report = planted("multikey", wide=10**6, narrow=700)
    wide = effective(report, "wide")
    assert wide["status"] == "window-limited" and lengths_of(report, "wide", "multikey")[-1] == wide["anchor"]
    window = report["windows"][0]
    assert window["tokens"] == 8192 and window["chars"] / wide["ceiling"] == pytest.approx(2.03, abs=0.05)
    assert (project.run_dir / "report.md").read_text().partition("![")[2].startswith("overview]")


def test_a_model_that_never_answers_fails_the_absent_task_though_half_its_answers_are_right(project, planted):
    project.add("[absent]\nitems = 10")
    report = planted("absent", wrong="0", wide=1500, narrow=0)
    assert {effective(report, "narrow", t)["status"] for t in (0.5, 0.7, 0.85)} == {"task-failed"}
    assert effective(report, "wide", 0.5)["status"] == "within-chance"
    assert effective(report, "wide")["chars"] == pytest.approx(1500, rel=0.03)


def test_listed_lengths_are_exactly_those_asked_in_every_language(project, planted):
    project.edit("[languages.en]", '[languages.es]\ncorpora = ["text.jsonl"]\n[languages.en]')
    project.add("[multikey]\nitems = 5\nlengths = [1000, 4000]")
    found = project.read_plan_json()
    assert found["lengths"] == {"multikey": {"es": [1000, 4000], "en": [1000, 4000]}} and not found["refine"]
    project.edit('[languages.es]\ncorpora = ["text.jsonl"]\n', "")
    report = planted("multikey", wide=2000, narrow=2000)
    assert lengths_of(report, "wide", "multikey") == [300, 1000, 4000]
    assert effective(report, "wide")["interval"] == [1000, 4000]


def test_more_items_keep_every_row(project, server, planted):
    project.add("[multikey]\nitems = 7")
    planted("multikey", wide=2700, narrow=700)
    before, asked = project.rows(), len(server.seen)
    project.edit("items = 7", "items = 12")
    planted("multikey", wide=2700, narrow=700)
    assert all(row in project.rows() for row in before)
    assert (
        len(server.seen) - asked - 2 * len(same_model.PROMPTS)
        == len(project.rows()) - len(before)
        == len(before) * 5 // 7
    )


def test_a_threshold_that_guessing_reaches_is_refused(project):
    project.add("[hops]\nchains = 2\n[analysis]\nprimary = 0.5")
    project.edit("window = 400", "window = 2000")
    status, output = project.command("plan", project.study)
    assert status == 1 and "hops: a guess is right 50% of the time" in output


def test_the_lengths_double_from_the_baseline_to_the_anchor():
    assert doubling_lengths(300, 9000) == [500, 1000, 2000, 4000, 9000]
    assert doubling_lengths(900, 950) == [950]


@pytest.mark.parametrize(
    ("correct", "failed"),
    [([30, 29], False), ([30, 19], False), ([30, 10], True), ([30, 15], False), ([30, 17, 16, 17], True)],
)
def test_when_a_model_has_clearly_failed(correct, failed):
    assert has_clearly_failed([(count, 30) for count in correct], ContextInference(), 0.2) == failed


def test_plan_gives_the_precision_the_items_for_a_wanted_one_and_the_hours(project):
    project.edit("window = 400", "window = 2000")
    project.add("[multikey]\nitems = 20")
    output = project.command("plan", project.study, "--json", "--time", "--precision=30")[1]
    found = json.loads(output[output.index("{") :])
    margins = {entry["fails"]: entry for entry in found["precision"] if entry["task"] == "multikey"}
    assert margins["at once"]["margin"] < 0.02 < margins["quickly"]["margin"] < margins["slowly"]["margin"]
    hours = found["hours"]["wide"]
    assert 0 < hours["prompts_if_it_fails_at"]["0.03"] < hours["prompts_if_it_fails_at"]["0.25"] and hours["gates"] > 0
    project.edit("items = 20", f"items = {margins['slowly']['items_needed']}")
    assert re.search(r"multikey .* ±30% ", project.command("plan", project.study)[1])
