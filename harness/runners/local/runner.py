"""A model whose weights are loaded here."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from ctxgate.harness.models.memory import Memory, estimate_cache, estimate_memory
from ctxgate.harness.runners.contract import Ability, Failure, Request, Result, Setup
from ctxgate.harness.runners.local import architectures, backends
from ctxgate.harness.runners.local.blocks import WHOLE
from ctxgate.harness.runners.local.corrections import corrections
from ctxgate.harness.runners.local.engine import VERSION, Engine
from ctxgate.harness.runners.local.lane import Reader
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError

# The interpreter, the libraries and one block's activations.
WORKER_OVERHEAD = 2**30
MAX_CHUNK = 4096


class LocalRunner:
    abilities = frozenset(Ability)

    def __init__(self, backend: str, usual_device: str, setup: Setup) -> None:
        self._backend, self._usual_device, self._setup = backend, usual_device, setup
        self._engine: Engine | None = None

    @cached_property
    def device(self) -> backends.Device:
        settings, worker = self._setup.settings, self._setup.slot.index
        gpus = settings.gpus or 1
        if not settings.gpus and backends.find_device(self._backend, settings.device).kind == "cuda":
            need = self.memory(self._window)
            gpus = backends.gpus_needed(self._backend, need.weights + need.cache + WORKER_OVERHEAD)
        return backends.find_device(self._backend, settings.device, worker, gpus)

    @property
    def _window(self) -> int:
        return self._setup.files.spec.window or self._setup.settings.window or self._setup.files.window or 0

    @property
    def _has_paged_path(self) -> bool:
        return (self._backend, self.device.kind) in backends.PAGED_DEVICES and self._setup.settings.batch

    @cached_property
    def _paged_path_error(self) -> str:
        """Why the portable path runs in place of the paged one. It is known before loading, for the environment."""
        files, dtype, device = self._setup.files, self._setup.settings.dtype, self.device
        if not self._has_paged_path:
            return ""
        if not architectures.packs(files, self._backend):
            return "its architecture runs one prompt a pass"
        if len(device.cards) > 1:
            return "it spans several GPUs"
        # The pool keeps the tokens that a sliding layer no longer needs.
        model_bytes = self.memory(0).weights + estimate_cache(files, dtype, self._window, self._window)
        usable_bytes = backends.USABLE_CARD_FRACTION * device.memory / device.count
        if files.setting("sliding_window") and model_bytes > usable_bytes:
            return "a full window fits in memory only with sliding caches"
        return backends.find_kernel_error(self._backend, files, dtype, device)

    @property
    def _is_paged(self) -> bool:
        return self._has_paged_path and not self._paged_path_error

    def describe(self) -> str:
        device, dtype = self.device, self._setup.settings.dtype
        sentences = [f"{self._backend} on {device.kind} ({device.name}), in {dtype}.", device.passed_over]
        return " ".join(filter(None, [*sentences, self.describe_fallback()]))

    def describe_fallback(self) -> str:
        """Return a notice if the model cannot use the device's fast path, and else an empty string."""
        error = self._paged_path_error
        return f"{self._setup.name} runs on the slower, portable path, because {error.rstrip('.')}." if error else ""

    def identity(self) -> dict[str, str]:
        files = self._setup.files
        corrected = ", ".join(corrections(files, self._setup.settings.dtype))
        return {
            "weights": files.weights_digest()[:16],
            "config": short_digest(files.read_config()),
            "tokenizer and template": self._setup.codec.digest[:16],
            "dtype": self._setup.settings.dtype,
            **({"computation": corrected} if corrected else {}),
        }

    def environment(self) -> dict[str, Any]:
        return {
            "backend": self._backend,
            "device": f"{self.device.kind} {self.device.name}".strip(),
            "chunk": self.chunk(probe_device=True),
            "engine": VERSION,
            **({"attention": "paged" if self._is_paged else "portable"} if self._has_paged_path else {}),
            **({} if self._setup.settings.batch else {"batch": False}),
            **{f"version of {library}": version for library, version in self.device.versions.items()},
        }

    def chunk(self, *, probe_device: bool) -> int:
        if not architectures.resumes(self._setup.files):
            return WHOLE
        kind = self.device.kind if probe_device else self._usual_device
        usual = backends.CHUNKS[kind]
        if self._setup.scores_choices:
            # Pairs share only whole passages and prompts, which end at breaks, so short chunks would gain them nothing.
            usual = min(4 * usual, MAX_CHUNK)
        elif kind in ("cpu", "cuda") and architectures.packs(self._setup.files, self._backend):
            # Short prompts lose more of what they share to a long chunk, and enough of them run at once to fill a pass.
            usual = min(max(self._window // (32 if kind == "cpu" else 16), usual // 4), usual)
        return self._setup.settings.chunk or usual

    def memory(self, capacity: int) -> Memory:
        files = self._setup.files
        unpacked = backends.is_unpacked_on_load(self._backend, files)
        return estimate_memory(files, self._setup.settings.dtype, capacity, unpacked=unpacked)

    def require_room(self, workers: int, capacity: int, memory: int) -> None:
        if self.device.kind == "cuda":
            if workers * (each := len(self.device.cards)) > self.device.count:
                gpus = "a GPU" if each == 1 else f"{each} GPUs"
                raise CtxgateError(f"{workers} workers need {gpus} each, and this machine has {self.device.count}.")
            return
        need = self.memory(capacity)
        each = need.weights + need.cache + WORKER_OVERHEAD
        if workers * each > memory:
            raise CtxgateError(
                f"{workers} workers need {each / 2**30:.1f} GiB of memory each, and {memory / 2**30:.1f} GiB is free. "
                f"Use at most {max(memory // each, 1)}."
            )

    def open(self, capacity: int) -> None:
        setup, settings, chunk = self._setup, self._setup.settings, self.chunk(probe_device=True)
        gpus = len(self.device.cards) or 1
        loading = backends.Loading(
            settings.dtype, capacity, chunk, settings.device, setup.scores_choices, setup.slot, gpus, self._is_paged
        )
        backend = backends.load(self._backend, setup.files, loading)
        reader = Reader(backend, chunk, setup.codec.decode, setup.codec.eos, setup.files.rope_switch)
        cache_bytes = cache(lambda tokens: estimate_cache(setup.files, settings.dtype, tokens, chunk))
        self._engine = Engine(reader, cache_bytes, batch=settings.batch)

    def run(self, requests: Sequence[Request], *, cold: bool = False) -> Iterator[tuple[Request, Result | Failure]]:
        return self.engine.answer(requests, cold=cold)

    def batches(self) -> str:
        prompts, path = self.engine.shapes.prompts, self.engine.backend.describe_path()
        text = f"up to {prompts} prompts run at once" if prompts > 1 else "this model runs one prompt a pass here"
        return f"{text}, with {path}" if path else text

    def plain_scores(self, request: Request) -> list[float]:
        return self.engine.plain_scores(request)

    @property
    def engine(self) -> Engine:
        assert self._engine is not None, "the runner is not open"
        return self._engine

    def close(self) -> None:
        if self._engine is not None:
            engine, self._engine = self._engine, None
            engine.close()
