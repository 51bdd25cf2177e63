"""The kernel against the portable attention: on a CUDA card if there is one, and else in Triton's interpreter."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from ctxgate.harness.runners.local import kernel_check
from ctxgate.harness.runners.local.attention_schedule import AttentionShape, get_tile_tokens
from ctxgate.harness.runners.local.kernel_check import find_kernel_error

triton = pytest.importorskip("triton")

HAS_CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_CUDA else "cpu")
SHAPES = {
    "padded width and rows": AttentionShape(2, 3, 24, None, False),
    "soft cap and sinks": AttentionShape(1, 2, 16, 5.0, True),
}
PUBLISHED_SHAPES = {
    "Llama": AttentionShape(8, 4, 128, None, False),
    "Qwen2.5": AttentionShape(2, 6, 128, None, False),
    "Phi-3": AttentionShape(32, 1, 96, None, False),
    "Gemma 2": AttentionShape(8, 2, 256, 50.0, False),
    "Gemma 4": AttentionShape(1, 8, 512, None, False),
    "gpt-oss": AttentionShape(8, 8, 64, None, True),
}


def test_kernel_in_float32():
    """Triton reads TRITON_INTERPRET when it is imported, so the check needs a process of its own."""
    environment = {**os.environ, "TRITON_INTERPRET": "0" if HAS_CUDA else "1"}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    assert json.loads(output) == dict.fromkeys(SHAPES, "")


@pytest.mark.parametrize("is_decode", [False, True])
def test_kernel_compiles_for_a_consumer_card(monkeypatch, is_decode):
    """The interpreter accepts code that the compiler rejects. Compiling needs no card."""
    target, kernels, shape = triton.backends.compiler.GPUTarget("cuda", 86, 32), [], SHAPES["soft cap and sinks"]
    driver = SimpleNamespace(
        get_current_device=lambda: "test", get_current_stream=lambda _: 0, get_current_target=lambda: target
    )

    def compile_only(function, grid):
        return lambda *args, **kwargs: kernels.append(function.run(*args, grid=grid, warmup=True, **kwargs))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    shape = shape._replace(head_dim=128)
    tile_tokens = get_tile_tokens([shape], torch.bfloat16, is_decode=is_decode)
    kernel_check._measure_error(shape, torch.bfloat16, torch.device("cpu"), tile_tokens, None, is_decode=is_decode)
    assert len(kernels) == 1 + is_decode and all(kernel.metadata.shared <= 99 * 1024 for kernel in kernels)


@pytest.mark.skipif(not HAS_CUDA, reason="needs a CUDA card")
@pytest.mark.parametrize("name", PUBLISHED_SHAPES)
def test_kernel_on_published_shapes(name):
    assert find_kernel_error((PUBLISHED_SHAPES[name],), torch.bfloat16, DEVICE) == ""


if __name__ == "__main__":
    print(json.dumps({name: find_kernel_error((shape,), torch.float32, DEVICE) for name, shape in SHAPES.items()}))
