"""`ctxgate plan --time`: the hours that a study will take on this machine."""

from typing import Any

from ctxgate.analysis.report.document import Table
from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.run.gate_lock import gate_parameters
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.run import Run
from ctxgate.harness.run.sizing import Costs, measure_costs
from ctxgate.records.activity import doing

# Where a model might fail, as shares of its window. Its further rounds, and lengths that double, depend on that.
FAILS_AT = (0.25, 0.03)


@doing("projecting the hours")
def project(run: Run, plan: Plan) -> dict[str, Any]:
    """By model. Prompts that are stored already count for nothing."""
    found = {}
    for model in plan.manifest.models:
        costs, stored = measure_costs(plan, run.roster, model), run.results.rows[model]
        seconds = costs.seconds(request for request in plan.requests(model) if request.id not in stored)
        by_share = {}
        for share in FAILS_AT:
            times = plan.design.times_asked(model, share)
            by_share[f"{share:g}"] = sum(cost * times.get(name, 1) for name, cost in seconds.items()) / 3600
        found[model] = {
            "gates": (costs.loading + (0 if stored else _gate_seconds(plan, model, costs))) / 3600,
            "prompts": sum(seconds.values()) / 3600,
            "prompts_if_it_fails_at": by_share,
        }
    return found


def table(found: dict[str, Any]) -> Table:
    hours = {model: [h["gates"], h["prompts"], *h["prompts_if_it_fails_at"].values()] for model, h in found.items()}
    hours["all"] = list(map(sum, zip(*hours.values(), strict=True)))
    headers = ["model", "loading and gates", "the planned prompts", *(f"if it fails at {s:.0%}" for s in FAILS_AT)]
    columns = len(headers) if len(set(hours["all"][1:])) > 1 else 3
    rows = [[model, *map(_duration, values)][:columns] for model, values in hours.items()]
    return Table(headers[:columns], rows, "Time on this machine, from a few timed prompts")


def gate_samples(plan: Plan, model: str) -> list[Sample]:
    """About as much as the gates ask."""
    samples = []
    for language in gate_parameters(plan.study)["language"]:
        probes = plan.probes(model, language)
        samples += [probes.longest, *probes.tiny, *probes.no_context, *3 * probes.ordinary, *2 * probes.sharing]
    return samples


def _gate_seconds(plan: Plan, model: str, costs: Costs) -> float:
    """Each prompt is cold."""
    return sum(costs.seconds([plan.request(model, sample)])[sample.id] for sample in gate_samples(plan, model))


def _duration(hours: float) -> str:
    return f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.1f} min"
