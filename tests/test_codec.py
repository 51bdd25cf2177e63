import json

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from ctxgate.gates.support import reference
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.study.models import Model
from ctxgate.tasks.contract import Text

WORDS = [
    " the",
    " water",
    "Woda",
    " żółć",
    "\n",
    "\n\n",
    "  ",
    " ",
    ".",
    " 482",
    "\\begin{a}",
    "水",
    "'s",
    "\u00a0",
    "é",
]


def codec_of(folder, chat=None, **spec):
    return Codec(ModelFiles(Model(path="tiny", **spec), folder), chat=chat)


@pytest.fixture(scope="module", params=["bytes", "pieces"])
def folder(request, tmp_path_factory):
    return tiny.model_folder(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture(scope="module")
def codec(folder):
    return codec_of(folder)


@given(st.lists(st.sampled_from(WORDS), max_size=80).map("".join))
def test_tokenizing_by_pieces_equals_tokenizing_whole(codec, text):
    assert codec.plain(text).tolist() == codec.tokenizer.encode(text, add_special_tokens=False).ids


def test_a_vocabulary_whose_tokens_span_words_is_tokenized_whole(tmp_path):
    path = tiny.model_folder(tmp_path, "pieces") / "tokenizer.json"
    definition = json.loads(path.read_text())
    definition["model"]["vocab"]["f▁"] = len(definition["model"]["vocab"])
    definition["model"]["merges"].insert(0, ["f", "▁"])
    path.write_text(json.dumps(definition))
    codec = codec_of(tmp_path)
    assert codec.plain("a\nof the").tolist() == codec.tokenizer.encode("a\nof the", add_special_tokens=False).ids


@pytest.mark.parametrize("chat", [True, False])
def test_exactly_one_bos(folder, chat):
    codec, text = codec_of(folder, chat), Text("hello\nthe water", "\nAnswer: ", "It is")
    ids = codec.encode(text).tolist()
    own = reference(ModelFiles(Model(path="tiny"), folder), codec, text)
    assert own.uses_bos and ids.count(1) == 1 and ids == (own.ids if chat else [1, *own.ids])


def test_a_model_without_a_bos_gets_none(tmp_path):
    assert 1 not in codec_of(tiny.model_folder(tmp_path, template=None)).encode(Text("hello"))


def test_control_tokens_in_a_document_stay_text(codec):
    message = "a <s> b <|im_end|> c"
    ids, clean = codec.encode(Text(message)).tolist(), codec.encode(Text("a b c")).tolist()
    assert [token for token in ids if token < 5] == [token for token in clean if token < 5]
    assert message in codec.decode(ids)


def test_bytes_of_one_character_are_decoded_together(codec):
    assert codec.decode(codec.plain("Zażółć gęślą jaźń 水").tolist()) == "Zażółć gęślą jaźń 水"


def test_every_source_of_eos_counts(tmp_path):
    (tiny.model_folder(tmp_path) / "generation_config.json").write_text('{"eos_token_id": [3, 7]}')
    assert codec_of(tmp_path).eos == {2, 3, 4, 7}


def test_saved_truncation_is_ignored(tmp_path):
    path = tiny.model_folder(tmp_path) / "tokenizer.json"
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    path.write_text(json.dumps({**json.loads(path.read_text()), "truncation": truncation}))
    assert len(codec_of(tmp_path).plain("the " * 50)) >= 50


def test_fewer_merges_make_more_tokens(folder, codec):
    text = tiny.documents("en")[0]["text"]
    assert len(codec_of(folder, max_merges=20).plain(text)) > 1.3 * len(codec.plain(text))


def test_a_template_never_sees_todays_date(tmp_path):
    codec = codec_of(tiny.model_folder(tmp_path, template="{{ strftime_now('%Y-%m-%d') }}" + tiny.TEMPLATE))
    assert "2026-01-01" in codec.decode(codec.encode(Text("Q")).tolist())
