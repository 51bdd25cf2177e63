"""The settings that every arm of a continued pretraining shares."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ctxgate.harness.study.load import read_toml, validated
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.settings import Settings

Positive = Annotated[int, Field(ge=1)]


class Recipe(Settings):
    corpus: Corpus
    reference: str = Field(min_length=1, description="The tokenizer whose tokens count the budget")
    tokens: Positive
    step_tokens: Positive = 524_288
    milestones: list[Positive] = Field(default=[])
    save_steps: Positive = 50
    sequence_length: Annotated[int, Field(ge=8)] = 2_048
    micro_batch: Positive = 4
    learning_rate: Annotated[float, Field(gt=0)] = 1e-4
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.02
    schedule: Literal["cosine", "linear", "constant_with_warmup"] = "cosine"
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    precision: Literal["bfloat16", "float32"] = "bfloat16"
    held_out_documents: Positive = 200
    shuffle_documents: Positive = 10_000
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 20260703

    @property
    def steps(self) -> int:
        return self.step_at(self.tokens)

    def step_at(self, tokens: int) -> int:
        return -(-tokens // self.step_tokens)


def load_recipe(path: Path) -> Recipe:
    return validated(Recipe, read_toml(path), str(path))
