"""The sections of a pairs study's report, in their order."""

from ctxgate.analysis.pairs.findings import PairsFindings
from ctxgate.analysis.report import token_costs
from ctxgate.analysis.report.document import Document
from ctxgate.analysis.report.pairs import letters, opening, results
from ctxgate.analysis.report.pairs.methods import methods
from ctxgate.records.data import RunData


def body(findings: PairsFindings, data: RunData) -> Document:
    sections = [results.overview(findings), token_costs.section(findings)]
    if findings.has_results:
        sections += [results.of_models(findings), letters.section(findings), results.by_subject(findings)]
    return Document(
        title=f"{findings.name}: pairs study",
        answer=opening.answer(findings),
        sections=sections,
        methods=methods(findings, data),
        notices=letters.notices(findings),
    )
