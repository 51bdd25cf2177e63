"""How each engine is asked for the log-probabilities of given tokens after a prompt, and how it replies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from ctxgate.harness.runners.served.cards import LLAMA_CPP, SGLANG, Card
from ctxgate.harness.runners.served.runner import Usage

# vLLM's default limit.
MOST_LISTED = 20
# llama.cpp lists only the likeliest tokens, but as many as it is asked for. The last is more than any vocabulary.
LLAMA_CPP_LISTS = (64, 2_048, 2**20)


class _Listed(BaseModel):
    id: int
    logprob: float | None


class _Position(BaseModel):
    top_logprobs: list[_Listed]


class _Logprobs(BaseModel):
    content: list[_Position] | None = None  # llama.cpp
    top_logprobs: list[dict[str, float | None] | None] | None = None
    token_logprobs: list[float | None] | None = None


class _Choice(BaseModel):
    logprobs: _Logprobs | None = None


class Scored(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage

    @property
    def logprobs(self) -> _Logprobs:
        return self.choices[0].logprobs or _Logprobs()


class _Meta(BaseModel):
    prompt_tokens: int
    output_token_ids_logprobs: list[list[tuple[float | None, int, str | None]] | None] = []


class Generated(BaseModel):
    meta_info: _Meta


@dataclass(frozen=True)
class Endpoints:
    complete: Callable[[list[int], dict[str, Any]], Scored]
    generate: Callable[[dict[str, Any]], Generated]  # SGLang's own


# What one reply gave: how many tokens of the prompt the server read, and log-probabilities by token.
Found = tuple[int, dict[int, float | None]]


def next_tokens(card: Card, server: Endpoints, ids: list[int], wanted: list[int]) -> tuple[int, dict[int, float]]:
    """Asks in dearer ways until every token is there. One that the server never gives is left out."""
    ask = {LLAMA_CPP: _llama_cpp, SGLANG: _sglang}.get(card.owned_by or "", _vllm)
    known: dict[int, float] = {}
    for read, found in ask(card, server, ids, wanted, known):
        known |= {token: value for token in wanted if (value := found.get(token)) is not None}
        if len(known) == len(wanted) or read != len(ids):
            break
    return read, known


def _llama_cpp(_: Card, server: Endpoints, ids: list[int], wanted: list[int], __: object) -> Iterator[Found]:
    for count in LLAMA_CPP_LISTS:
        # It lists nothing beside a token that is half a character. The bias rules that out, and moves no listed value.
        options = {"logprobs": count, "post_sampling_probs": False, "logit_bias": {str(wanted[0]): 100}}
        reply = server.complete(ids, options)
        listed = (entry for position in (reply.logprobs.content or [])[:1] for entry in position.top_logprobs)
        yield reply.usage.prompt_tokens, {entry.id: entry.logprob for entry in listed}


def _sglang(card: Card, server: Endpoints, ids: list[int], wanted: list[int], _: object) -> Iterator[Found]:
    """Its OpenAI route names tokens only by their text."""
    body = {
        "input_ids": ids,
        "sampling_params": {"temperature": 0, "max_new_tokens": 1, "repetition_penalty": 1.0},
        "return_logprob": True,
        "token_ids_logprob": wanted,
        **({"lora_path": card.id} if card.parent else {}),
    }
    meta = server.generate(body).meta_info
    listed = next(iter(meta.output_token_ids_logprobs), None) or []
    yield meta.prompt_tokens, {token: value for value, token, _ in listed}


def _vllm(_: Card, server: Endpoints, ids: list[int], wanted: list[int], known: dict[int, float]) -> Iterator[Found]:
    """Releases without `logprob_token_ids` list the likeliest tokens. Any other is then scored as the prompt's last."""
    options = {"logprobs": MOST_LISTED, "logprob_token_ids": wanted, "return_tokens_as_token_ids": True}
    reply = server.complete(ids, options)
    listed = next(iter(reply.logprobs.top_logprobs or []), None) or {}
    yield reply.usage.prompt_tokens, {token: listed.get(f"token_id:{token}") for token in wanted}
    for token in [token for token in wanted if token not in known]:
        reply = server.complete([*ids, token], {"logprobs": 1, "echo": True})
        echoed = reply.logprobs.token_logprobs or []
        yield reply.usage.prompt_tokens - 1, {token: echoed[len(ids)] if len(echoed) > len(ids) else None}
