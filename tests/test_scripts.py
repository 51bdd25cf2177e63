"""Sentences, cloze items and the ends of answers in other scripts. The text here is model-written."""

import json
import random
import re

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ctxgate.harness.models.encoder import Encoder
from ctxgate.harness.runners.contract import Request
from ctxgate.harness.study.wording import built_in_languages, wording_for
from ctxgate.tasks import Target
from ctxgate.tasks.blanks import Blank, blanks
from ctxgate.tasks.cloze import Cloze
from ctxgate.tasks.needle import Needle
from ctxgate.tasks.passages import Passage
from ctxgate.tasks.sentences import sentences

# A sentence with a count in it. The first place takes a name, so that sentences differ.
COUNTS = {
    "zh": "{}镇的老图书馆里一共找到了{}本旧书。",
    "ja": "{}町の古い図書館では{}冊の本が見つかりました。",
    "hi": "{} की पुरानी लाइब्रेरी में {} किताबें मिली हैं। ",
    "bn": "{} গ্রামের পুরোনো পাঠাগারে {} খানা বই পাওয়া গেছে। ",
    "ar": "عثر الباحثون في مكتبة {} القديمة على {} كتابا نادرا. ",
    "th": "ห้องสมุดเก่าของหมู่บ้าน{}มีหนังสือ {} เล่มที่ยังไม่มีใครเคยเปิดอ่านมาก่อนเลย  ",
    "ru": "В старой библиотеке села {} нашли {} редких книг. ",
}
ZEROS = {"zh": "0", "ja": "０", "hi": "०", "bn": "০", "ar": "٠", "th": "๐", "ru": "0"}


def in_digits(number, language):
    return "".join(chr(ord(ZEROS[language]) + int(digit)) for digit in str(number))


def split(text, language):
    return list(sentences(text, language, wording_for(Needle, language, {})["sentence_end"]))


def end_of(text):
    return Request("", np.array([1]), stop=Needle.answer_end).answer_end(text)


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("en", ["Then Mrs. Ode met Mr. Kane in the garden. ", "The authors' view, e.g. Fig. 3, stands. ", "End"]),
        ("en", ["The tone was at 2540 Hz. ", "The core measured 437 cm. ", "Dr. Ode lifts it. ", "Done"]),
        ("en", ["Der Verein wurde am 3. Oktober gegründet. ", "Er besteht noch."]),
        ("pl", ["Opisał je G. Lewis, np. W pracy. ", "Kosztuje ok. 5 złotych. ", "Koniec"]),
        ("ru", ["Это написал А. С. Иванов в 1830 г. в деревне. ", "Потом он уехал."]),
        ("zh", ["他说：“你好。”", "圆周率约为3.14。", "对吗？", "对"]),
        ("ja", ["雨が降りました。", "傘はありません。"]),
        ("hi", ["वह डॉ. राम का घर है। ", "वहाँ कोई नहीं है।"]),
        ("bn", ["বৃষ্টি হচ্ছে। ", "ছাতা নেই।"]),
        ("ar", ["قال د. أحمد ذلك بوضوح. ", "هل سمعت؟ ", "نعم"]),
        ("th", ["นักเรียนทุกคนเดินทางมาถึงโรงเรียนตั้งแต่เช้า และเริ่มทำความสะอาดห้องเรียนของตนเอง ", "ครูใหญ่กล่าวชื่นชมพวกเขา"]),
    ],
)
def test_where_sentences_end(language, parts):
    assert split("".join(parts), language) == parts


@given(st.text(alphabet="ab A3.!。字\n'\"क।", max_size=60), st.sampled_from(["en", "zh", "hi", "no-such"]))
def test_cutting_into_sentences_loses_no_text(text, language):
    assert "".join(sentences(text, language)).split() == text.split()


@pytest.mark.parametrize("language", COUNTS)
def test_a_count_in_a_scripts_own_digits_is_blanked_and_graded(language):
    sentence = COUNTS[language].format("", in_digits(437, language))
    [blank] = blanks(Passage("", (sentence,)))
    assert blank.value == in_digits(437, language)
    for output, correct in ((sentence, True), ("437", True), (in_digits(438, language), False)):
        assert Cloze.grade(output, Target(gold=blank.value)).correct == correct
    assert not list(blanks(Passage("", (COUNTS[language].format("", in_digits(1994, language)),))))


@pytest.mark.parametrize(
    "sentence",
    [
        "这座寺庙始建于618年，后来又多次重修过。",
        "详细的说明请读者参见本书第312条的内容。",
        "这个城市的常住人口已经超过了350万人之多。",
        "样本的数量大约在100～200之间变化不定。",
        "วัดแห่งนี้สร้างขึ้นเมื่อ พ.ศ. 2475 โดยชาวบ้านในชุมชน",
        "بني هذا المسجد القديم سنة 358 في وسط المدينة.",
        "पुराने पुस्तकालय में 1,23,456 किताबें रखी हुई हैं।",
        "Город был основан в 862 году на берегу реки.",
        "Завод выпускал самолёты Ту154 много лет подряд.",
        "Подробности приведены на стр. 214 этой книги.",
    ],
)
def test_years_pointers_and_parts_of_words_are_not_blanked(sentence):
    assert not list(blanks(Passage("Title", (sentence,))))


def test_a_sentence_that_is_too_long_is_cut_between_words():
    blank = Blank("437", "It is a very long way, of 12 000 steps, to the furnace at ", " K that was lit in 1994 by us.")
    assert blank.cropped(48) == Blank("437", "steps, to the furnace at ", " K that was lit in")


@pytest.mark.parametrize("language", built_in_languages())
def test_an_answer_ends_with_the_needles_own_sentence(language):
    wording = wording_for(Needle, language, {})
    wording_for(Cloze, language, {})
    for kind, value in (("code", "KXT-4821"), ("number", "482913")):
        needle, other = (wording[f"{kind}_needle"].format(name="Balbor", value=v) for v in (value, "ABC-111222"))
        start = wording[f"{kind}_answer"].format(name="Balbor")
        assert needle.startswith(start) and value not in start
        rest = needle.removeprefix(start)
        rambling = rest + wording["space"] + wording["instruction"] + wording["space"] + other
        assert end_of(rambling) == len(rest) and Needle.grade(rest, Target(gold=value)).correct


def test_there_is_wording_for_the_promised_languages():
    assert {"en", "pl", "cs", "de", "fr", "es", "uk", "ru", "zh", "ja", "hi", "bn", "ar", "th"} <= set(
        built_in_languages()
    )


@pytest.mark.parametrize("language", COUNTS)
def test_a_study_plans_both_tasks_from_the_built_in_wording(project, preview, language):
    draws, letters = random.Random(0), re.sub(r"[\W\d]", "", COUNTS[language])

    def sentence():
        return COUNTS[language].format(
            "".join(draws.choices(letters, k=5)), in_digits(draws.randint(3000, 9999), language)
        )

    rows = ({"title": f"T{chr(65 + n % 26)}", "text": "".join(sentence() for _ in range(5))} for n in range(60))
    (project.path / "text.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    project.edit(
        '[languages.en]\ncorpora = ["sample:science-en.jsonl"]', f'[languages.{language}]\ncorpora = ["text.jsonl"]'
    )
    project.edit("window = 400", "window = 2048")
    project.edit("items = 0", "items = 4")
    ending = COUNTS[language].strip()[-3:]
    for sample in preview().prompts.values():
        text = sample.text()
        assert (text.message + text.reply).count(sample.gold) == bool(sample.factors["length"])
        if sample.factors["task"] == "needle" and sample.factors["length"]:
            before = text.message.partition(text.reply)[0].rstrip()
            assert before.endswith(ending) or before == wording_for(Needle, language, {})["instruction"]


@pytest.mark.parametrize("splitter", [pre_tokenizers.ByteLevel(add_prefix_space=False), None])
def test_text_without_spaces_is_tokenized_by_pieces_and_gives_the_same_ids(splitter):
    draws = random.Random(0)
    lines = ["".join(draws.choices("水山火木，金。の", k=40)) for _ in range(80)]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=300, show_progress=False))
    encoder, text = Encoder(tokenizer), "\n\n".join(lines * 4)
    before = len(encoder._kept)
    assert encoder(text).tolist() == tokenizer.encode(text).ids
    # Without a pre-tokenizer, tokens span the marks, so there is no safe place and no long piece may be kept.
    kept = len(encoder._kept) - before
    assert 70 < kept < 90 if splitter else kept == 0


def test_a_study_in_chinese_runs_with_a_third_model(project):
    draws = random.Random(0)

    def sentence():
        return "".join(draws.choices("水山火木金土日月光风", k=14)) + f"为{draws.randint(3000, 9999)}克。"

    rows = ({"title": f"记录{chr(0x4E00 + n)}", "text": "".join(sentence() for _ in range(6))} for n in range(60))
    (project.path / "zh.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tiny.model_folder(project.path / "third", "pieces")
    project.edit("window = 400", "window = 1200")
    project.edit("items = 0", "items = 2\nsmaller = [0.92]")
    project.edit("[languages.en]", '[models.third]\npath = "third"\n[languages.zh]')
    project.edit("sample:science-en.jsonl", "zh.jsonl")
    project.run()
    report = project.report()
    assert {entry["status"] for entry in report["effective_context"]} == {"window-limited"}
    assert {tuple(entry["models"]) for entry in report["ratios"]} == {("wide", "narrow"), ("wide", "third")}
