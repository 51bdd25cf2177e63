"""Continued pretraining of one arm, with models at token milestones and resuming."""

import json
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.run import fingerprint
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.folder import RunFolder
from ctxgate.records.writing import write_whole
from ctxgate.training.loading import find, load_model, save_tokenizer
from ctxgate.training.recipe import Recipe, load_recipe
from ctxgate.training.schedule import Schedule
from ctxgate.training.trainer import Steps, StepTrainer

RECORD = "pretraining.json"
# Written into a checkpoint last: one without it was cut short, and is not resumed from.
WHOLE = "whole"


def continue_pretraining(model_path: str, recipe_path: Path, out: Path, say: Callable[[str], None]) -> None:
    recipe, files = load_recipe(recipe_path), find(model_path)
    codec, reference = Codec(files, chat=False), Codec(find(recipe.reference, recipe_path.parent), chat=False)
    if files.window and recipe.sequence_length > files.window:
        raise CtxgateError(f"{recipe_path}: sequence_length is over the {files.window} tokens of {model_path}.")
    if out.exists() and not (out / RECORD).exists() and any(p.name != ".lock" for p in out.iterdir()):
        raise CtxgateError(f"{out} is neither empty nor a pretraining folder. Name a new one.")
    corpus = recipe_path.parent / recipe.corpus.path if recipe.corpus.path else None
    schedule, arguments = Schedule(recipe, corpus, reference.tokenizer), _arguments(recipe, out)
    setup = {
        **recipe.model_dump(exclude={"save_steps", "micro_batch", "corpus", "reference"}),
        "reference": reference.digest[:16],
        "held-out text": digest(schedule.held_out)[:16],
        "weights": files.weights_digest()[:16],
        "tokenizer": codec.digest[:16],
    }
    with RunFolder(out).held() if arguments.should_save else nullcontext():
        last = max((path.parent for path in out.glob(f"checkpoint-*/{WHOLE}")), key=_step_of, default=None)
        start = recipe.steps if (out / "final").exists() else _step_of(last) if last else 0
        log = _Log(out, setup, recipe, start, say if arguments.should_save else None)
        steps = Steps(schedule, codec, _separator(codec, files), start)
        if start < recipe.steps:
            trainer = StepTrainer(
                recipe, log.step, model=load_model(files, torch.float32), args=arguments, train_dataset=steps
            )
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(_Milestones(trainer, recipe, schedule, codec, log))
            trainer.train(resume_from_checkpoint=last and str(last))
        log.show_result()
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        # A process group that is left to the interpreter's exit can abort it.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _arguments(recipe: Recipe, out: Path) -> TrainingArguments:
    return TrainingArguments(
        output_dir=str(out),
        max_steps=recipe.steps,
        learning_rate=recipe.learning_rate,
        lr_scheduler_type=recipe.schedule,
        warmup_steps=round(recipe.warmup * recipe.steps),
        weight_decay=recipe.weight_decay,
        bf16=recipe.precision == "bfloat16",
        use_cpu=not torch.accelerator.is_available(),
        seed=recipe.seed,
        save_steps=recipe.save_steps,
        save_total_limit=2,
        ignore_data_skip=True,  # the data set starts at the resumed step by itself
        ddp_find_unused_parameters=False,
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )


def _separator(codec: Codec, files: ModelFiles) -> int:
    named = codec.tokenizer.token_to_id(codec.specials.get("eos_token", ""))
    if named is None and not codec.eos:
        raise CtxgateError(f"{files.spec.path} has no end-of-text token to put between documents.")
    return min(codec.eos) if named is None else named


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


class _Log:
    """pretraining.json: the set-up, a hash of each step's text, and the held-out loss. Only one process writes it."""

    def __init__(
        self, out: Path, setup: dict[str, Any], recipe: Recipe, start: int, say: Callable[[str], None] | None
    ) -> None:
        self.out, self._recipe, self._say = out, recipe, say
        self._record: dict[str, Any] = {"setup": setup, "steps": [], "held_out": []}
        if start:
            stored = json.loads((out / RECORD).read_bytes())
            if stored["setup"] != setup:
                changes = fingerprint.describe_changes(stored["setup"], setup)
                raise CtxgateError(
                    f"{out} holds a pretraining that differs from this one:\n{changes}\nName a new --out."
                )
            self._record |= {key: [e for e in stored[key] if e["step"] <= start] for key in ("steps", "held_out")}

    def step(self, entry: dict[str, Any]) -> None:
        self._add("steps", entry, f"step {entry['step']}/{self._recipe.steps}: loss {entry['loss']:.3f} a token")

    def held_out(self, step: int, bits: float) -> None:
        tokens = min(step * self._recipe.step_tokens, self._recipe.tokens)
        entry = {"step": step, "reference_tokens": tokens, "bits_per_byte": bits}
        self._add("held_out", entry, f"held out, after {tokens:,} reference tokens: {bits:.4f} bits per byte")

    def show_result(self) -> None:
        if self._say:
            first, last = (self._record["held_out"][index]["bits_per_byte"] for index in (0, -1))
            self._say(
                f"Held-out loss went from {first:.4f} to {last:.4f} bits per byte. The model is {self.out / 'final'}."
            )

    def _add(self, key: str, entry: dict[str, Any], line: str) -> None:
        self._record[key].append(entry)
        if self._say:
            write_whole(self.out / RECORD, json.dumps(self._record, indent=1) + "\n")
            self._say(line)


class _Milestones(TrainerCallback):
    def __init__(self, trainer: StepTrainer, recipe: Recipe, schedule: Schedule, codec: Codec, log: _Log) -> None:
        self._trainer, self._schedule, self._codec, self._log = trainer, schedule, codec, log
        self._names = {recipe.step_at(tokens): f"tokens-{tokens}" for tokens in recipe.milestones}
        self._names[recipe.steps] = "final"

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            self._log.held_out(0, self._trainer.bits_per_byte(self._schedule.held_out))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        name = self._names.get(state.global_step)
        if name is None:
            return
        control.should_save = name != "final"
        self._log.held_out(state.global_step, self._trainer.bits_per_byte(self._schedule.held_out))
        if args.should_save:
            folder, part = self._log.out / name, self._log.out / f".{name}.part"
            self._trainer.model.save_pretrained(part)
            save_tokenizer(self._codec, self._codec.template, part)
            shutil.copy(self._log.out / RECORD, part)
            shutil.rmtree(folder, ignore_errors=True)  # left by an attempt that died before its checkpoint
            part.replace(folder)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if args.should_save:
            (self._log.out / f"checkpoint-{state.global_step}" / WHOLE).touch()
