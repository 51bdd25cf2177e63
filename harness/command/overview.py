"""What `ctxgate plan` tells of a study, from its tokenizers alone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctxgate.analysis.report.document import Table
from ctxgate.harness.command.server_overview import server_overview, server_tables
from ctxgate.harness.designs.context.precision import FADES
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.run import Run
from ctxgate.records.activity import doing
from ctxgate.records.errors import CtxgateError, unwritable

Blocks = list[str | Table]
_AUTO_DTYPE = (
    "Memory is given for bfloat16. On a device without bfloat16 instructions, the run uses float32 if twice as much "
    "fits."
)


@doing("counting the work")
def overview(run: Run, plan: Plan, wanted_margin: float) -> dict[str, Any]:
    manifest = plan.manifest
    # Asking a backend for its device would import it.
    chunks = {model: runner.chunk(probe_device=False) for model, runner in run.roster.runners.items()}
    found: dict[str, Any] = {"kind": manifest.kind, "name": manifest.name, "chunk": max(chunks.values()), "models": {}}
    found["dtype"] = run.study.dtype
    for model, record in manifest.models.items():
        schedule, characters = [], 0
        for request, reused in plan.schedule(model, chunks[model]):
            characters += request.characters
            schedule.append((request.tokens, reused * request.tokens // len(request.ids)))
        memory = run.roster.runners[model].memory(record.capacity)
        found["models"][model] = {
            **record.model_dump(include={"path", "revision", "window", "prompt_limit", "max_new_tokens", "chat"}),
            "thinks": record.thinks,
            "quantisation": record.quantisation,
            "prompts": len(schedule),
            "stored": len(run.results.rows[model]),
            "overflows": sum(model in cell.requests for cell in manifest.cells) - len(schedule),
            "prompt_tokens": sum(size for size, _ in schedule),
            "characters": characters,
            "tokens_to_compute": sum(size - reused for size, reused in schedule),
            "weight_bytes": memory.weights,
            "cache_bytes": memory.cache,
        }
    found["servers"] = server_overview(run, plan, found["models"])
    found["sources"] = [source.model_dump() for source in manifest.sources]
    found["sizing_pending"] = run.study.wants_sizing and manifest.history.sizing is None and not run.past.has_answers
    return found | plan.design.overview(wanted_margin)


def tables(found: dict[str, Any]) -> Blocks:
    sources = [[s["name"], s["language"], f"{s['documents']:,}", f"{s['characters']:,}"] for s in found["sources"]]
    counts = ["window", "prompts", "stored", "overflows", "prompt_tokens", "tokens_to_compute"]
    rows = [
        [
            name,
            model["thinks"],
            *(f"{model[key]:,}" for key in counts),
            *(f"{model[key] / 2**30:.2f}" for key in ("weight_bytes", "cache_bytes")),
        ]
        for name, model in found["models"].items()
    ]
    headers = [
        "model",
        "thinks",
        "window",
        "prompts",
        "stored",
        "overflows",
        "tokens",
        "to compute",
        "weights GiB",
        "cache GiB",
    ]
    return [
        Table(["text", "language", "documents", "characters"], sources),
        *_source_notes(found["sources"]),
        *_DESIGN_TABLES[found["kind"]](found),
        Table(headers, rows, "Work and memory" + (f", in chunks of {found['chunk']} tokens" if found["chunk"] else "")),
        *([_AUTO_DTYPE] if found["dtype"] == "auto" and len(found["servers"]["models"]) < len(rows) else []),
        *server_tables(found["servers"]),
    ]


def _source_notes(sources: list[dict[str, Any]]) -> Blocks:
    rows = []
    for source in sources:
        unused = [f"unused columns: {', '.join(source['unused_columns'])}"] if source["unused_columns"] else []
        rows += [[source["name"], note] for note in unused + source["notes"]]
    return [Table(["text", "note"], rows, "How the files were read")] if rows else []


def _context_tables(found: dict[str, Any]) -> Blocks:
    rates = [
        [r["corpus"], r["model"], f"{r['chars_per_token']:.2f}", f"{w:.2f}" if (w := r["tokens_per_word"]) else "–"]
        for r in found["tokenizers"]
    ]
    languages = list(next(iter(found["ceilings"].values())))
    ceilings = [
        [task, model, *(f"{value:,}" for value in values.values())]
        for task, by_model in found["task_ceilings"].items()
        for model, values in by_model.items()
    ]
    lengths = [
        [task, language, " ".join(map(str, values))]
        for task, by_language in found["lengths"].items()
        for language, values in by_language.items()
    ]
    perfect = [
        [p["task"], _sides(p["languages"]), _sides(p["models"]), f"{p['ratio']:.3f}", p["verdict"] or "–"]
        for p in found["perfect_models"]
    ]
    blocks: Blocks = []
    if rates:
        blocks.append(
            Table(["corpus", "model", "characters per token", "tokens per word"], rates, "Tokenizers, on a sample")
        )
    blocks += [
        Table(["task", "model", *languages], ceilings, "Ceilings: the most characters of context that fit"),
        Table(["task", "language", "lengths"], lengths, "The grid"),
    ]
    if perfect:
        blocks.append(Table(["task", "language", "models", "ratio", "band"], perfect, "What perfect models would get"))
    if bands := found["bands"]:
        blocks.append(
            f"The verdict's bands (analysis.verdict): a ratio of {bands['confirms']:g} confirms the claim, "
            f"{bands['partial']:g} is partial, {bands['trending']:g} trends to refute it, and less refutes it."
        )
    return [*blocks, *_precision(found), _size(found)]


def _sides(names: list[str]) -> str:
    return " / ".join(dict.fromkeys(names))


def _precision(found: dict[str, Any]) -> Blocks:
    rows: dict[str, list[str]] = {}
    for entry in found["precision"]:
        task, margin = entry["task"], entry["margin"]
        row = rows.setdefault(task, [task, f"{found['chance'][task]:.2f}", str(found["items"][task])])
        row.append(f"{'none' if margin is None else f'±{margin:.0%}'} ({entry['items_needed'] or '–'})")
    caption = f"Likely precision and, in brackets, the items that ±{found['wanted_margin']:.0%} takes"
    headers = [f"fails {fails}" for fails in FADES]
    legend = (
        "The margin of an effective context depends on how the model fails. Failing quickly, its accuracy sinks from "
        f"0.85 to 0.50 while the length grows {FADES['quickly']:g} times; failing slowly, while it grows "
        f"{FADES['slowly']:g} times. A ratio of two models has a margin about 1.4 times as wide. – means that no "
        "number of items is enough. --precision sets the wanted margin."
    )
    return [Table(["task", "chance", "items", *headers], list(rows.values()), caption), legend]


def _size(found: dict[str, Any]) -> str:
    text = f"The grid has {found['grid_prompts']:,} prompts and {found['controls']} controls."
    if found["sizing_pending"]:
        text += " Timing probes may change the numbers of items at the first run."
    if found["doubling"]:
        text += f" That is for a model that never fails: in {', '.join(found['doubling'])}, it stops where it does."
    if found["refine"]:
        text += " A model that fails inside its window is then asked at more lengths around that point."
    return text


_DESIGN_TABLES: dict[str, Callable[[dict[str, Any]], Blocks]] = {"context": _context_tables, "pairs": lambda _: []}


@doing("writing the prompts")
def write_prompts(plan: Plan, path: Path) -> None:
    """Every prompt of the grid that would reach a model, as JSON Lines."""
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as earlier:
                if b'"token_ids"' not in earlier.readline():
                    raise CtxgateError(f"{path} exists and is not a file of prompts. Name another.")
        with path.open("w", encoding="utf-8") as file:
            for model in plan.manifest.models:
                for sample in (sample for group in plan.groups(model).values() for sample in group):
                    request = plan.request(model, sample)
                    line = {"model": model, "id": sample.id, "group": sample.group, **sample.factors}
                    if request.continuations:
                        line |= {"gold": sample.gold, "continuations": request.continuations}
                    else:
                        line |= {"max_new_tokens": request.max_new_tokens, "stop_at_answer": bool(request.stop)}
                    if request.estimated_tokens:
                        message, reply = plan.codecs[model].turns(sample.text())
                        line |= {"message": message, "reply": reply, "token_ids": None}
                    else:
                        line["token_ids"] = request.ids.tolist()
                    file.write(json.dumps(line) + "\n")
    except OSError as error:
        raise unwritable(path, error) from None
