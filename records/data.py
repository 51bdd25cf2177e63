"""A run as it is read from its folder, in whichever format that was written."""

from dataclasses import dataclass, field

from ctxgate.records.manifest import Manifest, Target
from ctxgate.records.receipts import FailedAttempt, Receipt
from ctxgate.records.rows import Rows
from ctxgate.records.texts import PromptTexts


@dataclass(frozen=True)
class RunData:
    """All that a report is a function of."""

    manifest: Manifest
    rows: Rows
    targets: dict[str, Target]
    receipts: dict[str, Receipt]
    failed_attempts: list[FailedAttempt] = field(default_factory=list)
    texts: PromptTexts = field(default_factory=PromptTexts)
