"""Each harder task can be done from its text alone, and not by a shortcut or without the text."""

import re
from collections import Counter
from functools import cache

import pytest
import readers
import tiny
from scipy.stats import binomtest

from ctxgate.harness.study.wording import built_in_languages, wording_for
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.built_in import CONTEXT_TASKS
from ctxgate.tasks.context import Material
from ctxgate.tasks.passages import Document, Library

TASKS = list(readers.IDEAL)


@cache
def library():
    return Library([[Document(d["title"], d["text"]) for code in ("en", "pl") for d in tiny.documents(code)]], "en")


def build(name, language="en", own=None, **settings):
    task = CONTEXT_TASKS[name]
    settings = task.Settings(**settings)
    material = Material(
        language, wording_for(task, language, own or {}), library(), 1, True, 200, 500, [settings.items]
    )
    return task(settings, material)


def accuracy(task, reader, length):
    language = task.material.language
    wording = {**task.material.wording, "spaced": language not in ("ja", "th", "zh")}
    grades = []
    for index, item in enumerate(task.items):
        for depth in task.settings.depths_of(index):
            context, question = readers.parts(wording, task.text(index, length, depth).message)
            grades.append(task.grade(reader(wording, context, question), item.target).correct)
    return sum(grades), len(grades)


@pytest.mark.parametrize("language", built_in_languages())
@pytest.mark.parametrize("name", TASKS)
def test_an_ideal_reader_gets_every_item_and_none_above_chance_without_the_context(name, language):
    task = build(name, language, items=20)
    for length in (task.shortest, 1500, 6000):
        assert accuracy(task, readers.IDEAL[name], length) == (20, 20)
        assert {len(task.context(item, length, 0).text) for item in range(20)} == {length}
    assert accuracy(task, readers.IDEAL[name], 0)[0] <= task.chance * 20
    for index, item in enumerate(task.items):
        control = task.text(index, 0)
        golds = [item.target.gold] if isinstance(item.target.gold, str) else item.target.gold
        assert not any(gold in control.message + control.reply for gold in golds if gold != "0")


@pytest.mark.parametrize("length", [1000, 6000])
@pytest.mark.parametrize("name", TASKS)
def test_no_shortcut_beats_chance(name, length):
    task = build(name, items=400)
    for shortcut, reader in readers.SHORTCUTS[name].items():
        assert binomtest(*accuracy(task, reader, length), task.chance, alternative="greater").pvalue > 0.05, shortcut


@pytest.mark.parametrize("language", built_in_languages())
def test_no_fact_shares_a_word_with_its_question(language):
    pairs = readers.pairs(wording_for(CONTEXT_TASKS["paraphrase"], language, {}))
    spaced = language not in ("ja", "th", "zh")
    assert len(pairs) == 20
    assert [fact for fact, asks in pairs if readers.stems(fact, spaced) & readers.stems(asks, spaced)] == []


@pytest.mark.parametrize(
    ("name", "harder", "facts"),
    [
        ("multikey", {"spacing": 100}, 60),
        ("absent", {"spacing": 600}, 10),
        ("multivalue", {"values": 5, "keys": 6}, 30),
        ("hops", {"facts": 4, "chains": 7}, 28),
        ("aggregate", {"rivals": 3}, 44),
        ("paraphrase", {"people": 20}, 20),
    ],
)
def test_difficulty_is_a_setting_and_the_number_of_items_moves_no_prompt(name, harder, facts):
    few, many = (build(name, items=items, every_depth=True, **harder) for items in (4, 24))
    many.context(22, 9000, 0)
    depths = range(len(few.settings.depths))
    assert all(few.text(i, 6000, d) == many.text(i, 6000, d) for i in range(4) for d in depths)
    assert few.shortest == many.shortest and accuracy(few, readers.IDEAL[name], 6000)[0] == 4 * len(depths)
    wording, context = few.material.wording, few.context(0, 6000, 0).text
    sentences = [fact for fact, _ in readers.pairs(wording)] if name == "paraphrase" else []
    sentences += [text for key, text in wording.items() if key.endswith(("needle", "link", "fact"))]
    assert sum(len(readers.found(sentence, context)) for sentence in sentences) == facts


@pytest.mark.parametrize(("name", "questions"), [("multikey", 5), ("absent", 5), ("hops", 4), ("paraphrase", 4)])
def test_questions_share_a_context_and_each_fact_stands_at_its_own_depth(name, questions):
    task, asked = build(name, items=20), Counter()
    for index, item in enumerate(task.items):
        [depth] = task.settings.depths_of(index)
        context = task.context(index, 8000, depth)
        asked[context.text] += 1
        assert context.text.index(item.facts[0]) / 8000 == pytest.approx(task.settings.depths[depth], abs=0.06)
    assert set(asked.values()) == {questions}


@pytest.mark.parametrize("depths", [[0.5], [0.1, 0.9], [0.1, 0.5, 0.9]])
def test_half_of_the_projects_are_absent_at_every_depth(depths):
    task = build("absent", items=12, depths=depths)
    counts = Counter((index % len(depths), item.target.gold == "0") for index, item in enumerate(task.items))
    assert set(counts.values()) == {6 // len(depths)}


@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        ("multivalue", " KXT-4821 and BMR-1907. The", " KXT-4821 and BMR-1907."),
        ("multivalue", ":\n\n1. KXT-4821\n2. BMR-1907\n\nThese", ":\n\n1. KXT-4821\n2. BMR-1907"),
        ("paraphrase", ":\n\nBadokin. Who", ":\n\nBadokin."),
        ("absent", " not given.\nQuestion", " not given."),
    ],
)
def test_where_an_answer_ends(name, text, kept):
    assert re.search(CONTEXT_TASKS[name].answer_end, text)[0] == kept


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ("{name} sings.", "a fact with {name}, then |, then a question"),
        ("{name} sings. | Who?\n{name} hums. | Who?", "a question stands twice"),
        ("{name} sings. | Who is musical?", "has 1 lines, and people = 4"),
    ],
)
def test_bad_paraphrases_are_a_clear_error(pairs, cause):
    with pytest.raises(CtxgateError, match=re.escape(cause)):
        build("paraphrase", own={"paraphrase_pairs": pairs})
