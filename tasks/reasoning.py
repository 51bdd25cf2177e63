"""Tells a model's reasoning from its answer."""

import re
from collections.abc import Sequence
from functools import cache

# Regular expressions for what opens a model's reasoning, and for what then opens its answer.
_KNOWN = [
    (r"<(?:\w+[:|])?(?:think|thinking|thought|reasoning)>", r"</(?:\w+[:|])?(?:think|thinking|thought|reasoning)>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"<\|channel\|>(?:analysis|commentary)", r"<\|channel\|>final[^<]*<\|message\|>"),  # gpt-oss
    (r"\Aanalysis(?=\S)", r"assistantfinal"),  # the same, from a server that drops control tokens
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    (r"<unused94>thought", r"<unused95>"),  # MedGemma
    (r"to=self<\|message\|>", r"to=user<\|message\|>"),  # Muse
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"◁think▷", r"◁/think▷"),  # Kimi-VL
    (r"Here is my thought process:", r"Here is my response:"),  # Granite
    (r"Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
]

# A model's own opening and closing text, where its template shows some that is not known here; or nothing.
Markup = Sequence[str]


def outside_reasoning(output: str, inside: bool, own: Markup = ()) -> str:
    """The output without its reasoning blocks. A block that is never closed leaves no answer."""
    kept, start = "", 0
    for tag in _tags(*own).finditer(output):
        if not inside:
            # A closing tag that nothing opened means that all before it was reasoning.
            kept = kept + output[start : tag.start()] + "\n" if tag["opens"] else ""
        inside, start = bool(tag["opens"]), tag.end()
    return "" if inside else kept + output[start:]


def last_tag_opens(text: str, own: Markup = ()) -> bool | None:
    """Whether a text ends inside reasoning. None if it has no markup of reasoning at all."""
    tags = list(_tags(*own).finditer(text))
    return bool(tags[-1]["opens"]) if tags else None


@cache
def _tags(opening: str = "", closing: str = "") -> re.Pattern[str]:
    own = [r"\s*".join(map(re.escape, text.split())) for text in (opening, closing)]
    openings, closings = ("|".join(filter(None, side)) for side in zip(own, *_KNOWN, strict=True))
    return re.compile(f"(?P<opens>{openings})|{closings}")
