"""A study's models: their tokenizers at any time, and their weights one model at a time."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.messages import MessageCodec
from ctxgate.harness.runners.contract import Meter, Runner, Setup, WorkerSlot
from ctxgate.harness.runners.dtype import choose_dtype
from ctxgate.harness.runners.local.backends import resolve_backend
from ctxgate.harness.runners.local.runner import LocalRunner
from ctxgate.harness.runners.own import OwnRunner
from ctxgate.harness.study.load import locate
from ctxgate.harness.study.models import Dtype, RunnerSettings
from ctxgate.harness.study.own_code import load_class
from ctxgate.records.activity import doing
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import ModelRecord


def _completions_runner(setup: Setup) -> Runner:
    from ctxgate.harness.runners.served.completions import CompletionsRunner  # only a server needs an HTTP client

    return CompletionsRunner(setup)


RUNNERS: dict[str, Callable[[Setup], Runner]] = {
    "torch": partial(LocalRunner, "torch", "cpu"),
    "mlx": partial(LocalRunner, "mlx", "metal"),
    "server": _completions_runner,
}
RUNNERS["auto"] = RUNNERS[resolve_backend("auto")]


class Roster:
    def __init__(
        self,
        settings: RunnerSettings,
        folder: Path,
        *,
        scores_choices: bool,
        slot: WorkerSlot | None = None,
        meter: Meter = lambda *_: None,
    ) -> None:
        """`folder` is where the models' relative paths start."""
        self.settings, self.folder, self.scores_choices = settings, folder, scores_choices
        self._slot, self._meter = slot or WorkerSlot(), meter
        self._open: tuple[str, int] | None = None

    @cached_property
    def files(self) -> dict[str, ModelFiles]:
        """Of the models that have any here."""
        specs = {name: spec for name, spec in self.settings.models.items() if not spec.tokenizes_itself}
        return {name: ModelFiles(spec, locate(spec.path, self.folder)) for name, spec in specs.items()}

    @cached_property
    def codecs(self) -> dict[str, Codec | MessageCodec]:
        return {name: self._codec(name) for name in self.settings.models}

    @cached_property
    def runners(self) -> dict[str, Runner]:
        return {name: self._runner(name, codec) for name, codec in self.codecs.items()}

    def resolve_dtype(self, recorded: Dtype | None = None) -> Dtype:
        """Replace `dtype = "auto"` by `recorded`, or else by the choice for this machine, and return the dtype."""
        if self.settings.dtype == "auto":
            dtype = recorded or choose_dtype(self.settings, self.files, scores_choices=self.scores_choices)
            self.settings = self.settings.model_copy(update={"dtype": dtype})
            vars(self).pop("runners", None)
        return self.settings.dtype

    def opened(self, name: str, record: ModelRecord) -> Runner:
        """The model's runner, ready to answer. The model that was loaded before it is let go."""
        runner = self.runners[name]
        if self._open != (name, record.capacity):
            self.close()
            with doing(f"loading {name}"):
                runner.open(record.capacity)
            # Checked after loading, so that a checkpoint overwritten at any time since the plan was made is caught.
            if record.identity and short_digest(runner.identity()) != record.identity:
                runner.close()
                raise CtxgateError(
                    f"{name} is no longer the model that the gates checked: its weights, config or tokenizer differ. "
                    "Nothing of it was stored. Put the model back and run again."
                )
            self._open = name, record.capacity
        return runner

    def close(self) -> None:
        if self._open is not None:
            (name, _), self._open = self._open, None
            self.runners[name].close()

    @doing("reading the tokenizers")
    def _codec(self, name: str) -> Codec | MessageCodec:
        spec = self.settings.models[name]
        if spec.tokenizes_itself:
            return MessageCodec(spec)
        # Likelihoods are scored on the bare prompt, unless the study asks for the template.
        return Codec(self.files[name], chat=bool(spec.chat) if self.scores_choices else spec.chat)

    def _runner(self, name: str, codec: Codec | MessageCodec) -> Runner:
        if isinstance(codec, MessageCodec):
            from ctxgate.harness.runners.served.chat import ChatRunner

            return ChatRunner(name, self.settings, codec, self._meter)
        setup = Setup(name, self.settings, self.files[name], codec, self.scores_choices, self._slot, self._meter)
        if own := self.settings.models[name].runner:
            runner, code = load_class(own, OwnRunner, self.folder, f"models.{name}.runner")
            return runner(setup, code)
        return RUNNERS[self.settings.backend_of(name)](setup)
