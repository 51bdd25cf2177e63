"""What `ctxgate machine` is timed against: transformers in padded batches, as an evaluation script would use it."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local.torch_devices import find_device
from ctxgate.records.errors import CtxgateError

# Tokens a batch. A CPU is no faster with more, and a GPU that runs out of memory is given fewer.
_BATCH_TOKENS = {"cpu": 2**12, "mps": 2**14, "cuda": 2**17}


class TransformersPeer:
    def __init__(self, directory: Path, dtype: str) -> None:
        self._device_kind = find_device("auto").kind
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            directory, dtype=dtype, device_map="auto" if self._device_kind == "cuda" else self._device_kind
        )

    @torch.inference_mode()
    def time_requests(self, requests: list[Request]) -> tuple[float, int, np.ndarray]:
        """Return the seconds, the batch size, and each request's letter log-probabilities or first top logit."""
        ordered = sorted(requests, key=lambda request: -len(request.ids))
        size = min(max(_BATCH_TOKENS[self._device_kind] // len(ordered[0].ids), 1), len(ordered), 64)
        _run(self._model, [replace(ordered[0], ids=ordered[0].ids[:8], max_new_tokens=2)])  # warms up
        while size:
            try:
                start = time.perf_counter()
                outputs: dict[Request, list[float]] = {}
                for batch in itertools.batched(ordered, size):
                    outputs |= dict(zip(batch, _run(self._model, batch), strict=True))
                return time.perf_counter() - start, size, np.array([outputs[request] for request in requests])
            except RuntimeError as error:
                if not any(cause in str(error) for cause in ("memory", "buffer size")):
                    raise
                size //= 2
        raise CtxgateError("transformers runs out of memory on one prompt here. Use --no-peer, or lower --tokens.")


def _run(model: Any, batch: Sequence[Request]) -> list[list[float]]:
    rows = [torch.tensor(request.ids, dtype=torch.long) for request in batch]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left").to(model.device)
    mask = (padded > 0).long()
    if letters := [letter for (letter,) in batch[0].continuations]:
        output = model(padded, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0), logits_to_keep=1)
        return output.logits[:, -1].float().log_softmax(-1)[:, letters].tolist()
    options = {"do_sample": False, "eos_token_id": [], "pad_token_id": 0, "max_new_tokens": batch[0].max_new_tokens}
    output = model.generate(padded, attention_mask=mask, return_dict_in_generate=True, output_logits=True, **options)
    return output.logits[0].max(-1, keepdim=True).values.tolist()
