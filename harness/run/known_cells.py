"""Token counts and request keys from the stored plan, so that a resumed run does not tokenize every prompt again."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ctxgate.harness.designs.contract import Sample
from ctxgate.records.digests import files_digest, short_digest
from ctxgate.records.manifest import Cell, Manifest, ModelRecord
from ctxgate.tasks.contract import Text

_HARNESS = Path(__file__).parent.parent


def encoding_digest(record: ModelRecord, codec_digest: str, starts_answers: bool) -> str:
    """Of all that turns a text into a request, ctxgate's own code included."""
    limits = record.model_dump(include={"window", "max_new_tokens", "chat", "framing", "probes"})
    return short_digest([limits, codec_digest, starts_answers, _code_digest()])


def text_digest(sample: Sample, text: Text) -> str:
    rest = (
        len(text.message),
        text.cue,
        text.reply,
        text.shared,
        text.continued_by,
        text.choices,
        sample.task.answer_end,
    )
    return hashlib.sha256(text.message.encode(errors="surrogatepass") + ascii(rest).encode()).hexdigest()[:16]


class KnownCells:
    def __init__(self, stored: Manifest | None, models: dict[str, ModelRecord]) -> None:
        earlier = stored.models if stored else {}
        self._models = {
            name
            for name, record in models.items()
            if name in earlier and earlier[name].encoding == record.encoding and not record.tokens_are_estimates
        }
        self._cells = {cell.id: cell for cell in stored.cells} if stored and self._models else {}

    def fill_in(self, cell: Cell, keys: dict[str, str]) -> None:
        """Adds the tokens to the cell, and the request keys to `keys`, of each model for which they still hold."""
        known = self._cells.get(cell.id)
        if known and known.text == cell.text:
            cell.tokens.update({model: known.tokens[model] for model in self._models})
            keys.update({model: key for model, key in known.requests.items() if model in self._models})


@cache
def _code_digest() -> str:
    files = [*sorted((_HARNESS / "models").glob("*.py")), _HARNESS / "run" / "plan.py"]
    return files_digest(files) + version("tokenizers")
