"""`ctxgate machine`, with its two shapes cut down."""

import dataclasses

import pytest

from ctxgate.harness.command import machine, machine_peer, machine_workloads
from ctxgate.harness.command.random_model import BIELIK
from ctxgate.harness.runners.local import device_limits
from ctxgate.records.errors import CtxgateError

SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.fixture(autouse=True)
def _small_shapes(monkeypatch):
    monkeypatch.setattr(machine_workloads, "PAIR_COUNT", 2)
    monkeypatch.setattr(machine_workloads, "ANSWER_COUNT", 3)
    monkeypatch.setattr(machine_workloads, "CHECKED_TOKENS", 100)
    monkeypatch.setattr(machine_workloads, "SHORT_ANSWER_TOKENS", 4)
    monkeypatch.setitem(device_limits._SIZES, True, (64, 1024))
    for name in ("BIELIK", "QWEN"):
        shape = getattr(machine, name)
        config = {**shape.config, **SMALL, "vocab_size": 30_000}
        monkeypatch.setattr(machine, name, dataclasses.replace(shape, config=config))


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_both_shapes_are_checked_and_timed(backend):
    text = "\n".join(machine.check_machine(machine.Trial(backend, "float32", 512, 2, True)))
    assert "Bielik-11B's shape with 2 of 50 layers" in text and "Qwen2.5-1.5B's shape with 2 of 28" in text
    assert text.count("The same bits alone and in a batch") == 2 and text.count("logits within 0.0%") == 3


def test_the_counted_work_matches_the_published_size():
    assert BIELIK.count_decode_bytes("bfloat16", 0) == pytest.approx(2 * 11.04e9, rel=0.01)
    assert BIELIK.count_decode_bytes("bfloat16", 32_768) - BIELIK.count_decode_bytes("bfloat16", 0) == 50 * 2**27
    assert BIELIK.count_prefill_flops(32_768) == pytest.approx(1.13e15, rel=0.01)


def test_logits_that_differ_from_transformers_are_an_error(monkeypatch):
    monkeypatch.setattr(machine_peer.TransformersPeer, "time_requests", lambda *_: (1.0, 4, [[100.0]] * 4))
    with pytest.raises(CtxgateError, match="differ from transformers"):
        list(machine.check_machine(machine.Trial("torch", "float32", 512, None, True)))
