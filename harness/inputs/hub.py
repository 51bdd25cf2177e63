"""Streams data sets from the Hugging Face hub, and keeps what was taken from them."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from ctxgate.harness.inputs.cells import Located, Record, numbered
from ctxgate.harness.inputs.tables import fold_records
from ctxgate.harness.study.sources import Source
from ctxgate.records.activity import doing
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.writing import write_whole

# These settings change nothing of what is fetched.
_NOT_FETCHED_BY = {"credit", "restricted", "quoted", "columns", "answers"}
MAX_HUB_TIMEOUT_SECONDS = 86_400


def cache_folder() -> Path:
    return Path(os.environ.get("CTXGATE_CACHE") or Path.home() / ".cache" / "ctxgate")


def limit_hub_timeouts() -> None:
    """Cap the HF_HUB_*_TIMEOUT settings: above 2**31 ms, the hub client's transport raises OverflowError."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)


def stream_records(source: Source) -> Iterator[Located]:
    limit_hub_timeouts()
    import datasets

    try:
        configs = [source.config]
        if source.config == "*":
            configs = sorted(datasets.get_dataset_config_names(source.hub, revision=source.revision))
        options: dict[str, object] = {"split": source.split, "revision": source.revision, "streaming": True}
        if source.files:
            options["data_files"] = {source.split: source.files}
        parts = [datasets.load_dataset(source.hub, config, **options) for config in configs]
        # Taking the configurations in turn keeps a corpus that stops early from being one configuration's.
        records = (record for turn in itertools.zip_longest(*parts) for record in turn if record is not None)
        count = 0
        with doing(lambda: f"fetching {source.hub}, {count:,} records"):
            for located in fold_records(str(source.hub), numbered(records)):
                count += 1
                yield located
    except CtxgateError:
        raise
    except Exception as error:  # datasets passes on the errors of every library beneath it
        raise hub_error(f"datasets/{source.hub}", error, quiet=source.restricted) from None


def cached(source: Source, take: Callable[[], Iterable[Record]]) -> list[Record]:
    """What `take` yields, fetched once and checked against its hash ever after."""
    key = digest(source.model_dump(exclude=_NOT_FETCHED_BY))[:16]
    path = cache_folder() / "data" / f"{Path(source.label).name}-{key}.jsonl"
    stamp = path.with_suffix(".sha256")
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_suffix(".lock")):
        if not (path.exists() and stamp.exists()):
            content = "".join(json.dumps(record, default=str) + "\n" for record in take()).encode()
            write_whole(path, content)
            write_whole(stamp, hashlib.sha256(content).hexdigest())
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != stamp.read_text():
        raise CtxgateError(f"{path} no longer matches its hash. Delete it to fetch {source.hub} again.")
    return [json.loads(line) for line in content.splitlines()]


def hub_error(repository: str, error: BaseException, *, quiet: bool = False) -> CtxgateError:
    """Say what to do about a failed download. `quiet` leaves out the library's message, which may quote data."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    names = " ".join(type(cause).__name__ for cause in causes)
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if "Gated" in names or "gated dataset" in str(error):
        advice = f"is gated. Accept its terms at https://huggingface.co/{repository}, then {log_in}"
    elif "RevisionNotFound" in names:
        advice = "has no such revision. Check 'revision' in the study"
    elif statuses & {401, 403, 404} or "RepositoryNotFound" in names or "DatasetNotFound" in names:
        advice = f"was not found, or is not open to you. Check its name; if it is private or gated, {log_in}"
    elif any(word in names for word in ("Connect", "Offline", "Timeout", "LocalEntryNotFound")):
        advice = "is not cached and the hub cannot be reached. Check the network and HF_HUB_OFFLINE"
    else:
        detail = "" if quiet else f": {str(error).partition(chr(10))[0]}"
        advice = f"could not be read ({type(error).__name__}{detail})"
    return CtxgateError(f"{repository} {advice}. A local copy works too: give its 'path' in the study.")
