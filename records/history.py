"""What a run must remember because the study file cannot give it again."""

from typing import Any

from pydantic import BaseModel


class Sizing(BaseModel):
    projected_hours: float
    needles: int
    cloze_items: int


class Change(BaseModel):
    """One change to the study that was made when the folder already held answers."""

    settings: dict[str, str]  # what changed, and how
    kept: int  # stored answers that the study still uses
    set_aside: int  # stored answers that it no longer asks for
    added: int  # prompts that it did not ask for before


class Environment(BaseModel):
    """The libraries and the processor on which a model ran."""

    settings: dict[str, Any]
    stored_before: int = 0
    reproduced: str = ""  # what the reproduction gate saw before the run went on here


class History(BaseModel):
    fingerprint: dict[str, Any] = {}  # the study as the folder last saw it
    sizing: Sizing | None = None
    measures: dict[str, Any] = {}  # what the design has measured, such as ceilings and lengths
    identities: dict[str, dict[str, str]] = {}  # by model name: its weights, tokenizer and template
    environments: dict[str, list[Environment]] = {}  # by the digest of an identity, oldest first
    probe_outputs: dict[str, str] = {}  # digests of a server's first answers to fixed prompts
    changes: list[Change] = []
