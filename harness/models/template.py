"""A model's chat template, rendered by transformers around a user's message and the first words of an answer."""

import difflib
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from ctxgate.harness.models.files import ModelFiles
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import Thinks
from ctxgate.tasks.contract import common_start
from ctxgate.tasks.reasoning import last_tag_opens, outside_reasoning

# Each is rendered in place of a text, and found again.
_MESSAGE, _ANSWER, _REASONING = "\ue000message\ue001", "\ue000answer\ue001", "\ue000reasoning\ue001"
_DATE = datetime(2026, 1, 1)
_SPECIAL_NAMES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_SPLIT_AT_TAG = re.compile(r"""split\(\s*['"](</[^'"<>]*(?:think|thought|reason)[^'"<>]*>)['"]""")


@dataclass(frozen=True)
class Frame:
    """What stands before a user's message, and between it and the model's next word."""

    head: str = ""
    tail: str = ""


def chat_template(files: ModelFiles) -> str | None:
    path = files.folder / "chat_template.jinja"
    if path.exists():
        return path.read_text(encoding="utf-8")
    template = files.json("tokenizer_config.json").get("chat_template")
    template = template or files.json("chat_template.json").get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def special_tokens(files: ModelFiles) -> dict[str, str]:
    config = {**files.json("special_tokens_map.json"), **files.json("tokenizer_config.json")}
    given = {name: config[name] for name in _SPECIAL_NAMES if config.get(name)}
    return {name: token["content"] if isinstance(token, dict) else token for name, token in given.items()}


def with_fixed_date(template: str) -> str:
    """Some templates print today's date, which would change every prompt of a run that passes midnight."""
    codes = ["%-d", "%-m", *(f"%{letter}" for letter in "aAbBdeFHIjmMpSyY")]
    replacements = "".join(f".replace('{code}', '{_DATE.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(pattern) %}{{ pattern" + replacements + " }}{% endmacro %}\n" + template


class ChatTemplate:
    def __init__(self, source: str, files: ModelFiles) -> None:
        self.source, self._spec, self._specials = source, files.spec, special_tokens(files)
        self._require_options_spelt_rightly()
        # Templates of models that also read images may take a message only as a list of parts.
        self._in_parts = False
        if _MESSAGE not in (self._try_render() or ""):
            self._in_parts = _MESSAGE in (self._try_render(parts=True) or "")
        self.frame = self._frame(self._render(), "")

    def messages(self, message: str, answer: str | None = None, *, parts: bool = False) -> list[dict[str, Any]]:
        turns = {"system": self._spec.system, "user": message, "assistant": answer}
        return [
            {"role": role, "content": [{"type": "text", "text": text}] if parts or self._in_parts else text}
            for role, text in turns.items()
            if text is not None
        ]

    @cached_property
    def answer_frame(self) -> Frame:
        """Up to where the template itself writes a model's words, after any header or empty reasoning."""
        if self.shows_answers:
            return self._frame(self._render(_ANSWER).partition(_ANSWER)[0], " with an answer_prefix")
        if self.opens_reasoning:
            raise self._fault("opens reasoning and never shows an answer, so it has no place for an answer_prefix")
        return self.frame

    @cached_property
    def shows_answers(self) -> bool:
        return (self._try_render(_ANSWER) or "").count(_ANSWER) == 1

    @cached_property
    def reasoning_markup(self) -> list[str]:
        """What opens and closes reasoning in this template, if the grader would not know it anyway."""
        rendered = self._try_render(_ANSWER, reasoning=True, enable_thinking=True) or ""
        turn = rendered.partition(_MESSAGE)[2].partition(_ANSWER)[0]
        before, shown, closing = turn.partition(_REASONING)
        if shown and closing.strip() and _REASONING in outside_reasoning(turn, False):
            alike = common_start(before, self.frame.tail)
            # The opening starts where the turn parts from the prompt, or at the tag in which or after which it does.
            start = alike if before[alike:].lstrip()[:1] in ("<", "[") else max(before.rfind("<", 0, alike), 0)
            return [before[start:].strip(), closing.strip()]
        # Other templates cut reasoning out of earlier answers, and so name the tag that closes it.
        unknown = [tag for tag in _SPLIT_AT_TAG.findall(self.source) if last_tag_opens(tag) is None]
        return [unknown[0].replace("</", "<"), unknown[0]] if unknown else []

    @property
    def opens_reasoning(self) -> bool:
        return bool(last_tag_opens(self.frame.tail, self.reasoning_markup))

    @property
    def thinks(self) -> Thinks:
        opens = last_tag_opens(self.frame.tail, self.reasoning_markup)
        if opens is not None:
            return "yes" if opens else "no"
        switched_on, switched_off = (self._try_render(enable_thinking=value) for value in (True, False))
        if switched_on != switched_off and switched_on == self._render():
            return "yes"
        if switched_on != switched_off and switched_off == self._render():
            return "no"
        has_markup = self.reasoning_markup or last_tag_opens(self.source) is not None
        return "if it chooses" if has_markup else "no"

    def _frame(self, rendered: str, when: str) -> Frame:
        if rendered.count(_MESSAGE) != 1:
            raise self._fault("does not show the message once")
        # Some templates take switches, such as /no_think, out of the system prompt.
        words = [word for word in (self._spec.system or "").split() if not word.startswith("/")]
        if not all(word in rendered for word in words):
            raise self._fault(f"leaves out the system prompt{when}")
        return Frame(*rendered.split(_MESSAGE))

    def _render(
        self, answer: str | None = None, *, parts: bool = False, reasoning: bool = False, **options: Any
    ) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        messages = self.messages(_MESSAGE, answer, parts=parts)
        if reasoning:
            messages[-1] |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _REASONING)
        try:
            return render_jinja_template(
                [messages],
                chat_template=with_fixed_date(self.source),
                add_generation_prompt=answer is None,
                **{**self._specials, **self._spec.template_options, **options},
            )[0][0]
        except Exception as error:  # a template is a program, and may raise anything
            raise self._fault(f"fails ({error})") from None

    def _try_render(self, answer: str | None = None, **options: Any) -> str | None:
        try:
            return self._render(answer, **options)
        except CtxgateError:
            return None

    def _require_options_spelt_rightly(self) -> None:
        names = set(re.findall(r"\w+", self.source))
        for option in self._spec.template_options.keys() - names:
            if close := difflib.get_close_matches(option, sorted(names), n=1, cutoff=0.88):
                raise self._fault(f"has no option '{option}', but it has '{close[0]}'")

    def _fault(self, what: str) -> CtxgateError:
        own_settings = self._spec.system is not None or self._spec.template_options
        remedy = "Check its system and template_options" if own_settings else "chat = false runs without it"
        return CtxgateError(f"{self._spec.path}: its chat template {what}. {remedy}.")
