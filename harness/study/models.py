"""The settings that say which models a study has, and what runs them."""

import ipaddress
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, model_validator

from ctxgate.records.manifest import Name
from ctxgate.records.settings import Settings

MAX_WINDOW = 2**21


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must look like http://localhost:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("must hold no credentials or query; the key comes from the environment")
    base = url.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return base if re.search(r"/v\d", urlsplit(base).path) else f"{base}/v1"


def is_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _get_origin(url: str | None) -> tuple[str, str]:
    parts = urlsplit(url or "")
    return parts.scheme, parts.netloc.lower()


def _host(given: str) -> str:
    host = urlsplit(given if "//" in given else f"//{given}").hostname
    if not host:
        raise ValueError('must be the name of a machine, such as "gpu-node-3"')
    return host


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


def _without(*ours: str) -> AfterValidator:
    def check(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := sorted(options.keys() & {*ours, "messages", "add_generation_prompt", "continue_final_message"}):
            raise ValueError(f"'{reserved[0]}' is set by ctxgate itself")
        return options

    return AfterValidator(check)


Tokens = Annotated[int, Field(ge=1, le=MAX_WINDOW)]
Url = Annotated[str, AfterValidator(_plain_url)]
KeyVariable = Annotated[str, AfterValidator(_variable_name)]
Dtype = Literal["auto", "bfloat16", "float16", "float32"]
Backend = Literal["auto", "mlx", "torch", "server"]
TemplateOptions = Annotated[
    dict[str, JsonValue], _without("conversation", "conversations", "chat_template", "tokenize")
]
RequestOptions = Annotated[
    dict[str, JsonValue], _without("model", "stream", "n", "max_tokens", "max_completion_tokens")
]


class Model(Settings):
    path: str = ""
    revision: str | None = None
    max_merges: Annotated[int, Field(ge=0)] | None = None
    chat: bool | None = Field(default=None, description="By default, whether the model has a chat template")
    system: str | None = None
    template_options: TemplateOptions = Field(default={})
    window: Tokens | None = None
    max_new_tokens: Tokens | None = None
    backend: Backend | None = Field(default=None, description="Where it differs from the study's")
    runner: str | None = Field(default=None, description="A class of the user's own, as FILE.py:Class")
    api: Literal["completions", "chat"] | None = None
    url: Url | None = None
    served_name: str | None = None
    key_variable: KeyVariable | None = Field(default=None, repr=False)
    request_options: RequestOptions = Field(default={}, description="Further fields of each chat request")
    continues_answers: bool | None = Field(
        default=None, description="Whether its chat API goes on from a started answer"
    )

    @model_validator(mode="after")
    def _suits_its_api(self) -> Self:
        if self.runner and (self.api or self.backend):
            raise ValueError("a runner of your own takes the place of api and backend")
        if self.api and self.backend not in (None, "server"):
            raise ValueError(f"api needs a server, but its backend is {self.backend}")
        if self.tokenizes_itself:
            if needs_files := sorted(self.model_fields_set & {"revision", "max_merges", "chat"}):
                raise ValueError(
                    f'{needs_files[0]} has no effect with api = "chat", where the server has the tokenizer'
                )
        elif not self.path:
            raise ValueError('path is missing. Only a model with api = "chat" needs none')
        elif self.request_options or self.continues_answers:
            raise ValueError('request_options and continues_answers need api = "chat"')
        return self

    @property
    def tokenizes_itself(self) -> bool:
        return self.api == "chat"


class Server(Settings):
    url: Url | None = None
    key_variable: KeyVariable = Field(default="CTXGATE_API_KEY", repr=False)
    concurrency: Annotated[int, Field(ge=1, le=256)] | None = Field(default=None, description="By default, found")
    timeout: Annotated[float, Field(gt=0)] = 600.0
    retries: Annotated[int, Field(ge=0, le=20)] = 7
    backoff: Annotated[float, Field(ge=0)] = 1.0
    max_requests: Annotated[int, Field(ge=1)] | None = None
    max_characters: Annotated[int, Field(ge=1)] | None = None
    allow_restricted: list[Annotated[str, AfterValidator(_host)]] = Field(default=[])

    def may_get_restricted_text(self) -> bool:
        return not self.url or is_this_machine(self.url) or _host(self.url) in self.allow_restricted


class RunnerSettings(Settings):
    """All that a worker needs of a study."""

    backend: Backend = "auto"
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    dtype: Dtype = "auto"
    window: Tokens | None = None
    chunk: Tokens | None = None
    batch: bool = Field(default=True, description="Whether a pass may hold several prompts")
    gpus: Annotated[int, Field(ge=1)] | None = Field(default=None, description="For one model; by default, as needed")
    models: Annotated[dict[Name, Model], Field(min_length=1, max_length=64)]
    server: Server = Server()

    @model_validator(mode="after")
    def _distinct_file_names(self) -> Self:
        if len({name.casefold() for name in self.models}) < len(self.models):
            raise ValueError("models: two names differ only in letter case")
        return self

    def backend_of(self, model: str) -> str:
        spec = self.models[model]
        if spec.runner:
            return spec.runner
        return "server" if spec.api else spec.backend or self.backend

    def served_models(self) -> list[str]:
        return [model for model in self.models if self.backend_of(model) == "server"]

    def server_of(self, model: str) -> Server:
        """Return the model's connection. Its `key_variable` is empty if no key was given for its URL."""
        spec, shared_variable = self.models[model], self.server.key_variable
        url = spec.url or self.server.url
        has_shared_key = self.find_shared_key_origins() == {_get_origin(url)}
        key_variable = spec.key_variable or (shared_variable if has_shared_key else "")
        update = {"url": url} if key_variable == shared_variable else {"url": url, "key_variable": key_variable}
        return self.server.model_copy(update=update)

    def find_shared_key_origins(self) -> set[tuple[str, str]]:
        """Return the origins for which the key of [server] may be meant. It is sent only if there is exactly one."""
        if self.server.url:
            return {_get_origin(self.server.url)}
        specs = [self.models[model] for model in self.served_models()]
        naming_specs = [spec for spec in specs if spec.key_variable == self.server.key_variable]
        return {_get_origin(spec.url) for spec in naming_specs or [spec for spec in specs if not spec.key_variable]}

    def for_runners(self) -> "RunnerSettings":
        return RunnerSettings(**{key: getattr(self, key) for key in RunnerSettings.model_fields})
