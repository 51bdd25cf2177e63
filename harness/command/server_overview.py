"""What `ctxgate plan` tells of the requests that a study will send to servers."""

from dataclasses import asdict
from typing import Any

from ctxgate.analysis.report.document import Table
from ctxgate.harness.command.hours import gate_samples
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.run import Run
from ctxgate.harness.run.spending import size_of
from ctxgate.harness.runners.contract import Sent

_UNITS = ("requests", "characters")


def server_overview(run: Run, plan: Plan, models: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for model in run.study.served_models():
        record, server = plan.manifest.models[model], run.study.server_of(model)
        found[model] = {
            "url": server.url,
            "grid": asdict(Sent(models[model]["prompts"], models[model]["characters"])),
            "gates": asdict(size_of(plan.request(model, sample) for sample in gate_samples(plan, model))),
            "sent": asdict(run.spending.sent.get(model, Sent())),
            "tokens_assumed": bool(plan.servers and model in plan.servers.assumed),
            "without_prefix": record.without_prefix,
        }
    caps = {unit: run.spending.cap(unit) for unit in _UNITS}
    return {"models": found, "caps": {unit: {"most": most, "models": of} for unit, (most, of) in caps.items() if of}}


def server_tables(found: dict[str, Any]) -> list[str | Table]:
    models = found["models"]
    if not models:
        return []
    rows = [
        [model, label, *(f"{entry[part][unit]:,}" for unit in _UNITS)]
        for model, entry in models.items()
        for part, label in (("grid", "the grid"), ("gates", "the gates, about"), ("sent", "sent so far"))
    ]
    blocks: list[str | Table] = [Table(["model", "", *_UNITS], rows, "What goes to servers")]
    for unit, cap in found["caps"].items():
        planned = sum(models[model][part][unit] for model in cap["models"] for part in ("grid", "gates"))
        over = f" The plan has {planned:,}, so the run may stop there." if planned > cap["most"] else ""
        blocks.append(f"The run sends at most {cap['most']:,} {unit} (server.max_{unit}).{over}")
    if assumed := [model for model, entry in models.items() if entry["tokens_assumed"]]:
        blocks.append(
            f"`plan` sends no prompt, so the tokens and ceilings of {', '.join(assumed)} are guesses. The gates "
            "measure them, with about 50 requests for each task and language, and `plan` then shows what they found."
        )
    if bare := [model for model, entry in models.items() if entry["without_prefix"]]:
        blocks.append(f"A chat API cannot start an answer, so these get no answer prefix: {', '.join(bare)}.")
    return blocks
