"""transformers' Trainer, taking a whole optimiser step's text as one batch.

Two tokenizers make different numbers of sequences from the same text, so a fixed batch size would put the arms out of
step. Here each process takes its share of however many sequences a step has, and accumulates their gradients.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from transformers import Trainer

from ctxgate.harness.models.codec import Codec
from ctxgate.records.digests import digest
from ctxgate.training.recipe import Recipe
from ctxgate.training.schedule import Piece, Schedule

IGNORED = -100


class Steps(torch.utils.data.IterableDataset):
    """Each step's token ids under one arm's tokenizer, from step `start` on."""

    def __init__(self, schedule: Schedule, codec: Codec, separator: int, start: int) -> None:
        self._schedule, self._codec, self._separator, self._start = schedule, codec, separator, start

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for pieces in itertools.islice(self._schedule.steps(), self._start, None):
            yield {"ids": self.ids(pieces), "text": digest(pieces)[:16]}

    def ids(self, pieces: list[Piece]) -> np.ndarray:
        """A document follows a separator, and the BOS where the model uses one, as a prompt will."""
        between = [self._separator, *([] if self._codec.bos in (None, self._separator) else [self._codec.bos])]
        parts = [between[-1:]]
        for text, ends in pieces:
            parts += [self._codec.plain(text).tolist(), between if ends else []]
        return np.array(list(itertools.chain.from_iterable(parts)), dtype=np.int64)


class StepTrainer(Trainer):
    def __init__(self, recipe: Recipe, on_step: Callable[[dict[str, Any]], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._recipe, self._on_step = recipe, on_step

    def get_train_dataloader(self) -> Any:
        # Not prepared by accelerate, which would hand different steps to different processes.
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=None, collate_fn=lambda step: step)

    def training_step(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        model.train()
        world, targets = self.args.world_size, len(inputs["ids"]) - 1
        batches = self._share(windows(inputs["ids"], self._recipe.sequence_length))
        total = torch.zeros((), device=self.args.device)
        for index, batch in enumerate(batches, 1):
            with self.accelerator.no_sync(model) if index < len(batches) else contextlib.nullcontext():
                # Gradients are averaged over the processes, and each holds only its part of the step's sum.
                loss = self._summed_loss(model, batch) * world / targets
                self.accelerator.backward(loss)
            total += loss.detach()
        mean = self.accelerator.reduce(total, "mean").item()
        self._on_step({"step": self.state.global_step + 1, "text": inputs["text"], "tokens": targets, "loss": mean})
        return total

    @torch.no_grad()
    def bits_per_byte(self, documents: list[str]) -> float:
        """Loss in a unit that does not depend on the tokenizer. Each document is scored from its own start."""
        self.model.eval()
        length = self._recipe.sequence_length
        rows = [row for text in documents for row in windows(self.train_dataset.ids([(text, False)]), length)]
        nats = torch.zeros((), device=self.args.device)
        for batch in self._share(sorted(rows, key=len)):
            nats += self._summed_loss(self.model, batch)
        return self.accelerator.reduce(nats, "sum").item() / math.log(2) / sum(len(text.encode()) for text in documents)

    def _share(self, rows: list[np.ndarray]) -> list[torch.Tensor]:
        """This process's micro-batches. One with nothing to do still takes part in the gradient exchange."""
        own = rows[self.args.process_index :: self.args.world_size] or [np.array([0, IGNORED])]
        size = self._recipe.micro_batch
        return [
            torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in own[start : start + size]], True, IGNORED)
            for start in range(0, len(own), size)
        ]

    def _summed_loss(self, model: Any, batch: torch.Tensor) -> torch.Tensor:
        # Padding is on the right, where causal attention never looks, so no mask is needed.
        batch = batch.to(self.args.device)
        with self.accelerator.autocast():
            logits = model(input_ids=batch[:, :-1].clamp(min=0), use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten(), reduction="sum")


def windows(ids: np.ndarray, length: int) -> list[np.ndarray]:
    """Sequences that overlap by one token, so that every token but the first is predicted exactly once."""
    return [ids[start : start + length + 1] for start in range(0, len(ids) - 1, length)]
