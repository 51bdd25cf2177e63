"""Fetches a model's files from the hub, and shows how far it is."""

from pathlib import Path
from typing import Any

from ctxgate.harness.inputs.hub import hub_error, limit_hub_timeouts
from ctxgate.records.activity import doing


def download(repository: str, patterns: list[str], revision: str | None) -> Path:
    limit_hub_timeouts()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars
    from tqdm import tqdm

    bars: list[tqdm] = []

    class Counter(tqdm):
        """Counts what the hub client reports, and draws nothing: pytest would capture its own bars."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **{**options, "disable": False, "leave": False})
            bars.append(self)

        def display(self, *_: Any, **__: Any) -> bool:
            return False

    def describe() -> str:
        done, total = max(((bar.n, bar.total or 0) for bar in bars if bar.unit == "B"), default=(0, 0))
        return f"fetching {repository}" + f", {done / 1e6:,.0f} of {total / 1e6:,.0f} MB" * bool(total)

    disable_progress_bars()
    try:
        with doing(describe):
            return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, tqdm_class=Counter))
    except Exception as error:  # the hub client passes on the errors of its transport
        raise hub_error(repository, error) from None
