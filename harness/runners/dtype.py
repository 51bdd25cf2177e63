"""Resolves `dtype = "auto"` for the models of a study."""

from collections.abc import Mapping

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.memory import estimate_memory
from ctxgate.harness.runners.local import backends
from ctxgate.harness.runners.local.runner import WORKER_OVERHEAD
from ctxgate.harness.study.models import Dtype, RunnerSettings

# The fraction of a device's total memory that a float32 model may need. Free memory would differ between commands.
MAX_MEMORY_FRACTION = 0.75
# Multiple-choice prompts are far shorter than a model's window.
MAX_CHOICE_TOKENS = 4096


def choose_dtype(settings: RunnerSettings, files: Mapping[str, ModelFiles], *, scores_choices: bool) -> Dtype:
    """Return float32 if a device emulates bfloat16 and every local model fits in float32, else bfloat16.

    float16 is never chosen, because it overflows in models that were trained in bfloat16.
    """
    is_emulated = False
    for name in settings.models.keys() - settings.served_models():
        spec = settings.models[name]
        backend = backends.resolve_backend("auto" if spec.runner else settings.backend_of(name))
        device = backends.find_device(backend, settings.device)
        window = spec.window or settings.window or files[name].window or 0
        token_count = min(window, MAX_CHOICE_TOKENS) if scores_choices else window
        is_unpacked = backends.is_unpacked_on_load(backend, files[name])
        memory = estimate_memory(files[name], "float32", token_count, unpacked=is_unpacked)
        device_bytes = device.memory * min((settings.gpus or device.count) / device.count, 1)
        if memory.weights + memory.cache + WORKER_OVERHEAD > MAX_MEMORY_FRACTION * device_bytes:
            return "bfloat16"
        is_emulated |= not device.has_bfloat16
    return "float32" if is_emulated else "bfloat16"
