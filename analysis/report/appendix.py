"""The last sections of every report: the gates, and where everything came from."""

import json

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.report.document import Block, Fold, Section, Table
from ctxgate.analysis.report.words import counted


def gates(findings: Findings) -> Section:
    if not findings.gates and not findings.not_applicable:
        return Section("Gates", ["No gates are recorded."])
    passed = sum(gate.passed for gate in findings.gates)
    text = (
        "Gates are checks that must pass before any prompt of the study is run, such as that each model gets the right "
        f"tokens and that the grading is right. {passed:,} of {len(findings.gates):,} have passed. The manual's page "
        "on gates says what each one checks."
    )
    if findings.not_applicable:
        text += f" Another {len(findings.not_applicable):,} do not apply to how a model was run, and are not passed."
    rows = [[gate.gate, "passed" if gate.passed else "NO PASS", gate.seen] for gate in findings.gates]
    rows += [[gate.gate, "not applicable", gate.reason] for gate in findings.not_applicable]
    table = Table(["gate", "result", "what was seen"], rows)
    blocks: list[Block] = [text, Fold(counted(len(rows), "gate"), [table], opened=passed < len(findings.gates))]
    if failed := [[attempt.gate, attempt.seen] for attempt in findings.failed_attempts]:
        blocks.append(Table(["gate", "what was seen"], failed, "Earlier attempts that failed, oldest first"))
    return Section("Gates", blocks)


def provenance(findings: Findings) -> Section:
    record = findings.provenance
    models = [
        [
            name,
            model.path + (f" ({model.quantisation})" if model.quantisation else ""),
            model.revision or ("served" if model.window_source else "local"),
            f"{model.window:,}",
            f"{model.prompt_limit:,}",
            "chat API" if model.window_source else "chat template" if model.chat else "plain text",
            model.thinks or "not recorded",
        ]
        for name, model in record.models.items()
    ]
    sources = [
        [
            source.name + " (restricted)" * source.restricted,
            source.language,
            f"{source.documents:,}",
            f"{source.characters:,}",
            source.sha256[:16],
            source.credit,
        ]
        for source in record.sources
    ]
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    settings = [[key, _shown(value)] for key, value in record.fingerprint.items()]
    headers = ["model", "path", "revision", "window, tokens", "longest prompt allowed", "prompted with", "thinks first"]
    blocks: list[Block] = [
        f"Run {record.run}, seed {record.seed}. {versions}".strip(),
        Table(headers, models),
    ]
    if sources:
        blocks.append(Table(["text", "language", "documents", "characters", "SHA-256", "credit"], sources))
    if settings:
        blocks.append(
            Fold(
                "Every setting and hash, under the names that the manual explains",
                [Table(["setting", "value"], settings)],
            )
        )
    return Section("Provenance", blocks)


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
