"""The prompts of a context study are what the protocol says."""

import dataclasses
import itertools
import json
import random
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from ctxgate.fixtures.synthetic import CEILINGS, LENGTHS
from ctxgate.harness.designs.context.lengths import find_ceiling, grid_lengths
from ctxgate.harness.run import sizing
from ctxgate.harness.study.load import load_study
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.blanks import blanks
from ctxgate.tasks.contract import Text
from ctxgate.tasks.filler import Filler
from ctxgate.tasks.passages import Passage


def synthetic_corpus(path, tag, documents=150):
    draws, words = random.Random(tag), " ".join(d["text"] for d in tiny.documents("en")).lower().split()
    words = [word for word in words if word.isalpha()]

    def sentence():
        amount = f" {draws.randint(3000, 99999)} units" * (draws.random() < 0.3)
        return f"{tag} {' '.join(draws.choices(words, k=7))}{amount}."

    rows = (
        {"title": f"{tag} {draws.choice(words)}", "text": " ".join(sentence() for _ in range(8))}
        for _ in range(documents)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def protocol(project):
    """The protocol's default grid, on two synthetic corpora."""
    for name in ("wide", "narrow"):
        tiny.model_folder(project.path / name, size={"wide": 1500, "narrow": 500}[name], max_position_embeddings=6000)
    synthetic_corpus(project.path / "a.jsonl", "Alpha")
    synthetic_corpus(project.path / "b.jsonl", "Beta")
    models = '[models.wide]\npath = "wide"\n[models.narrow]\npath = "narrow"\n'
    project.study.write_text(
        f'prompt_limit = 5936\n[needle]\nitems = 6\n{models}[languages.en]\ncorpora = ["a.jsonl", "b.jsonl"]\n'
    )
    return project


def contexts(plan, task):
    for cell in plan.manifest.cells:
        if cell.task == task and cell.length:
            prompt = plan.prompts[cell.id]
            message = prompt.text().message
            yield cell, prompt, message[message.index("\n\n") + 2 : message.rindex("\n\nQuestion: ")]


def test_the_published_ceilings_give_the_published_grid():
    study, prompts = load_study("bielik").settings, 0
    tasks = {name: table.settings for name, table in study.tasks.items()}
    for (name, task), language in itertools.product(tasks.items(), ("en", "pl")):
        ceilings = [found[language] for found in CEILINGS.values()]
        lengths = grid_lengths(ceilings, task.smaller, task.larger, study.anchor, study.merge_within)
        assert lengths == LENGTHS[name][language]
        prompts += len(lengths) * len(task.depths) * task.items
    assert (prompts, len(study.languages) * sum(task.items for task in tasks.values())) == (690, 32)


@given(st.lists(st.integers(200, 5000), min_size=1, max_size=5), st.integers(1, 9000))
def test_the_ceiling_is_the_worst_case(limits, guess):
    assert find_ceiling([partial(int.__ge__, limit) for limit in limits], 100, guess) == min(limits)


def test_needle_prompts(protocol, preview):
    plan, streams = preview(), {}
    assert sum(not cell.length for cell in plan.manifest.cells) == 16
    for cell, prompt, context in contexts(plan, "needle"):
        assert re.fullmatch(r"\d{6}" if cell.item % 2 else r"[A-Z]{3}-\d{4}", prompt.gold)
        assert len(context) == cell.length == cell.realised_length and prompt.text().message.count(prompt.gold) == 1
        needle = re.search(rf"(?:^|(?<=\. )|(?<=\n\n))The [a-z ]+ \w+ project is {prompt.gold}\. ", context)
        filler = context.replace(needle[0], "")
        assert cell.realised_depth == pytest.approx(needle.start() / len(filler), abs=1e-4)
        assert abs(cell.realised_depth - cell.depth) * len(filler) < 60
        assert filler.startswith(streams.get(cell.item, ""))
        streams[cell.item] = filler
    for filler in streams.values():
        assert max(Counter(re.findall(r"[AB][^.]+\.", filler)).values()) == 1
        assert 0.4 < filler[:3000].count("Alpha") / len(re.findall("Alpha|Beta", filler[:3000])) < 0.6
    assert len({filler[:200] for filler in streams.values()}) == 6


def test_cloze_prompts(protocol, preview):
    plan, shared = preview(), Counter()
    for cell, prompt, context in contexts(plan, "cloze"):
        message = prompt.text().message
        title, sentence = re.search(r'document "(.+)":\n(.+)\n', message).groups()
        assert len(context) == cell.length and message.count(prompt.gold) == 1
        start = context.rindex("## ", 0, context.index(sentence.replace("____", prompt.gold)))
        size = context.index("\n\n", start) + 2 - start
        assert context[start:].startswith(f"## {title}\n") and abs(start / (len(context) - size) - cell.depth) <= 0.03
        shared[cell.length, context] += 1
    longest = plan.manifest.lengths["cloze"]["en"][-1]
    assert sum(length == longest for length, _ in shared) <= 5 and sum(shared.values()) == 30 * 5


def test_many_needles_at_one_depth_each(protocol, preview):
    protocol.edit("items = 6", "items = 15\nevery_depth = false\nlengths = [4000]")
    found = [entry for entry in contexts(preview(), "needle") if entry[0].length == 4000]
    assert Counter(cell.depth for cell, _, _ in found) == dict.fromkeys([0.1, 0.3, 0.5, 0.7, 0.9], 3)
    assert all(abs(context.index(prompt.gold) / len(context) - cell.depth) < 0.03 for cell, prompt, context in found)


def test_overflow_never_reaches_a_model(project, preview):
    plan = preview()
    limit, codec = plan.manifest.models["narrow"].prompt_limit, plan.codecs["narrow"]
    edge = partial(dataclasses.replace, plan.probes("narrow", "en").longest)
    sizes = {len(codec.encode(Text("~" * n))): edge(text=partial(Text, "~" * n)) for n in range(1, limit)}
    assert [len(plan.request("narrow", sizes[size]).ids) for size in (limit - 1, limit)] == [limit - 1, limit]
    with pytest.raises(CtxgateError, match="over the limit"):
        plan.request("narrow", sizes[limit + 1])
    reaching = {sample.id for group in plan.groups("narrow").values() for sample in group}
    assert reaching == {cell.id for cell in plan.manifest.cells if cell.tokens["narrow"] <= limit} != set(plan.prompts)


@pytest.mark.parametrize(
    ("settings", "limit", "budget"),
    [
        ("window = 2000\nmax_new_tokens = 900", 1100, 900),
        ("window = 1024", 768, 256),
        ("window = 1024\nanswer_prefix = true", 960, 64),
    ],
)
def test_every_prompt_has_room_for_the_whole_budget(project, preview, settings, limit, budget):
    project.edit("window = 400\nmax_new_tokens = 20\nanswer_prefix = true", settings)
    plan = preview()
    assert plan.manifest.models["wide"].prompt_limit == limit
    assert {request.max_new_tokens for request, _ in plan.schedule("wide", 32)} == {budget}


def test_with_a_prompt_limit_of_its_own_the_window_caps_the_budget(project, preview):
    project.edit("max_new_tokens = 20", "max_new_tokens = 1024\nprompt_limit = 336")
    plan = preview()
    request = plan.request("wide", plan.probes("wide", "en").longest)
    assert len(request.ids) + request.max_new_tokens == 400


def test_turning_cloze_off_moves_no_needle(protocol, preview):
    def needles(plan):
        return {cell.id: cell.requests for cell in plan.manifest.cells if cell.task == "needle"}

    with_cloze = preview()
    protocol.edit("items = 6", "items = 6\n[cloze]\nitems = 0")
    assert needles(preview()) == needles(with_cloze)


def test_the_registered_protocol_has_one_ceiling_and_asks_its_grid_alone(protocol, preview):
    protocol.edit("prompt_limit", "registered = true\nprompt_limit")
    manifest = preview().manifest
    assert manifest.task_ceilings["needle"] == manifest.task_ceilings["cloze"]
    for task, lengths in manifest.lengths.items():
        assert {cell.length for cell in manifest.cells if cell.task == task} == {0, *lengths["en"]}


def test_lengths_in_characters(project, preview):
    project.edit("smaller = [0.5, 0.92]", "lengths = [500, 200]")
    assert {cell.length for cell in preview().manifest.cells} == {0, 200, 500}


def test_item_sets_are_nested(protocol, preview):
    def targets():
        return {(s.factors["task"], s.factors["item"]): s.gold for s in preview().prompts.values()}

    many = targets()
    protocol.edit("items = 6", "items = 4\n[cloze]\nitems = 6")
    few = targets()
    assert len(few) == 10 and few.items() <= many.items()


def test_prompts_do_not_depend_on_the_hash_seed(project):
    project.edit("items = 0", "items = 2")
    for seed in "12":
        assert project.command("plan", project.study, "--prompts", seed, PYTHONHASHSEED=seed)[0] == 0
    assert (project.path / "1").read_bytes() == (project.path / "2").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("window = 400", "window = 90", "too small for wide"),
        ("window = 400", "window = 60", "leaves no room"),
        ("max_new_tokens = 20", "max_new_tokens = 1024", r"1024 kept for the answer \(max_new_tokens\)"),
        ("smaller = [0.5, 0.92]", "lengths = [20]", "20 characters cannot hold one item"),
        ("window = 400", "window = 4000", "more than the 2048 tokens"),
        ("items = 0", "items = 200", r"give \d+ cloze items, and 200 are needed"),
        (
            '"sample:science-en.jsonl"',
            '"sample:science-en.jsonl", "mine.txt"',
            r"mine.txt is too short.*about [\d,]+ are needed",
        ),
    ],
)
def test_impossible_plans_are_errors(project, preview, old, new, said):
    (project.path / "mine.txt").write_text("Only one sentence stands here.")
    project.edit(old, new)
    with pytest.raises(CtxgateError, match=said):
        preview()


@pytest.mark.parametrize(
    ("sentence", "values"),
    [
        ("The furnace was held at 437 K for a day.", ["437"]),
        ("Zużyto średnio 23,65 ml zasady.", ["23,65"]),
        ("We trained the network on CIFAR-100 for a day.", ["CIFAR-100"]),
        ("The survey was repeated in 1994 and again later.", []),
        ("This has been shown many times before [123].", []),
        ("The details are given in Section 3.12 of the text.", []),
        ("The sample held 1,234 cells and 12 000 spores in all.", []),
        ("Only 42 of them were at the level of 0.05 or less.", []),
        ("The range of 100-200 was searched by the program.", []),
    ],
)
def test_which_values_are_blanked(sentence, values):
    assert [blank.value for blank in blanks(Passage("Title", (sentence,)))] == values


@pytest.mark.parametrize(("hours", "counts"), [(18.1, (4, 6)), (18, (6, 10)), (9, (6, 10)), (8.9, (8, 10))])
def test_the_sizing_rule(hours, counts):
    found = load_study("bielik").settings.choose_counts(hours)
    assert (found.needles, found.cloze_items) == counts


def test_the_cost_model_recovers_known_costs():
    tokens = [1000, 15_000, 30_000]
    work = np.array([[count, count * n, count * n * n] for count, n in zip((16, 2, 1), tokens, strict=True)])
    assert sizing.fit_rates(work, work @ [2, 1e-3, 1e-7]) == pytest.approx([2, 1e-3, 1e-7])


def test_default_item_counts_do_not_depend_on_a_timing_trial(project, monkeypatch):
    project.edit("items = 2\n", "")
    project.edit("items = 0\n", "")
    monkeypatch.delattr(sizing, "project_hours")
    assert project.gates().ret == 0
    fingerprint = project.plan()["fingerprint"]
    assert (project.plan()["sizing"], fingerprint["needle.items"], fingerprint["cloze.items"]) == (None, 6, 10)


def test_a_stored_run_keeps_the_counts_that_a_timing_trial_chose(project):
    project.edit("items = 2\n", "")
    project.edit("items = 0\n", "")
    project.add("[sizing]")
    project.run()
    rows = project.rows()
    project.edit("[sizing]", "")
    project.run()
    assert project.plan()["fingerprint"]["needle.items"] == 8 and project.rows() == rows


@pytest.mark.parametrize("setting", ["registered = true", "[sizing]"])
def test_sizing_is_frozen_in_the_plan(project, preview, monkeypatch, setting):
    project.edit("items = 2\n", "")
    project.edit("items = 0\n", "")
    project.edit("[needle]", f"{setting}\n[needle]")
    assert project.gates().ret == 0
    monkeypatch.setattr(sizing, "project_hours", lambda *_: 100)
    assert project.gates().ret == 0
    assert preview().study.tasks["needle"].settings.items == preview().manifest.sizing.needles == 8


def test_a_needle_stands_in_one_place_whichever_lengths_were_built_before():
    passages = [Passage("", (f"Passage {n} begins. ", "It ends here.")) for n in range(9)]
    grown = Filler(iter(passages))
    grown.plant([], 200)
    for length in range(2, 150):
        assert Filler(iter(passages)).plant([(0.9, "#")], length) == grown.plant([(0.9, "#")], length)
