"""Times `ctxgate run` and its peers side by side: whole commands, on whole workloads, one after the other."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctxgate.harness.command.random_model import QWEN, write_random_model
from ctxgate.harness.models.downloads import download
from ctxgate.tasks.values import AFTER_A_VALUE

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW, SAMPLE_WINDOW = 1792, 768
# A third of Qwen2.5-1.5B's layers with a third of its vocabulary, so that the output layer keeps its share of the work.
WIDE_LAYERS, WIDE_VOCABULARY = 9, 49_152
# The `ctxgate` command, which then says how many passes it made.
CTXGATE = """
from ctxgate.harness.cli import main
from ctxgate.harness.runners.local.engine import Engine
close = Engine.close
Engine.close = lambda engine: (print(f"passes: {engine.passes}"), close(engine))
main()
"""
# Every prompt is asked, whatever the answers, so that the peer can be given the same ones.
FIXED_GRID = "registered = true\nrefine = false\n"


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float
    passes: int


@dataclass(frozen=True)
class Workload:
    title: str
    study: str
    model: str
    batch_sizes: list[int]
    loop: bool = False


def timed(*command: object) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=-1, stderr=subprocess.STDOUT, text=True
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(output)
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Timing(time.perf_counter() - start, peak, sum(map(int, re.findall(r"passes: (\d+)", output))))


def workloads(options: argparse.Namespace, scratch: Path) -> dict[str, Workload]:
    english, polish, source, target = (
        path if path.startswith("sample:") else os.path.abspath(path) for path in (*options.corpora, *options.pairs)
    )
    few = source.startswith("sample:")
    items, wide_items = (
        "" if few else f"items = {count}\n" for count in (options.pairs_items, options.pairs_items // 6)
    )
    pairs = f'kind = "pairs"\n[benchmarks.pairs]\nen = "{source}"\npl = "{target}"\n'
    window = options.window or (SAMPLE_WINDOW if english.startswith("sample:") else WINDOW)
    grid = f"window = {window}\nmax_new_tokens = 24\nanswer_prefix = true\n{FIXED_GRID}[needle]\nitems = 6\n"
    answers = (
        f"window = {options.answers_window}\nmax_new_tokens = 128\n{FIXED_GRID}[cloze]\nitems = 0\n"
        "[needle]\nitems = 8\nsmaller = [0.25]\n"
        # A model that talks on and on need not find the needles for its speed to be measured.
        "[gates]\ntiny_accuracy = 0.01\n"
    )
    wide, sizes = str(scratch / "wide-model"), options.batch_sizes
    return {
        "grid": Workload(
            "Needles and cloze with an answer prefix",
            grid + f'[languages.en]\ncorpora = ["{english}"]\n',
            options.model,
            sizes or [],
            loop=True,
        ),
        "pairs": Workload("Pairs", pairs + items, options.model, sizes or [2, 4, 8]),
        "answers": Workload(
            "No answer prefix, 128 new tokens",
            answers + f'[languages.pl]\ncorpora = ["{polish}"]\n',
            options.model,
            sizes or [22, 44, 88],
        ),
        "wide": Workload(
            f"Pairs, {WIDE_LAYERS} layers of Qwen2.5-1.5B's shape", pairs + wide_items, wide, sizes or [2, 4]
        ),
    }


def write_wide_model(folder: Path, tokenizer_of: str) -> None:
    write_random_model(folder, replace(QWEN, config={**QWEN.config, "vocab_size": WIDE_VOCABULARY}), WIDE_LAYERS)
    source = tokenizer_of if Path(tokenizer_of).is_dir() else download(tokenizer_of, ["tok*"], None)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(Path(source) / name, folder)


def compare(name: str, workload: Workload, options: argparse.Namespace, scratch: Path) -> None:
    study, folder, prompts = scratch / f"{name}.toml", scratch / name, scratch / "prompts.jsonl"
    shared = f'dtype = "{options.dtype}"\nseed = {options.seed}\n'
    study.write_text(f'{shared}{workload.study}[models.model]\npath = "{workload.model}"\n')
    prompts.unlink(missing_ok=True)
    timed("-c", CTXGATE, "plan", study, "--run-dir", folder, "--prompts", prompts)
    gates = timed("-c", CTXGATE, "gates", study, "--run-dir", folder)
    ours = timed("-c", CTXGATE, "run", study, "--run-dir", folder)
    rows = [json.loads(line) for line in (folder / "rows" / "model.jsonl").read_text().splitlines()]
    dtype = json.loads((folder / "plan.json").read_text())["fingerprint"]["dtype"]
    answers = {row["id"]: row.get("logprobs") or row["output"] for row in rows}
    print(f"\n{workload.title}: {len(rows):,} prompts, {sum(row['tokens'] for row in rows):,} tokens, {dtype}")
    print(f"  ctxgate: {describe(ours, len(rows))}; its gates took {gates.seconds:.1f} s before", flush=True)
    job = {"model": workload.model, "dtype": dtype, "stop": AFTER_A_VALUE, "prompts": str(prompts)}
    job["answers"] = str(scratch / "answers.json")

    def peer(kind: str, batch: int = 1, every: int = 1) -> Timing:
        arguments = json.dumps({**job, "peer": kind, "batch": batch, "every": every})
        return timed(Path(__file__).with_name("peers.py"), arguments)

    def show(label: str, timing: Timing) -> None:
        same = agreement(answers, json.loads(Path(job["answers"]).read_text()))
        print(f"  {label}: {describe(timing, len(rows))}; {timing.seconds / ours.seconds:.2f}x; {same}", flush=True)

    if options.loop or (workload.loop and not options.no_peers):
        show("generate loop", peer("loop"))
    sizes = [] if options.no_peers else workload.batch_sizes
    if len(sizes) > 1 and (every := len(rows) // (12 * max(sizes))) > 1:
        sizes = [min(sizes, key=lambda size: peer("lm_eval", size, every).seconds)]
    for size in sizes:
        show(f"lm-eval, batch {size}", peer("lm_eval", size))


def describe(timing: Timing, prompts: int) -> str:
    return f"{timing.seconds:.1f} s, {timing.peak_mib:,.0f} MiB, {timing.passes / prompts:.2f} passes an answer"


def agreement(ours: dict, theirs: dict) -> str:
    pairs = [(answer, theirs[key]) for key, answer in ours.items()]
    if isinstance(pairs[0][0], str):
        return f"the same text on {sum(a == b for a, b in pairs)} of {len(pairs)}"
    worst = max(np.abs(np.subtract(a, b)).max() for a, b in pairs)
    same = sum(np.argmax(a) == np.argmax(b) for a, b in pairs)
    return f"the same letter on {same} of {len(pairs)}, scores within {worst:.2g}"


def main() -> None:
    names = ["grid", "pairs", "answers", "wide"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--seed", type=int, default=1, help="draws other needles, text and pairs")
    parser.add_argument(
        "--corpora", nargs=2, metavar=("EN", "PL"), default=["sample:science-en.jsonl", "sample:science-pl.jsonl"]
    )
    parser.add_argument("--window", type=int, help=f"default: {WINDOW}, or {SAMPLE_WINDOW} on the short samples")
    parser.add_argument("--answers-window", type=int, default=768)
    parser.add_argument(
        "--pairs", nargs=2, metavar=("EN", "PL"), default=["sample:pairs-en.tsv", "sample:pairs-pl.tsv"]
    )
    parser.add_argument("--pairs-items", type=int, default=450)
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="lm-eval's; the best of many is found on a sample")
    parser.add_argument("--loop", action="store_true", help="also run the generate loop where it is not the peer")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder in which the studies and their runs stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).absolute()
        scratch.mkdir(exist_ok=True)
        if "wide" in options.only:
            write_wide_model(scratch / "wide-model", options.model)
        for name in options.only:
            compare(name, workloads(options, scratch)[name], options, scratch)


if __name__ == "__main__":
    main()
