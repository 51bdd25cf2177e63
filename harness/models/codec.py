"""The one place where text becomes token ids, and ids text."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from ctxgate.harness.models.encoder import Encoder
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.template import ChatTemplate, Frame, chat_template, special_tokens
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.contract import Text
from ctxgate.tasks.reasoning import last_tag_opens


class Codec:
    """Reads tokenizer.json as it stands: transformers' tokenizer classes may rewrite parts of it."""

    def __init__(self, files: ModelFiles, *, chat: bool | None) -> None:
        self._definition = _definition(files)
        serialised = json.dumps(self._definition)
        try:
            self.tokenizer = Tokenizer.from_str(serialised)
        except Exception as error:  # tokenizers raises the base class
            raise CtxgateError(f"{files.spec.path}: its tokenizer.json cannot be read: {error}.") from None
        self._encode = Encoder(self.tokenizer)
        self.specials = special_tokens(files)
        self.template = chat_template(files)
        self.chat_template = _chosen_template(files, self.template, chat)
        self.bos = self._find_bos(files)
        self.eos = self._find_eos(files)
        self._frame = self.chat_template.frame if self.chat_template else Frame()
        added = self._definition["added_tokens"]
        # Markup such as <think> is a control token even where the vocabulary does not flag it as special.
        self._controls = [t for t in added if t["special"] or _in_template(t["content"], self.template)]
        self._control_text = _any_of([token["content"] for token in self._controls])
        self.digest = digest([serialised, self._frame.head, self._frame.tail, self.bos, sorted(self.eos)])

    @property
    def chat(self) -> bool:
        return self.chat_template is not None

    @cached_property
    def markup_tokens(self) -> list[str]:
        """The control tokens that a model may write inside its turn, such as those around its reasoning."""
        markup = (t["content"] for t in self._controls if self.tokenizer.token_to_id(t["content"]) not in self.eos)
        return [text for text in markup if _in_template(text, self.template) or last_tag_opens(text) is not None]

    def turns(self, text: Text) -> tuple[str, str]:
        """The user's message, and the first words of the model's turn. Without a template they are one text."""
        if self.chat_template is None:
            return text.message + text.cue, text.reply
        if text.choices:
            # The last line is the label that the options follow, so it opens the model's turn.
            message, _, label = text.message.rpartition("\n")
            return message, label
        return text.message, text.reply

    def encode(self, text: Text, continuation: str = "") -> np.ndarray:
        message, reply = self.turns(text)
        return self._framed(self._frame_of(reply), message, reply + continuation)

    def encode_all(self, texts: Sequence[Text]) -> list[np.ndarray]:
        """The same ids as `encode` gives, sooner."""
        turns = [self.turns(text) for text in texts]
        if any(self.has_control_text(message + reply) for message, reply in turns):
            return [self.encode(text) for text in texts]
        frames = [self._frame_of(reply) for _, reply in turns]
        wholes = [
            frame.head + message + frame.tail + reply for frame, (message, reply) in zip(frames, turns, strict=True)
        ]
        return [self._with_bos(ids) for ids in self._encode.all(wholes)]

    def breaks(self, text: Text, ids: np.ndarray) -> tuple[int, ...]:
        """The token positions at which the shared beginnings end."""
        beginnings = [text.message[:end] for end in text.shared]
        if self.chat_template and text.choices:
            # The prompt that this one begins with has its label in the model's turn, so they part a line earlier.
            beginnings = [b if b.endswith("\n") else b.rpartition("\n")[0] for b in beginnings]
        if self.chat_template:
            beginnings.insert(0, "")  # all prompts share the template's opening, which may hold a long system prompt
        if text.continued_by:
            beginnings.append(text.message + text.continued_by)
        opening = Frame(self._frame_of(self.turns(text)[1]).head)
        return tuple(common_prefix(self._framed(opening, beginning, ""), ids) for beginning in beginnings)

    def plain(self, text: str) -> np.ndarray:
        """The ids of a bare text: no template, BOS or control tokens."""
        return self._escaped[0](text) if self.has_control_text(text) else self._encode(text)

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def has_control_text(self, text: str) -> bool:
        return bool(self._control_text.search(text))

    def _frame_of(self, reply: str) -> Frame:
        return self.chat_template.answer_frame if self.chat_template and reply else self._frame

    def _framed(self, frame: Frame, message: str, ours: str) -> np.ndarray:
        if self.has_control_text(message + ours):
            encode, aliases, originals = self._escaped
            head, tail = (
                self._control_text.sub(lambda found: aliases[found[0]], part) for part in (frame.head, frame.tail)
            )
            ids = encode(head + message + tail + ours).copy()
            aliased = ids >= min(originals)
            ids[aliased] = [originals[alias] for alias in ids[aliased]]
        else:
            ids = self._encode(frame.head + message + frame.tail + ours)
        return self._with_bos(ids)

    def _with_bos(self, ids: np.ndarray) -> np.ndarray:
        if self.bos is not None and not (len(ids) and ids[0] == self.bos):
            return np.concatenate([np.array([self.bos], dtype=np.int32), ids])
        return ids

    @cached_property
    def _escaped(self) -> tuple[Encoder, dict[str, str], dict[int, int]]:
        """A tokenizer that reads control tokens as text, with private aliases for the template's own use of them."""
        added = [{**token, "special": token in self._controls} for token in self._definition["added_tokens"]]
        tokenizer = Tokenizer.from_str(json.dumps({**self._definition, "added_tokens": added}))
        tokenizer.encode_special_tokens = True
        aliases, originals = {}, {}
        for token in self._controls:
            alias = aliases[token["content"]] = f"\ue000{digest(token['content'])[:24]}\ue001"
            tokenizer.add_tokens([AddedToken(alias, lstrip=token["lstrip"], rstrip=token["rstrip"], normalized=False)])
            originals[tokenizer.token_to_id(alias)] = self.tokenizer.token_to_id(token["content"])
        return Encoder(tokenizer), aliases, originals

    def _find_bos(self, files: ModelFiles) -> int | None:
        """The BOS id if the model uses one: its tokenizer adds it, or its template asks for it."""
        bare, full = (self.tokenizer.encode("a", add_special_tokens=added).ids for added in (False, True))
        if full[: len(bare)] != bare:
            return int(full[0])
        asked = files.json("tokenizer_config.json").get("add_bos_token") or "bos_token" in (self.template or "")
        return (
            self.tokenizer.token_to_id(self.specials["bos_token"]) if asked and "bos_token" in self.specials else None
        )

    def _find_eos(self, files: ModelFiles) -> frozenset[int]:
        sources = [
            files.config.get("eos_token_id"),
            files.json("generation_config.json").get("eos_token_id"),
            self.tokenizer.token_to_id(self.specials.get("eos_token", "")),
        ]
        listed = (source if isinstance(source, list) else [source] for source in sources)
        return frozenset(token for tokens in listed for token in tokens if token is not None)


def common_prefix(a: np.ndarray, b: np.ndarray) -> int:
    size = min(len(a), len(b))
    differing = np.flatnonzero(a[:size] != b[:size])
    return int(differing[0]) if len(differing) else size


def _chosen_template(files: ModelFiles, source: str | None, chat: bool | None) -> ChatTemplate | None:
    spec = files.spec
    if chat and source is None:
        raise CtxgateError(f"{spec.path} has no chat template, but the study sets chat = true.")
    if source is not None and chat is not False:
        return ChatTemplate(source, files)
    if spec.system is not None or spec.template_options:
        remedy = "it has none" if source is None else "set chat = true"
        raise CtxgateError(f"{spec.path}: system and template_options need its chat template; {remedy}.")
    return None


def _definition(files: ModelFiles) -> dict[str, Any]:
    definition = files.json("tokenizer.json")
    if not definition:
        raise CtxgateError(
            f"{files.spec.path} has no tokenizer.json. Loading and saving it with AutoTokenizer writes one."
        )
    # Saved truncation would cut prompts silently, and BPE dropout would make ids random.
    definition.update(truncation=None, padding=None)
    model = definition.setdefault("model", {})
    if "dropout" in model:
        model["dropout"] = None
    if files.spec.max_merges is not None:
        if "merges" not in model:
            raise CtxgateError(f"{files.spec.path}: max_merges needs a BPE tokenizer.")
        model.update(merges=model["merges"][: files.spec.max_merges], ignore_merges=False)
    return definition


def _in_template(content: str, template: str | None) -> bool:
    return content[:1] in "<[" and content in (template or "")


def _any_of(strings: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)")
