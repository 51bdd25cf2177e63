"""Loads a backend. Model libraries are imported here, and only when a model is needed."""

import importlib
import platform
import re
from dataclasses import dataclass, field
from typing import Any

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.contract import WorkerSlot
from ctxgate.harness.runners.local.contract import Backend
from ctxgate.harness.runners.local.device_limits import DeviceLimits
from ctxgate.records.errors import CtxgateError

# A longer chunk uses the device better, and a shorter one loses less of each shared prefix.
CHUNKS = {"cpu": 256, "mps": 512, "metal": 512, "cuda": 2048}
# The rows of a pass of answers. Up to about so many, it takes no longer than reading the weights does.
NARROW = {"cpu": 32, "mps": 32, "metal": 32, "cuda": 128}
# The backends and kinds of device that have the paged path.
PAGED_DEVICES = {("torch", "cuda")}
# Of a card's memory; the rest is for activations and the allocator's slack.
USABLE_CARD_FRACTION = 0.85
# The kinds of quantisation that a backend may widen to the study's dtype as it loads them.
_UNPACKED = {"torch": ("mxfp4",)}
_DEFAULT_BACKEND = "mlx" if (platform.system(), platform.machine()) == ("Darwin", "arm64") else "torch"


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    versions: dict[str, str]
    count: int = 1  # of this kind, in the machine
    memory: int = 0  # bytes, of them all
    cards: tuple[int, ...] = ()  # the CUDA devices that the model is on
    passed_over: str = ""  # a sentence about a GPU that is there and cannot be used
    has_bfloat16: bool = True  # whether it multiplies bfloat16 in hardware; emulation is slower than float32


@dataclass(frozen=True)
class Loading:
    dtype: str
    capacity: int
    chunk: int
    device: str = "auto"
    float32_logits: bool = False
    slot: WorkerSlot = field(default_factory=WorkerSlot)
    gpus: int = 1
    paged: bool = False  # use one pool of keys and values, and the Triton kernel


def resolve_backend(backend: str) -> str:
    return _DEFAULT_BACKEND if backend == "auto" else backend


def is_unpacked_on_load(backend: str, files: ModelFiles) -> bool:
    return bool(files.packing and files.packing.method in _UNPACKED.get(backend, ()))


def find_device(backend: str, wanted: str, worker: int = 0, gpus: int = 1) -> Device:
    return _module(backend).find_device(wanted, worker, gpus)


def find_kernel_error(backend: str, files: ModelFiles, dtype: str, device: Device) -> str:
    """Return why the paged attention kernel cannot be used for this model on this device, or an empty string."""
    return _module(backend).find_kernel_error(files, dtype, device)


def measure_limits(backend: str, device: Device, dtype: str) -> DeviceLimits:
    return _module(backend).measure_limits(device, dtype)


def gpus_needed(backend: str, need: int) -> int:
    return _module(backend).gpus_needed(need)


def load(backend: str, files: ModelFiles, loading: Loading) -> Backend:
    module = _module(backend)
    try:
        files.fetch()
        return module.load(files, loading)
    except CtxgateError:
        raise
    except Exception as error:  # an unknown architecture, damaged weights, too little memory
        # A first line that ends in a colon introduces the cause.
        first_line = re.sub(r":\s*\n\s*", ": ", str(error)).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        raise CtxgateError(f"{files.spec.path} cannot be loaded on {backend} ({cause}).") from None


def _module(backend: str) -> Any:
    try:
        return importlib.import_module(f"{__package__}.{backend}_backend")
    except ModuleNotFoundError as error:
        raise CtxgateError(
            f'The {backend} backend needs {error.name}: pip install ".[{backend}]" in a clone.'
        ) from None
