"""Transplanting a tokenizer, and pretraining two arms in step."""

import json
import subprocess
import sys

import families
import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

from ctxgate import fixtures
from ctxgate.harness.models.codec import Codec
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.contract import Text
from ctxgate.training.loading import find
from ctxgate.training.pretrain import continue_pretraining
from ctxgate.training.recipe import load_recipe
from ctxgate.training.schedule import Schedule
from ctxgate.training.trainer import Steps
from ctxgate.training.transplant import transplant_tokenizer
from ctxgate.training.vocabulary import Vocabulary, map_vocabulary

RECIPE = f"""
corpus = '{fixtures.FOLDER / "samples" / "science-pl.jsonl"}'
reference = "control"
tokens = 1700
step_tokens = 300
milestones = [900]
save_steps = 2
sequence_length = 64
micro_batch = 2
learning_rate = 0.01
precision = "float32"
held_out_documents = 2
"""


def codec_of(folder):
    return Codec(find(str(folder)), chat=None)


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


@pytest.mark.parametrize("family", ["bytes", "pieces"])
def test_a_models_own_tokenizer_leaves_its_logits_unchanged(tmp_path, family):
    model = tiny.real_model(tmp_path / "model", family=family)
    transplant_tokenizer(str(model), str(model), tmp_path / "out")
    before, after = (
        torch.tensor(codec_of(f).encode(Text("Zażółć the 水"))[None]).long() for f in (model, tmp_path / "out")
    )
    assert torch.equal(load(model)(before).logits, load(tmp_path / "out")(after).logits)


@pytest.mark.parametrize(("host", "donor"), [("bytes", "pieces"), ("pieces", "bytes"), ("pieces", "pieces")])
def test_every_new_token_is_spelt_by_its_old_pieces(tmp_path, host, donor):
    old = Vocabulary(codec_of(tiny.model_folder(tmp_path / "old", host, 400)).tokenizer, "old")
    new = Vocabulary(codec_of(tiny.model_folder(tmp_path / "new", donor, 1500)).tokenizer, "new")
    mapping, names = map_vocabulary(old, new, lambda _: None), {index: token for token, index in old.ids.items()}
    for token, index in new.ids.items():
        assert b"".join(old.spelling(names[piece]) for piece in mapping[index].pieces) == new.spelling(token)
    assert new.spelling({"pieces": "▁the", "bytes": "Ġthe"}[donor]) == b" the"


@pytest.mark.parametrize("tied", [True, False])
def test_rows_are_means_and_the_result_loads_on_both_backends(tmp_path, tied):
    model = tiny.real_model(tmp_path / "model", size=400, tie_word_embeddings=tied)
    donor = tiny.model_folder(tmp_path / "donor", "pieces", 1500, template=None)
    (donor / "config.json").unlink()
    record = transplant_tokenizer(str(model), str(donor), out := tmp_path / "out")
    before, after, old, new = load(model), load(out), codec_of(model), codec_of(out)
    pieces, token = old.plain(" water").tolist(), new.tokenizer.token_to_id("▁water")
    assert len(pieces) > 1 and (record["tied"], record["chat_template"]) == (tied, "the model's")
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.allclose(getattr(after, table)().weight[token], getattr(before, table)().weight[pieces].mean(0))
    assert (after.config.vocab_size, after.config.bos_token_id) == (new.tokenizer.get_vocab_size(), 1)
    assert set(after.generation_config.eos_token_id) == {2, 4}
    ids = new.encode(Text("the water"))
    library = transformers.AutoTokenizer.from_pretrained(out)
    assert (
        library.apply_chat_template([{"role": "user", "content": "the water"}], add_generation_prompt=True)["input_ids"]
        == ids.tolist()
    )
    on_mlx, on_torch = (families.logits_of(families.load(out, backend), ids, 2) for backend in ("mlx", "torch"))
    assert on_mlx == pytest.approx(on_torch, abs=1e-3)
    with pytest.raises(CtxgateError, match="already exists"):
        transplant_tokenizer(str(model), str(donor), out)


@pytest.fixture
def arms(tmp_path):
    tiny.real_model(tmp_path / "control", initializer_range=0.02)
    transplant_tokenizer(
        str(tmp_path / "control"), str(tiny.model_folder(tmp_path / "donor", "pieces", 1500)), tmp_path / "transplant"
    )
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


def train(arms, arm, out, say=lambda _: None):
    continue_pretraining(str(arms / arm), arms / "recipe.toml", arms / out, say)
    return json.loads((arms / out / "pretraining.json").read_text())


def test_the_budget_is_counted_in_reference_tokens_and_no_text_is_lost(arms):
    recipe, codec = load_recipe(arms / "recipe.toml"), codec_of(arms / "control")
    schedule = Schedule(recipe, arms / recipe.corpus.path, codec.tokenizer)
    steps = list(schedule.steps())
    assert [sum(len(codec.plain(text)) for text, _ in step) for step in steps] == pytest.approx(
        [300] * 5 + [200], abs=2
    )
    *whole, _ = "".join(text + "\0" * ends for step in steps for text, ends in step).split("\0")
    assert len(set(whole)) == len(whole) and set(whole) <= {d["text"] for d in tiny.documents("pl")} - set(
        schedule.held_out
    )


def test_both_arms_get_the_same_documents_at_every_step_also_after_a_resume(arms, monkeypatch):
    fed, ids = [], Steps.ids

    def recording(steps, pieces):
        found = ids(steps, pieces)
        fed.append("".join(steps._codec.tokenizer.decode(found.tolist()).split()))
        return found

    def interrupt(line):
        if line.startswith("step 5"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Steps, "ids", recording)
    control, control_text = train(arms, "control", "a"), set(fed)
    fed.clear()
    with pytest.raises(KeyboardInterrupt):
        train(arms, "transplant", "b", interrupt)
    said = []
    resumed, whole = train(arms, "transplant", "b", said.append), train(arms, "transplant", "c")
    assert said[0].startswith("step 5") and set(fed) == control_text
    assert [(s["step"], s["text"]) for s in resumed["steps"]] == [(s["step"], s["text"]) for s in control["steps"]]
    assert [s["tokens"] for s in resumed["steps"]] != [s["tokens"] for s in control["steps"]]
    assert (
        resumed == whole
        and (arms / "b/final/model.safetensors").read_bytes() == (arms / "c/final/model.safetensors").read_bytes()
    )
    bits = [entry["bits_per_byte"] for entry in resumed["held_out"]]
    assert bits == sorted(bits, reverse=True) and len(bits) == 3 and load(arms / "b" / "tokens-900")

    (arms / "recipe.toml").write_text(RECIPE.replace("0.01", "0.02"))
    with pytest.raises(CtxgateError, match=r"learning_rate: 0\.01 -> 0\.02"):
        train(arms, "transplant", "b")


def test_bits_per_byte_of_a_uniform_model(arms):
    model = load(arms / "control")
    model.lm_head.weight.zero_()
    model.save_pretrained(arms / "control")
    recipe, codec = load_recipe(arms / "recipe.toml"), codec_of(arms / "control")
    texts = Schedule(recipe, arms / recipe.corpus.path, codec.tokenizer).held_out
    expected = sum(len(codec.plain(text)) for text in texts) * np.log2(900) / len("".join(texts).encode())
    assert train(arms, "control", "a")["held_out"][0]["bits_per_byte"] == pytest.approx(expected, rel=1e-4)


def test_two_processes_train_as_one(arms):
    train(arms, "control", "one")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = ["-m", "ctxgate.harness.cli", "pretrain", "control", "--recipe", "recipe.toml", "--out", "two"]
    done = subprocess.run([*launcher, *command], cwd=arms, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("step 6/6") == 1, done.stderr
    one, two = (load_file(arms / name / "final" / "model.safetensors") for name in ("one", "two"))
    assert all(torch.allclose(one[name], two[name], atol=2e-3) for name in one)


def test_a_corpus_shorter_than_the_budget_is_an_error(arms):
    (arms / "recipe.toml").write_text(RECIPE.replace("1700", "170000").replace("= 300", "= 2000"))
    with pytest.raises(CtxgateError, match=r"ends after [\d,]+ reference tokens"):
        train(arms, "control", "a")
