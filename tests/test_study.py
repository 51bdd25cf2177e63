import re

import pytest

from ctxgate.harness.study.load import load_study
from ctxgate.records.errors import CtxgateError


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("window", "windw", "unknown key 'windw'; did you mean 'window'?"),
        ("items = 2", "Items = 2", "needle: unknown key 'Items'; did you mean 'items'?"),
        ("items = 2", "items = -1", "needle.items: Input should be greater than or equal to 0"),
        ("items = 2", "items = 2\nseed = 1", "needle: 'seed' belongs at the top of the file"),
        ("items = 2", 'layout = "packed"', "needle.layout: several needles in one context are the multikey task"),
        ("items = 2", 'lengths = "automatic"', "needle.lengths: must be a list of characters"),
        ("items = 2", "lengths = [1000, 0]", "needle.lengths[2]: Input should be greater than or equal to 1"),
        ("window = 400", 'window = "400"', "window: Input should be a valid integer"),
        ("window = 400", "window 400", "not valid TOML"),
        ("window = 400", 'kind = "pair"', "did you mean 'pairs'?"),
        ('path = "wide"', "", "models.wide: path is missing"),
        ("models.wide", 'models."../wide"', "a name has up to 64 letters"),
        ("languages.en", "languages.fi", "languages.fi.wording lacks instruction"),
        ("[cloze]", '[languages.en.wording]\ncode_needle = "{name}"\n[cloze]', "code_needle: must contain {value}"),
        ("[cloze]", '[[hypotheses]]\nlanguage = "en"\nratio = ["wide", "narow"]\n[cloze]', "did you mean 'narrow'?"),
        ("[cloze]", "[analysis]\nthresholds = [0.7, 0.7, 0.85]\n[cloze]", "thresholds: lists a value twice"),
        ("[cloze]", "[close]", "unknown key 'close'; did you mean 'cloze'?"),
        ("[cloze]", '[languages.en.wording]\ncode_nedle = "a"\n[cloze]', "did you mean 'code_needle'?"),
        (
            "[cloze]",
            '[[hypotheses]]\ntask = "cloze"\nlanguage = "en"\nratio = ["wide", "narrow"]\n[cloze]',
            "cloze.items is 0",
        ),
        ("[cloze]", '[server]\nurl = "http://me:secret@127.0.0.1"\n[cloze]', "server.url: must hold no credentials"),
        (
            '"sample:science-en.jsonl"',
            '{ path = "a", restriced = true }',
            "corpora[1]: unknown key 'restriced'; did you mean",
        ),
    ],
)
def test_a_mistake_names_its_key(project, old, new, said):
    project.edit(old, new)
    with pytest.raises(CtxgateError, match=f"mine.toml: .*{re.escape(said)}"):
        load_study(str(project.study))


def test_a_study_saved_by_notepad(project):
    clean = load_study(str(project.study))
    project.study.write_bytes(b"\xef\xbb\xbf" + project.study.read_bytes().replace(b"\n", b"\r\n"))
    assert load_study(str(project.study)) == clean


def test_a_misspelt_built_in_study():
    with pytest.raises(CtxgateError, match="did you mean 'bielik'"):
        load_study("beilik")


def test_translation_assist_needs_a_checkpoint():
    with pytest.raises(CtxgateError, match="--model"):
        load_study("translation-assist")
    assert list(load_study("translation-assist", ["a=org/one", "org/two"]).settings.models) == ["a", "two"]
