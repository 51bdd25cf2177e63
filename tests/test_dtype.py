"""`dtype = "auto"`: the choice for a device, and its persistence in a run directory."""

import shutil
from pathlib import Path

import pytest
import tiny
import torch

from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.local import backends, host_memory, torch_devices, torch_linear
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.load import load_study
from ctxgate.harness.study.models import RunnerSettings

GIB = 2**30
# 1.6 billion parameters: 6 GiB in float32, and 2 GiB of cache for each 8,192 tokens.
LARGE = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 32, "max_position_embeddings": 2**17}


def resolve_dtype(directory, monkeypatch, device, scores_choices=False, **settings):
    tiny.model_folder(directory / "small")
    tiny.model_folder(directory / "large", **LARGE)
    monkeypatch.setattr(backends, "find_device", lambda *_: device)
    settings = RunnerSettings.model_validate({"models": {n: {"path": n} for n in ("small", "large")}, **settings})
    return Roster(settings, directory, scores_choices=scores_choices).resolve_dtype()


@pytest.mark.parametrize(
    ("has_bfloat16", "memory", "options", "expected"),
    [
        (True, 64, {"window": 2048}, "bfloat16"),
        (False, 16, {"window": 2048}, "float32"),
        (False, 8, {"window": 2048}, "bfloat16"),
        (False, 16, {}, "bfloat16"),
        (False, 16, {"scores_choices": True}, "float32"),
        (False, 16, {"window": 2048, "dtype": "float16"}, "float16"),
        (False, 16, {"window": 2048, "backend": "server"}, "bfloat16"),
    ],
)
def test_auto_is_the_fast_dtype_if_every_model_fits(tmp_path, monkeypatch, has_bfloat16, memory, options, expected):
    device = backends.Device("cpu", "test", {}, memory=memory * GIB, has_bfloat16=has_bfloat16)
    assert resolve_dtype(tmp_path, monkeypatch, device, **options) == expected


@pytest.mark.parametrize(("gpus", "expected"), [(None, "float32"), (1, "bfloat16")])
def test_only_the_allowed_cards_count_as_memory(tmp_path, monkeypatch, gpus, expected):
    device = backends.Device("cuda", "test", {}, count=2, memory=16 * GIB, has_bfloat16=False)
    assert resolve_dtype(tmp_path, monkeypatch, device, window=2048, gpus=gpus) == expected


@pytest.mark.parametrize(("capability", "expected"), [("avx2", False), ("avx512_bw", False), ("avx512_bf16", True)])
def test_emulated_bfloat16_does_not_count_as_native(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {capability: True})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert torch_linear.has_bfloat16_instructions() == expected


def test_the_memory_limit_is_the_lowest_of_the_enclosing_cgroups(tmp_path, monkeypatch):
    for directory, limit in {"slurm/job": "1000", "slurm/job/step": "max", "other": "10"}.items():
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "cgroup").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr(host_memory, "_PROCESS_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr(host_memory, "_CGROUP_ROOT", tmp_path)
    assert host_memory.get_memory_limit() == 1000


def test_float32_batches_as_many_prompts_as_bfloat16():
    device = backends.Device("cpu", "test", {}, memory=64 * GIB)
    float32_bytes, bfloat16_bytes = (
        torch_devices.spare_bytes(device, backends.Loading(dtype, 1024, 64), weight_bytes)
        for dtype, weight_bytes in (("float32", GIB // 2), ("bfloat16", GIB // 4))
    )
    assert float32_bytes >= bfloat16_bytes > GIB // 4


@pytest.mark.parametrize(
    ("first_chip", "second_chip", "dtype"),
    [("without bfloat16", "copycat", "float32"), ("copycat", "without bfloat16", "bfloat16")],
)
def test_a_run_keeps_its_dtype_on_another_processor(project, monkeypatch, first_chip, second_chip, dtype):
    monkeypatch.setenv("COPYCAT_CHIP", first_chip)
    project.run()
    rows, path = project.rows(), project.run_dir / "rows" / "wide.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:5]))
    monkeypatch.setenv("COPYCAT_CHIP", second_chip)
    project.run()
    assert project.rows() == rows and project.report()["complete"]
    assert project.plan()["fingerprint"]["dtype"] == project.read_plan_json()["dtype"] == dtype


def test_a_run_without_answers_chooses_again(project, monkeypatch):
    monkeypatch.setenv("COPYCAT_CHIP", "without bfloat16")
    assert project.gates().ret == 0 and project.plan()["fingerprint"]["dtype"] == "float32"
    monkeypatch.setenv("COPYCAT_MEMORY", "1000")
    assert project.gates().ret == 0 and project.plan()["fingerprint"]["dtype"] == "bfloat16"


@pytest.mark.parametrize("path", ["tests/format_1/needles", "fixtures/recorded/format-2/demo"])
def test_a_released_run_keeps_bfloat16(tmp_path, monkeypatch, path):
    monkeypatch.delattr(backends, "find_device")
    run = Run(load_study("demo"), shutil.copytree(Path(__file__).parent.parent / path, tmp_path / "run"))
    run.resolve_dtype()
    assert run.study.dtype == run.roster.settings.dtype == "bfloat16"


def test_bielik_stays_bfloat16_and_the_demos_are_auto():
    dtypes = [load_study(name).settings.dtype for name in ("bielik", "demo", "demo-pairs")]
    assert dtypes == ["bfloat16", "auto", "auto"]
