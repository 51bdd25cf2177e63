"""Times each command on a synthetic input and one ten times larger. With a tiny model, this is the harness alone."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from ctxgate.fixtures.synthetic import LENGTHS, context_run

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import tiny

CTXGATE = [sys.executable, "-m", "ctxgate.harness.cli"]
PYTEST = [sys.executable, "-m", "pytest", "-q"]
REPOSITORY = Path(__file__).absolute().parent.parent


def prepare(folder: Path, scale: int) -> dict[str, list[str]]:
    draws = random.Random(0)
    words = [word for document in tiny.documents("en") for word in document["text"].lower().split() if word.isalpha()]

    def sentence() -> str:
        return f"{' '.join(draws.choices(words, k=12)).capitalize()} {draws.randint(3000, 99999)} units."

    def lines(name: str, rows: list[dict[str, object]]) -> None:
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    tiny.real_model(folder / "model", max_position_embeddings=32_768, initializer_range=0.02)
    tiny.model_folder(folder / "donor", "pieces", 300 * scale)
    lines("corpus.jsonl", [{"text": " ".join(sentence() for _ in range(10))} for _ in range(400 * scale)])
    model = '[models.tiny]\npath = "model"\n'
    (folder / "context.toml").write_text(f'window = {3_200 * scale}\n{model}[languages.en]\ncorpora = ["corpus.jsonl"]')
    for name, pairs in {"few": 120, "pairs": 1_400, "many": 10_000}.items():
        for language in ("en", "pl"):
            questions = (
                {"id": n, "question": sentence(), "options": words[n % 99 :][:4]} for n in range(pairs * scale)
            )
            lines(f"{name}-{language}.jsonl", [{**question, "answer": "B"} for question in questions])
        (folder / f"{name}.toml").write_text(f'{model}[benchmarks.b]\nen = "{name}-en.jsonl"\npl = "{name}-pl.jsonl"')
    (folder / "recipe.toml").write_text(
        f'corpus = "corpus.jsonl"\nreference = "model"\ntokens = {20_000 * scale}\nstep_tokens = 4000\n'
        "sequence_length = 256\nheld_out_documents = 10"
    )
    context_run(folder / "rows", lambda *_: draws.random() < 0.8, 6 * scale, 10 * scale)
    languages = ["en", "pl", "de", "ru", "ar", "hi", "th", "zh", "es", "fr"][:scale]
    wide = {
        "ceilings": {f"model-{n}": dict.fromkeys(languages, 110_000 + 1_000 * n) for n in range(8)},
        "lengths": {task: dict.fromkeys(languages, found["pl"]) for task, found in LENGTHS.items()},
        "hypotheses": [],
    }
    context_run(folder / "wide", lambda _, cell: 0 < cell.length < draws.uniform(0, 200_000), **wide)
    by_hand = ["--study=few.toml", "--run-dir=by-hand"]
    counted = ["model", "donor", "--corpus=en=corpus.jsonl", f"--characters={300_000 * scale}"]
    return {
        "init": [*CTXGATE, "init", "new"],
        "tokens, 300,000 characters": [*CTXGATE, "tokens", *counted],
        "plan, a window of 3,200": [*CTXGATE, "plan", "context.toml"],
        "plan, 10,000 pairs": [*CTXGATE, "plan", "many.toml"],
        "gates, 120 pairs": [*CTXGATE, "gates", "few.toml", "--run-dir=gated"],
        "pytest gates, 120 pairs": [*PYTEST, str(REPOSITORY / "gates"), *by_hand],
        "pytest evals -m full, 120 pairs": [*PYTEST, str(REPOSITORY / "evals"), "-mfull", *by_hand],
        "run, 1,400 pairs": [*CTXGATE, "run", "pairs.toml"],
        "run again, with nothing left": [*CTXGATE, "run", "pairs.toml"],
        "show, one of its prompts": [*CTXGATE, "show", "runs/pairs", "b/7/assist"],
        "report, 8 models in one language": [*CTXGATE, "report", "wide"],
        "report, the Bielik study's rows": [*CTXGATE, "report", "rows"],
        "export, the same": [*CTXGATE, "export", "rows", "bundle"],
        "transplant, 300 pieces": [*CTXGATE, "transplant", "model", "--tokenizer=donor", "--out=arm"],
        "pretrain, 20,000 tokens": [*CTXGATE, "pretrain", "arm", "--recipe=recipe.toml", "--out=trained"],
    }


def measure(command: list[str], folder: Path) -> str:
    start, peak = time.perf_counter(), 0
    environment = {**os.environ, "CTXGATE_CACHE": str(folder / "cache")}
    with psutil.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - start:.1f} s, {peak / 2**20:,.0f} MiB"


def main() -> None:
    columns = []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            commands = prepare(Path(scratch), scale)
            columns.append({name: measure(command, Path(scratch)) for name, command in commands.items()})
    print("| Command and small input | Small | Ten times larger |\n|---|---|---|")
    for name, small in columns[0].items():
        print(f"| {name} | {small} | {columns[1][name]} |")


if __name__ == "__main__":
    main()
