"""`ctxgate tokens`: tokenizer formats, coverage and the alignment of parallel text."""

import base64
import io
import json
import random
import string

import pytest
import sentencepiece
import tiny
from tokenizers import Tokenizer, decoders, models

from ctxgate.harness.command.tokens import compare_tokenizers
from ctxgate.harness.inputs.parallel import TextRow, align_rows
from ctxgate.harness.models.coverage import measure_coverage
from ctxgate.harness.models.tokenizer_files import read_tokenizer
from ctxgate.records.errors import CtxgateError

SENTENCES = [sentence for document in tiny.documents("en") for sentence in document["text"].split(". ")][:60]
SENTENCES = [" ".join(sentence.split()) for sentence in SENTENCES]
RUSSIAN = "Река течёт через долину около старого моста."
RANKS = [*(bytes([byte]) for byte in range(256)), b"ab", b" ab", b"abab"]


def compare(project, tokenizers, corpora, parallel=False, **options):
    compare_tokenizers(tokenizers, corpora, project.path / "out", parallel=parallel, characters=10**6, **options)
    entries = json.loads((project.path / "out" / "tokens.json").read_text())
    return {(entry["tokenizer"], entry["language"]): entry for entry in entries}


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_ascii_tokenizer(path, unknown_token):
    vocabulary = {token: index for index, token in enumerate([*string.printable, "<unk>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], **({"unk_token": unknown_token} if unknown_token else {})))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(path))


@pytest.mark.parametrize(
    ("text", "decoded", "expected"),
    [("Żółw  ﬁ", "żółw fi", 1), ("абв abc", "<unk> abc", 0.5), ("żaba", "zaba", 0.8), ("", "", 1)],
)
def test_coverage(text, decoded, expected):
    assert measure_coverage([text], [decoded]) == expected


@pytest.mark.parametrize("unknown_token", ["<unk>", None])
@pytest.mark.parametrize("parallel", [False, True])
def test_lost_text_has_a_coverage_and_no_cost(project, unknown_token, parallel):
    write_ascii_tokenizer(project.path / "ascii.json", unknown_token)
    (project.path / "en.txt").write_text("A river runs through the valley.\n" * 12)
    (project.path / "ru.txt").write_text(f"{RUSSIAN}\n" * 12)
    entries = compare(project, ["ascii.json", "wide"], ["en=en.txt", "ru=ru.txt"], parallel)
    assert entries["ascii", "ru"]["coverage"] < 0.05 and entries["ascii", "ru"]["chars_per_token"] is None
    assert entries["ascii", "en"]["coverage"] == entries["wide", "ru"]["coverage"] == 1
    assert entries["wide", "en"]["against_first_tokenizer"] and not entries["wide", "ru"]["against_first_tokenizer"]
    with pytest.raises(CtxgateError):
        compare(project, ["ascii.json"], ["ru=ru.txt"])


def test_a_study_whose_tokenizer_loses_the_text_is_refused(project, preview):
    write_ascii_tokenizer(project.path / "narrow" / "tokenizer.json", "<unk>")
    project.edit("window = 400", "window = 1000")
    assert preview()
    project.add('[languages.pl]\ncorpora = ["sample:science-pl.jsonl"]')
    with pytest.raises(CtxgateError, match="narrow cannot represent the text in pl"):
        preview()


def test_a_byte_level_tokenizer_without_a_decoder_loses_nothing(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(json.loads(tiny.tokenizer_json("bytes", 900)) | {"decoder": None}))
    tokenizer = read_tokenizer(tmp_path / "t.json", "t")
    assert tokenizer.decode(tokenizer.encode([RUSSIAN])[0]) == RUSSIAN


def test_a_sentencepiece_model_in_a_directory(project):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=model, vocab_size=120, character_coverage=1, minloglevel=2
    )
    (project.path / "pieces").mkdir()
    (project.path / "pieces" / "tokenizer.model").write_bytes(model.getvalue())
    write_records(project.path / "en.jsonl", [{"sentence": text} for text in SENTENCES])
    expected = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(list(set(SENTENCES)))
    entries = compare(project, ["pieces"], ["en=en.jsonl"], text_column="sentence")
    assert entries["pieces", "en"]["tokens"] == sum(map(len, expected))


def test_tiktoken_ranks_need_a_known_or_stated_split_pattern(tmp_path):
    path = tmp_path / "tokenizer.model"
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(RANKS)))
    assert read_tokenizer(path, "t", r" ?\w+").encode(["abab ab"]) == [[258, 257]]
    for split_pattern in (None, r"\w*|\W", "("):
        with pytest.raises(CtxgateError):
            read_tokenizer(path, "t", split_pattern)


@pytest.mark.parametrize("option", ["words.json", "name="])
def test_an_unusable_tokenizer_is_an_error(project, option):
    Tokenizer(models.WordLevel({"a": 0})).save(str(project.path / "words.json"))
    with pytest.raises(CtxgateError):
        compare(project, [option], ["en=sample:science-en.jsonl"])


def test_tekken_leaves_out_the_tokens_beyond_its_vocabulary(tmp_path):
    config = {"pattern": r" ?\w+", "default_vocab_size": 268, "default_num_special_tokens": 10}
    vocabulary = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(RANKS)]
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocabulary}))
    assert read_tokenizer(tmp_path / "tekken.json", "t").encode(["abab ab"]) == [[256, 256, 257]]


@pytest.mark.parametrize("content", [b"", b"some text", b"{", b'{"vocab": []}', b"YQ== 0\n"])
def test_a_damaged_tokenizer_is_an_error(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(CtxgateError):
        read_tokenizer(tmp_path / "t", "t", ".")


def test_line_breaks_count_in_few_documents(project):
    (project.path / "news.en").write_text("\n".join(SENTENCES))
    assert compare(project, ["wide"], ["en=news.en"])["wide", "en"]["characters"] == len("\n".join(SENTENCES))


@pytest.mark.parametrize("layout", ["blank lines", "empty files", "shuffled ids", "disjoint ids"])
def test_a_text_is_aligned_with_itself(project, layout):
    if layout == "blank lines":
        names = ["first.devtest", "second.devtest"]
        (project.path / names[0]).write_text("\n".join(["", "", *SENTENCES[2:]]) + "\n")
        (project.path / names[1]).write_bytes("\r\n".join([*SENTENCES[:30], "", *SENTENCES[31:], "", ""]).encode())
    elif layout == "empty files":
        names = ["first", "second"]
        for name, blank_index in zip(names, (3, 40), strict=True):
            (project.path / name).mkdir()
            for index, text in enumerate(SENTENCES):
                (project.path / name / f"{index:02}.txt").write_text("" if index == blank_index else text)
    elif layout == "disjoint ids":
        names = ["first.jsonl", "second.jsonl"]
        for name in names:
            write_records(project.path / name, [{"id": f"{name}-{n}", "text": t} for n, t in enumerate(SENTENCES)])
    else:
        names, records = ["first.jsonl", "second.jsonl"], [{"id": n, "text": text} for n, text in enumerate(SENTENCES)]
        write_records(project.path / names[0], records)
        write_records(project.path / names[1], random.Random(0).sample(records, len(records)))
    entries = compare(project, ["wide"], [f"en={names[0]}", f"pl={names[1]}"], parallel=True)
    assert entries["wide", "pl"]["against_first_language"] == {"value": 1, "interval": None}


@pytest.mark.parametrize(
    "other",
    [
        [TextRow("", text) for text in random.Random(0).sample(SENTENCES, len(SENTENCES))],
        [TextRow(str(index + 1), text) for index, text in enumerate(SENTENCES)],
        [TextRow("", text) for text in SENTENCES[1:]],
        [TextRow("", "")] * len(SENTENCES),
    ],
    ids=["shuffled", "other ids", "shorter", "blank"],
)
def test_rows_that_cannot_be_aligned_are_refused(other):
    with pytest.raises(CtxgateError):
        align_rows({"en": [TextRow(str(index), text) for index, text in enumerate(SENTENCES)], "pl": other})
