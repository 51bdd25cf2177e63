"""Plants known reaches in synthetic models, and measures how well the real planner, rounds and analysis find them.

No model runs. Two tokenizers plan a default needle study, and each prompt that the design asks for is answered rightly
or wrongly by one of three rules:

sharp     Every needle is found up to the model's reach, and none beyond it.
gradual   The chance sinks slowly with length. Needles and depths differ, and each prompt is a new throw of the dice.
uneven    Each needle at each depth has a limit of its own, and is found exactly up to that.

A model's true effective context is where its accuracy over all possible needles is 0.70, or its usual ceiling.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import expit

from ctxgate.analysis import load_run
from ctxgate.analysis.context.bands import UNDETERMINED, band
from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.results import Results
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.load import StudyFile, parse_study
from ctxgate.records.digests import stream
from ctxgate.records.folder import RunFolder
from ctxgate.records.history import History
from ctxgate.records.rows import Row, RowStore, write_rows
from ctxgate.records.settings import Bands

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import tiny

RULES = ("sharp", "gradual", "uneven")
THRESHOLD = 0.70
# On the log scale: how slowly accuracy sinks, and how needles differ for both models alike and for each alone.
SOFTNESS, SHARED_SPREAD, OWN_SPREAD = 0.2, 0.15, 0.15
DEPTH_EFFECT = {0.1: 0.05, 0.3: -0.05, 0.5: -0.10, 0.7: 0.0, 0.9: 0.10}
# One ratio in the middle of each band. A fifth of the runs have any ratio from 0.8 to 4 instead.
MIDDLES = (1.0, 1.2, 1.55, 2.5)
SHORTEST_REACH, LONGEST_REACH = 0.002, 2.0  # as shares of the window
PROTOCOL_NEEDLES = 6
MARGIN, WORK = "The median margin of one model's interval", "Tokens, as a share of the protocol grid's"


@dataclass(frozen=True)
class Trial:
    """One synthetic run: what was planted, and what the report made of it."""

    rule: str
    planted: float
    reaches: dict[str, float]
    ratio: float | None
    bound: str | None
    interval: list[float | None] | None
    supported: bool
    label: str
    intervals: dict[str, list[float | None] | None]
    estimates: dict[str, float | None]
    work: dict[str, float]  # each model's tokens, as a share of those of the protocol's grid


def _seventy_percent_point() -> float:
    """Where accuracy over all needles is 0.70, as a multiple of the median needle's reach."""
    draws = stream(0, "truth")
    limits = draws.normal(0, math.hypot(SHARED_SPREAD, OWN_SPREAD), 10**6) + draws.logistic(0, SOFTNESS, 10**6)
    return float(np.exp(np.quantile(limits + draws.choice(list(DEPTH_EFFECT.values()), 10**6), 1 - THRESHOLD)))


_POINT = _seventy_percent_point()


def is_found(rule: str, reach: float, model: str, sample: Sample, trial: str) -> bool:
    item, length, depth = (sample.factors[name] for name in ("item", "length", "depth"))
    if not length or rule == "sharp":
        return 0 < length <= reach
    needle = random.Random(f"{trial} {item}").gauss(0, SHARED_SPREAD)
    needle += random.Random(f"{trial} {item} {model}").gauss(0, OWN_SPREAD) + DEPTH_EFFECT[depth]
    dice = random.Random(f"{trial} {item} {model} {depth} {length if rule == 'gradual' else ''}")
    return dice.random() < expit((math.log(reach / _POINT / length) + needle) / SOFTNESS)


def run_study(file: StudyFile, roster: Roster, measures: dict, answer, folder: Path) -> Plan:
    plan = Plan(file, roster, History(measures=measures))
    results = Results(plan, RowStore([]))
    for model, record in plan.manifest.models.items():
        record.identity = model
        while due := results.due(model):
            for sample in due:
                output = sample.gold if answer(model, sample) else "I do not know."
                key = plan.request_key(model, sample)
                results.store.add(Row(model=model, id=sample.id, run=model, request=key, tokens=0, output=output))
    plan.manifest.synthetic = True
    run = RunFolder(folder)
    run.save_plan(plan.manifest, {cell.item_key: plan.prompts[cell.id].target for cell in plan.manifest.cells})
    write_rows(run.rows, plan.manifest, results.rows)
    return plan


def _file(table: dict, path: Path) -> StudyFile:
    return StudyFile(path, parse_study(table, path))


def trials_of_seed(job: tuple[dict, Path, int, int, float | None]) -> tuple[dict[str, int], list[Trial]]:
    """One draw of the text and the needles, and several planted truths on it."""
    table, path, seed, count, share = job
    file = _file({**table, "seed": seed}, path)
    roster = Roster(file.settings.for_runners(), path.parent, scores_choices=False)
    first = Plan(file, roster, History())
    on_grid = {**table, "seed": seed, "needle": {"items": PROTOCOL_NEEDLES}}
    grid = first if on_grid == {**table, "seed": seed} else Plan(_file(on_grid, path), roster, History(), preview=True)
    ceilings = {model: found["en"] for model, found in first.manifest.ceilings.items()}
    draws, trials = stream(seed, "planted"), []
    for number in range(count):
        rule = RULES[(seed + number) % len(RULES)]
        planted = float(draws.choice([*MIDDLES, math.exp(draws.uniform(math.log(0.8), math.log(4)))]))
        reach = ceilings["b"] * math.exp(draws.uniform(math.log(SHORTEST_REACH), math.log(LONGEST_REACH)))
        if share:
            planted, reach = ceilings["a"] / ceilings["b"], share * ceilings["b"]
        reaches = {"a": reach * planted, "b": reach}

        def answer(model: str, sample: Sample, rule=rule, reaches=reaches, name=f"{seed} {number}") -> bool:
            return is_found(rule, reaches[model], model, sample, name)

        with tempfile.TemporaryDirectory() as folder:
            plan = run_study(file, roster, first.design.measures(), answer, Path(folder))
            findings = load_run(folder).findings
        [claim] = findings.hypotheses
        entries = [entry for entry in findings.effective_context if entry.threshold == THRESHOLD]
        intervals, estimates = {e.model: e.interval for e in entries}, {e.model: e.chars for e in entries}
        work = {model: _tokens(plan, model) / _tokens(grid, model) for model in reaches}
        found = (claim.ratio, claim.bound, claim.interval, claim.supported, findings.verdict.label)
        trials.append(Trial(rule, planted, reaches, *found, intervals, estimates, work))
    return ceilings, trials


def _tokens(plan: Plan, model: str) -> int:
    return sum(cell.tokens[model] for cell in plan.manifest.runnable(model))


def covers(interval: list[float | None], truth: float) -> bool:
    return (interval[0] or 0) <= truth <= (interval[1] or math.inf)


def measure(trials: list[Trial], ceilings: dict[str, float]) -> dict[str, list[float]]:
    """For each figure, the values whose mean it is."""
    found: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        truths = {model: min(reach, ceilings[model]) for model, reach in trial.reaches.items()}
        truth = truths["a"] / truths["b"]
        right_band, both_fail = band(truth, Bands()), trial.bound == "estimate"
        found["The ratio has an interval"].append(trial.interval is not None)
        if trial.interval:
            found["Its interval covers the truth"].append(covers(trial.interval, truth))
        for model, interval in trial.intervals.items():
            if interval:
                found["One model's interval covers the truth"].append(covers(interval, truths[model]))
            if interval and all(interval) and trial.reaches[model] < ceilings[model] / 2:
                found[MARGIN].append(math.sqrt(interval[1] / interval[0]) - 1)
                found["One model is measured within 15%"].append(
                    abs(trial.estimates[model] / truths[model] - 1) <= 0.15
                )
        if truth <= 1:
            found["False claims at 5%"].append(trial.supported)
        if trial.planted == 1.55 and both_fail:
            found["A true 1.55 is found to be above 1"].append(trial.supported)
        found["A verdict is given"].append(trial.label != UNDETERMINED)
        if trial.label != UNDETERMINED:
            found["That verdict names a wrong band"].append(trial.label != right_band)
        if both_fail:
            low, high = trial.interval
            found["Both fail: the ratio is within 15%"].append(abs(trial.ratio / truth - 1) <= 0.15)
            found["Both fail: the interval spans under 1.4"].append(bool(low and high and high / low < 1.4))
            if trial.planted in MIDDLES:
                found["Both fail: the middle of a band gets its verdict"].append(trial.label == right_band)
        found[WORK] += trial.work.values()
    return found


def synthetic_corpus(path: Path) -> Path:
    """Documents of unequal density in tokens, so that the sample of text moves a ceiling."""
    draws = random.Random(0)
    english, polish = (
        [w for d in tiny.documents(code) for w in d["text"].lower().split() if w.isalpha()] for code in ("en", "pl")
    )
    with path.open("w") as file:
        for _ in range(400):
            words = draws.choice([english, english, polish, [f"x{n}q" for n in range(99)]])
            sentences = (" ".join(draws.choices(words, k=draws.randint(5, 14))).capitalize() + "." for _ in range(8))
            file.write(json.dumps({"text": " ".join(sentences)}) + "\n")
    return path


def calibrate(
    folder: Path,
    seeds: int,
    per_seed: int,
    window: int,
    *,
    corpora=(),
    needles=PROTOCOL_NEEDLES,
    auto=False,
    share=None,
    resamples=2_000,
    refine=True,
    processes=1,
) -> dict[str, dict[str, list[float]]]:
    """The figures of each rule."""
    for name, size in (("a", 1500), ("b", 600)):
        tiny.model_folder(folder / name, size=size, max_position_embeddings=window)
    table = {
        "answer_prefix": True,
        "refine": refine,
        "needle": {"items": needles, **({"lengths": "auto", "every_depth": False} if auto else {})},
        "cloze": {"items": 0},
        "analysis": {"resamples": resamples},
        "models": {"a": {"path": "a"}, "b": {"path": "b"}},
        "languages": {"en": {"corpora": [*map(str, corpora or [synthetic_corpus(folder / "corpus.jsonl")])]}},
        "hypotheses": [{"language": "en", "ratio": ["a", "b"], "adjudicate": True}],
    }
    jobs = [(table, folder / "study.toml", seed, per_seed, share) for seed in range(seeds)]
    if processes > 1:
        with ProcessPoolExecutor(processes) as pool:
            results = list(pool.map(trials_of_seed, jobs))
    else:
        results = list(map(trials_of_seed, jobs))
    usual = {model: median(ceilings[model] for ceilings, _ in results) for model in ("a", "b")}
    trials = [trial for _, found in results for trial in found]
    return {rule: measure([trial for trial in trials if trial.rule == rule], usual) for rule in RULES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100, help="draws of the text and the needles")
    parser.add_argument("--per-seed", type=int, default=18, help="planted truths on each")
    parser.add_argument("--window", type=int, default=32_768)
    parser.add_argument("--needles", type=int, help="default: 6 at five depths, or with --auto 30 at one each")
    parser.add_argument("--auto", action="store_true", help='lengths = "auto", with one depth an item')
    parser.add_argument("--share", type=float, help="plant every reach at this share of the model's window")
    parser.add_argument("--corpus", type=lambda path: Path(path).absolute(), action="append", default=[])
    parser.add_argument("--no-refine", action="store_true")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = calibrate(
            Path(scratch),
            options.seeds,
            options.per_seed,
            options.window,
            corpora=options.corpus,
            needles=options.needles or (30 if options.auto else PROTOCOL_NEEDLES),
            auto=options.auto,
            share=options.share,
            refine=not options.no_refine,
            processes=options.processes,
        )
    print(f"| Synthetic runs | {' | '.join(RULES)} |\n|---|---|---|---|")
    for figure in dict.fromkeys(name for figures in found.values() for name in figures):
        summary = np.median if figure == MARGIN else np.mean
        cells = (
            f"{summary(values):.1%} of {len(values)}" if (values := found[rule][figure]) else "–" for rule in RULES
        )
        print(f"| {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
