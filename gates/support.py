"""What the gates share: how they fail, and the references that they check the harness against."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.template import with_fixed_date
from ctxgate.harness.runners.contract import Result
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.contract import Text

# One pass and several round differently; half precision moves a log-probability by tenths.
LOGPROB_TOLERANCE = {"float32": 1e-3, "float16": 0.1, "bfloat16": 0.5}


def require(holds: object, *, expected: str, seen: str, cause: str) -> None:
    if not holds:
        raise CtxgateError(f"Expected: {expected}\nSeen: {seen}\nLikely cause: {cause}")


def require_reuse(results: list[Result]) -> str:
    """Equal answers prove nothing of a cache that was never used. Returns what the runner reported."""
    reused = [result.reused for result in results if result.reused is not None]
    require(
        not reused or any(reused),
        expected="one of two prompts that begin alike to reuse the other's prefix",
        seen="no token reused",
        cause="the engine does not find the shared beginning.",
    )
    return f"{max(reused):,} tokens were reused" if reused else "this model or server reports no reuse"


@dataclass(frozen=True)
class Reference:
    """A prompt by the slow road: transformers finds and renders the template, and the whole string is tokenized."""

    ids: list[int]  # without any BOS but the template's
    bos: int | None
    uses_bos: bool


def reference(files: ModelFiles, codec: Codec, text: Text) -> Reference:
    library = _library_tokenizer(files.folder, codec.digest)
    source = library.get_chat_template() if library.chat_template else codec.template
    message, reply = codec.turns(text)
    rendered = message + reply
    if template := codec.chat_template:
        continues = bool(reply) and template.shows_answers
        rendered = library.apply_chat_template(
            template.messages(message, reply if continues else None),
            chat_template=with_fixed_date(source or ""),
            add_generation_prompt=not continues,
            continue_final_message=continues,
            tokenize=False,
            **files.spec.template_options,
        ) + ("" if continues else reply)
    ids = codec.tokenizer.encode(rendered, add_special_tokens=False).ids
    bare, full = (library("a", add_special_tokens=added).input_ids for added in (False, True))
    added_first = full[0] if full[: len(bare)] != bare else None
    bos = library.bos_token_id if added_first is None else added_first
    asked = files.json("tokenizer_config.json").get("add_bos_token") or "bos_token" in (source or "")
    return Reference(ids, bos, uses_bos=bos is not None and bool(added_first is not None or asked))


@cache
def _library_tokenizer(folder: Path, content: str) -> Any:
    """`content` is part of the cache's key alone."""
    from transformers import PreTrainedTokenizerFast, logging

    logging.set_verbosity_error()
    # The generic class takes tokenizer.json as it stands; a model's own class may rewrite it.
    return PreTrainedTokenizerFast.from_pretrained(folder)
