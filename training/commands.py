"""The `transplant` and `pretrain` commands."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from ctxgate.records.activity import doing, make_way
from ctxgate.records.errors import CtxgateError, printable


def transplant(
    model: Annotated[str, typer.Argument(help="A hub id or a folder.")],
    tokenizer: Annotated[str, typer.Option(help="The hub id or folder of the new tokenizer.")],
    out: Annotated[Path, typer.Option(help="A new folder for the result.")],
    random: Annotated[bool, typer.Option("--random", help="Draw the rows at random, as a baseline.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For --random.")] = 0,
) -> None:
    """Give a model another tokenizer, by Fast Vocabulary Transfer."""
    _require_torch()
    with doing("transplanting"):
        from ctxgate.training.transplant import transplant_tokenizer

        record = transplant_tokenizer(model, tokenizer, out, random_seed=seed if random else None)
    counts = ", ".join(f"{count:,} {how}" for how, count in record["tokens"].items())
    typer.echo(printable(f"Wrote {out}. Its tokens: {counts}."))


def pretrain(
    model: Annotated[str, typer.Argument(help="The arm to train: a hub id or a folder.")],
    recipe: Annotated[Path, typer.Option(help="A TOML file that all arms share: corpus, budget and optimiser.")],
    out: Annotated[Path, typer.Option(help="The folder for checkpoints. Run again to resume in it.")],
) -> None:
    """Continue pretraining, on a budget counted in a reference tokenizer's tokens."""
    _require_torch()
    with doing("training"):
        from ctxgate.training.pretrain import continue_pretraining

        continue_pretraining(model, recipe, out, _say)


def _say(line: str) -> None:
    make_way()
    typer.echo(printable(line))


def _require_torch() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "accelerate"))):
        raise CtxgateError('Building an arm needs torch: pip install ".[torch]" in a clone.')
