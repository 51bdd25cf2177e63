"""Which of a server's models answers for one of the study's, and what the server tells of it."""

import re
from typing import Any

from pydantic import BaseModel, Field

from ctxgate.harness.runners.served.http_client import Client, NotFound, Unanswered, Unauthorized
from ctxgate.harness.study.models import Model, RunnerSettings
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError

# What each engine gives as `owned_by`.
LLAMA_CPP, SGLANG, VLLM = "llamacpp", "sglang", "vllm"


class Card(BaseModel):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None
    aliases: list[str] | None = None
    meta: dict[str, Any] | None = None
    max_model_len: int | None = None  # vLLM, SGLang
    context_length: int | None = None  # OpenRouter, Together
    context_window: int | None = None  # Groq

    @property
    def names(self) -> list[str]:
        return [name for name in (self.id, self.root) if name]

    @property
    def window(self) -> int | None:
        return self.max_model_len or self.context_length or self.context_window

    def identity(self) -> dict[str, str]:
        """All that the server tells of the weights. Their whole path counts, but a report shows only its end."""
        ends = dict.fromkeys(name.rpartition("/")[2] for name in self.names)
        sizes = sorted(f"{key}={value}" for key, value in (self.meta or {}).items() if key in ("n_params", "size"))
        return {"weights": " ".join([*ends, *sizes]), "served path": short_digest(self.names)}

    def answers_to(self, name: str) -> bool:
        return name in (*self.names, *(self.aliases or ()))


class _Cards(BaseModel):
    data: list[Card] = Field(min_length=1)


class _Context(BaseModel):
    n_ctx: int


class Slots(BaseModel):
    """llama.cpp's. By default they share one context, and when it overflows, every request in it fails."""

    total_slots: int
    default_generation_settings: _Context

    @property
    def context(self) -> int:
        return self.default_generation_settings.n_ctx


def find_slots(client: Client, card: Card) -> Slots | None:
    try:
        return client.call("/props", None, Slots, retries=0) if card.owned_by == LLAMA_CPP else None
    except (NotFound, Unanswered):
        return None  # a proxy in front of it may pass only the usual routes


def find_card(client: Client, name: str, settings: RunnerSettings) -> Card:
    spec = settings.models[name]
    # Chat APIs also answer to names that they do not list, and some have no list.
    unlisted = Card(id=given) if spec.tokenizes_itself and (given := spec.served_name or spec.path) else None
    try:
        listed = client.call("models", None, _Cards, retries=min(settings.server.retries, 2) if unlisted else None)
    except (NotFound, Unanswered, Unauthorized) as error:
        if unlisted:
            return unlisted  # a key may be valid for chat and not for the list
        if isinstance(error, Unauthorized):
            raise
        cause = error.failure.describe(restricted=False) if isinstance(error, Unanswered) else "no such endpoint"
        raise CtxgateError(f"{client.url} did not list its models ({cause}). Check url and served_name.") from None
    cards = {alias: card for card in listed.data for alias in card.aliases or ()} | {c.id: c for c in listed.data}
    served = [card.id for card in listed.data]
    wanted = _wanted(spec, served)
    if wanted not in cards:
        # llama.cpp answers with its one model whatever it is asked for.
        if unlisted and listed.data[0].owned_by != LLAMA_CPP:
            return unlisted
        shown = client.without_key(", ".join(served[:20])) + ", ..." * (len(served) > 20)
        raise CtxgateError(f"{client.url} serves {shown}. Set models.{name}.served_name to one of them.")
    for other in settings.served_models():
        if other != name:
            _require_apart(client.url, settings, name, other, cards[wanted], served)
    return cards[wanted]


def _require_apart(url: str, settings: RunnerSettings, name: str, other: str, card: Card, served: list[str]) -> None:
    spec, other_spec = settings.models[name], settings.models[other]
    same_model = settings.server_of(other).url == url and card.answers_to(_wanted(other_spec, served))
    if same_model and spec.path and other_spec.path and other_spec.path != spec.path:
        raise CtxgateError(
            f"{name} and {other} would both be answered by {card.id} at {url}. Give each its own url or served_name."
        )
    if same_model or spec.served_name:
        return
    if _likeness(card, other, other_spec) > _likeness(card, name, spec):
        raise CtxgateError(
            f"{url} is to answer for {name}, but it serves {card.id}, which is named like {other}. "
            f"Are the urls the wrong way round? If it is {name}, set models.{name}.served_name."
        )


def _wanted(spec: Model, served: list[str]) -> str:
    return spec.served_name or (served[0] if len(served) == 1 else spec.path)


def _likeness(card: Card, name: str, spec: Model) -> float:
    """The greatest share of words that one of the card's names has in common with one of the model's."""
    ours = [_words(text) for text in (name, spec.path, spec.served_name) if text]
    return max(len(a & b) / max(len(a | b), 1) for a in ours for b in map(_words, card.names))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))
