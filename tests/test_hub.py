"""The built-in studies' loaders, on local copies in the layouts of the hub's data sets. The text is synthetic."""

import json
import selectors
import shutil
import socket

import httpx
import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError
from test_inputs import PAPER

from ctxgate.harness.inputs.corpora import load_corpus
from ctxgate.harness.inputs.hub import cache_folder
from ctxgate.harness.inputs.twins import load_pairs
from ctxgate.harness.models.downloads import download
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.study.load import load_study
from ctxgate.harness.study.models import Model
from ctxgate.records.errors import CtxgateError


@pytest.fixture(autouse=True)
def _local_hub(tmp_path, monkeypatch):
    """`datasets` takes an id for a folder when there is a folder of that name."""
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def data_set(root, name, split, **configs):
    card = "---\nconfigs:\n"
    for config, rows in configs.items():
        (root / name / config).mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / name / config / "0.parquet")
        card += f"- config_name: '{config}'\n  data_files:\n  - split: {split}\n    path: {config}/*\n"
    (root / name / "README.md").write_text(card + "---\n")


def test_the_bielik_corpora_are_streamed_filtered_and_cached(tmp_path):
    science = "Enzym to białko, które przyspiesza reakcje chemiczne w komórce."
    articles = [
        {"id": "1", "url": "", "title": "Enzym", "text": science},
        {"id": "2", "url": "", "title": "Wieś", "text": "Wieś w Polsce."},
    ]
    data_set(
        tmp_path, "scholarweave/arxiv-latex", "train", default=[{"latex": PAPER}, {"latex": "\\section{Proof} None."}]
    )
    data_set(
        tmp_path,
        "gfissore/arxiv-abstracts-2021",
        "train",
        default=[{"id": "1", "title": "A\n  B", "abstract": " We show."}],
    )
    data_set(tmp_path, "wikimedia/wikipedia", "train", **{"20231101.pl": articles})
    exams = {
        name: [{"question_final": "", "question": f"Pytanie: {name}", "label": 1}]
        for name in ("chirurgia", "pediatria")
    }
    data_set(tmp_path, "speakleash/PES-2018-2022", "test", **exams)
    corpora = [corpus for language in load_study("bielik").settings.languages.values() for corpus in language.corpora]
    loaded = [load_corpus(corpus, None, "xx", 0) for corpus in corpora]
    assert [sorted(document.text[:19] for document in found.documents) for found in loaded] == [
        ["\\section{Materials "],
        ["We show."],
        [science[:19]],
        ["Pytanie: chirurgia", "Pytanie: pediatria"],
    ]
    assert [found.record.restricted for found in loaded] == [True, False, False, True]

    shutil.rmtree(tmp_path / "wikimedia")
    assert load_corpus(corpora[2], None, "xx", 0) == loaded[2]
    next(cache_folder().glob("data/wikipedia*.jsonl")).write_text("{}\n")
    with pytest.raises(CtxgateError, match="no longer matches its hash"):
        load_corpus(corpora[2], None, "xx", 0)


def test_the_translation_assist_benchmarks_are_joined_on_their_ids(tmp_path):
    def mmlu(n, language):
        return {"question": f"{language} {n}", "choices": list("wxyz"), "answer": n % 4}

    def belebele(n, language):
        options = {f"mc_answer{k}": str(k) for k in range(1, 5)}
        keys = {"link": f"page{n // 2}", "question_number": n % 2 + 1, "correct_answer_num": str(n % 4 + 1)}
        return {"flores_passage": "p", "question": f"{language} {n}", **options, **keys}

    subjects = ["anatomy", "virology"]
    data_set(tmp_path, "cais/mmlu", "test", all=[{**mmlu(n, "en"), "subject": subjects[n // 400]} for n in range(800)])
    (mirror := tmp_path / "LumiOpen" / "opengpt-x_mmlux").mkdir(parents=True)
    for index, subject in enumerate(subjects):
        for language in ("PL", "DE"):
            rows = ({**mmlu(400 * index + n, language.lower()), "id": f"{subject}/test/{n}"} for n in range(400))
            (mirror / f"hendrycks_{subject}_{language}_test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sides = {
        "eng_Latn": [belebele(n, "en") for n in range(900)],
        "pol_Latn": [belebele(n, "pl") for n in range(900)][::-1],
    }
    data_set(tmp_path, "facebook/belebele", "test", **sides)
    file = load_study("translation-assist", ["some/model"])
    for name in ("mmlu", "belebele"):
        pairs = load_pairs(file, file.settings, name)["pl"].pairs
        assert len(pairs) == 600 and all(pair.source.text.replace("en", "pl") == pair.target.text for pair in pairs)


def test_a_data_set_without_a_network_says_what_to_do():
    with pytest.raises(CtxgateError, match=r"wikimedia/wikipedia is not cached and the hub cannot be reached.*'path'"):
        load_corpus(load_study("bielik").settings.languages["pl"].corpora[0], None, "pl", 0)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (GatedRepoError, "is gated. Accept its terms at https://huggingface.co/some/model.*HF_TOKEN"),
        (RepositoryNotFoundError, "was not found.*hf auth login"),
        (LocalEntryNotFoundError, "cannot be reached"),
    ],
)
def test_a_model_that_cannot_be_fetched_says_what_to_do(tmp_path, monkeypatch, error, said):
    def refuse(*_, **__):
        response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1"))
        raise error("no") if error is LocalEntryNotFoundError else error("no", response=response)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(CtxgateError, match=said):
        ModelFiles(Model(path="some/model"), tmp_path / "absent")


def test_a_hub_timeout_that_overflows_the_socket_poll_is_capped(tmp_path, monkeypatch):
    def snapshot_download(*_, **__):
        with selectors.DefaultSelector() as selector, socket.socket(type=socket.SOCK_DGRAM) as writable:
            selector.register(writable, selectors.EVENT_WRITE)
            selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        return tmp_path

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    assert download("org/model", ["*.json"], None) == tmp_path
