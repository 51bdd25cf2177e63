"""A model behind a completions endpoint that takes token ids: vLLM, SGLang or llama.cpp."""

import uuid
from collections import defaultdict
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field

from ctxgate.harness.models.memory import Memory, estimate_memory
from ctxgate.harness.runners.contract import Ability, Failure, Request, Result, Setup
from ctxgate.harness.runners.served.logprobs import Endpoints, Generated, Scored, next_tokens
from ctxgate.harness.runners.served.runner import ServedRunner, Usage
from ctxgate.tasks.contract import Text

# Each is stated because a server may take its defaults from the checkpoint. A server ignores the others' fields.
_GREEDY = {
    "temperature": 0.0,
    "top_p": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "seed": 0,
    "repetition_penalty": 1.0,  # vLLM, SGLang
    "skip_special_tokens": False,  # vLLM, SGLang
    "add_special_tokens": False,  # vLLM
    "repeat_penalty": 1.0,  # llama.cpp
}
_HEALTH_CHECK_ID = "health check"
_ABILITIES = {Ability.GENERATE, Ability.SCORE_CHOICES, Ability.TAKE_IDS, Ability.COUNT_TOKENS, Ability.BYPASS_CACHE}


class _Choice(BaseModel):
    text: str
    finish_reason: str


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage


class CompletionsRunner(ServedRunner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.name, setup.settings, setup.meter)
        self._files, self._codec = setup.files, setup.codec
        # The last digits of a server's log-probabilities depend on where in its cache a prompt lies.
        self.abilities = frozenset(_ABILITIES if setup.scores_choices else {*_ABILITIES, Ability.RERUN_EXACTLY})

    def identity(self) -> dict[str, str]:
        return {**self._same_card().identity(), "tokenizer and template": self._codec.digest[:16]}

    def memory(self, capacity: int) -> Memory:
        return estimate_memory(self._files, self._settings.dtype, capacity)

    def _answer(self, request: Request, cold: bool) -> Result | Failure:
        uncached = {"cache_prompt": False, "cache_salt": uuid.uuid4().hex} if cold else {}
        return (self._score if request.continuations else self._generate)(request, uncached)

    def _greet(self) -> object:
        return self._generate(Request(_HEALTH_CHECK_ID, self._codec.encode(Text("Hello.")), max_new_tokens=1), {})

    def _generate(self, request: Request, uncached: dict[str, Any]) -> Result | Failure:
        options = {
            "max_tokens": request.max_new_tokens,
            "stop_token_ids": sorted(self._codec.eos),
            "preserved_tokens": self._codec.markup_tokens,  # llama.cpp drops control tokens that are not listed
        }
        reply = self._complete(request, request.ids.tolist(), options | uncached, _Completion)
        return self._build_outcome(request, reply.choices[0].finish_reason, reply.usage, reply.choices[0].text)

    def _score(self, request: Request, uncached: dict[str, Any]) -> Result | Failure:
        """Each continuation's mean log-probability. Those that begin alike are asked for together."""
        server = Endpoints(
            lambda ids, options: self._complete(request, ids, {"max_tokens": 1, **options, **uncached}, Scored),
            lambda body: self._post("/generate", body | uncached, Generated, request.characters),
        )
        wanted: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for tokens in request.continuations:
            for place, token in enumerate(tokens):
                wanted[tokens[:place]].add(token)
        after = {}
        for stem, following in wanted.items():
            ids = [*request.ids.tolist(), *stem]
            read, after[stem] = next_tokens(self._card, server, ids, sorted(following))
            if read != len(ids):
                return Result(read - len(stem), logprobs=())  # the count shows the fault
            if len(after[stem]) < len(following):
                return Failure("the server gave no log-probability for one of the letters")
        scores = (fmean(after[tokens[:n]][token] for n, token in enumerate(tokens)) for tokens in request.continuations)
        return Result(len(request.ids), len(request.ids), logprobs=tuple(scores))

    def _complete(self, request: Request, ids: list[int], options: dict[str, Any], shape: Any) -> Any:
        body = {**_GREEDY, "model": self._card.id, "prompt": ids, **options}
        reply = self._post(
            "completions", body, shape, request.characters, is_health_check=request.id == _HEALTH_CHECK_ID
        )
        if reply.model and not self._card.answers_to(reply.model):
            raise self._other_model(reply.model)
        return reply
