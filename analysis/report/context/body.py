"""The sections of a context study's report, in their order."""

from ctxgate.analysis.context.findings import ContextFindings
from ctxgate.analysis.report import token_costs
from ctxgate.analysis.report.context import claims, comparisons, curves, opening, outcomes, results
from ctxgate.analysis.report.context.methods import methods
from ctxgate.analysis.report.context.notices import notices
from ctxgate.analysis.report.document import Document
from ctxgate.records.data import RunData


def body(findings: ContextFindings, data: RunData) -> Document:
    sections = [
        results.overview(findings),
        claims.section(findings),
        token_costs.section(findings),
        comparisons.of_models(findings),
        comparisons.of_languages(findings),
        curves.accuracy(findings),
        curves.heat_maps(findings, linked=not data.manifest.exported),
        results.in_full(findings),
        outcomes.section(findings),
    ]
    return Document(
        title=f"{findings.name}: context study",
        answer=opening.answer(findings),
        sections=sections,
        methods=methods(findings, data),
        notices=notices(findings),
        data={"accuracy": curves.records(findings)},
    )
