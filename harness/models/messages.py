"""Stands in for a tokenizer where the server has the only one. A prompt's ids are then its characters."""

from collections.abc import Sequence

import numpy as np

from ctxgate.harness.study.models import Model
from ctxgate.records.digests import digest
from ctxgate.tasks.contract import Text

# Parts the user's message from the first words of the answer. It is not a character of any text.
_TURN = "\uffff"


class MessageCodec:
    def __init__(self, spec: Model) -> None:
        self._starts_answers = spec.continues_answers
        self.digest = digest(
            [spec.served_name or spec.path, spec.system, spec.template_options, spec.continues_answers]
        )

    def turns(self, text: Text) -> tuple[str, str]:
        return text.message, text.reply if self._starts_answers else ""

    def encode(self, text: Text, continuation: str = "") -> np.ndarray:
        return np.frombuffer((_TURN.join(self.turns(text)) + continuation).encode("utf-32-le"), dtype="<i4")

    def encode_all(self, texts: Sequence[Text]) -> list[np.ndarray]:
        return [self.encode(text) for text in texts]

    def turns_of(self, ids: np.ndarray) -> tuple[str, str]:
        message, _, reply = ids.tobytes().decode("utf-32-le").rpartition(_TURN)
        return message, reply

    def breaks(self, text: Text, ids: np.ndarray) -> tuple[int, ...]:
        return text.shared
