"""What a plan records of each model: its window, its limits, and how it is prompted."""

from typing import Any

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.run.known_cells import encoding_digest
from ctxgate.harness.run.server_counts import ServerCounts
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.schema import SHORT_ANSWER, Study
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import ModelRecord, WindowSource
from ctxgate.tasks.contract import Text

_FIXED_STRINGS = {"word": " hello", "latex": "\\begin{align}\n    x &= 1\n\\end{align}", "accents": "Zażółć gęślą jaźń"}


def describe_model(name: str, study: Study, roster: Roster, servers: ServerCounts | None) -> ModelRecord:
    codec = roster.codecs[name]
    if isinstance(codec, Codec):
        record = _with_files(name, study, roster.files[name], codec)
        record.encoding = encoding_digest(record, codec.digest, study.starts_answers_of(name))
        return record
    assert servers is not None
    return _behind_a_chat_api(name, study, servers)


def _with_files(name: str, study: Study, files: ModelFiles, codec: Codec) -> ModelRecord:
    window = files.spec.window or study.window or files.window
    if window is None:
        raise CtxgateError(f"{files.spec.path} does not state its window. Set models.{name}.window in the study.")
    if files.window and window > files.window:
        raise CtxgateError(f"window = {window} is more than the {files.window} tokens of {files.spec.path}.")
    probes = {key: codec.plain(text).tolist() for key, text in _FIXED_STRINGS.items()}
    # An answer that is started, or scored, leaves the model no turn in which to think.
    template = None if study.starts_answers or study.scores_choices else codec.chat_template
    return ModelRecord(
        path=files.label,
        revision=files.revision,
        advertised_window=files.window,
        **_limits(name, study, window),
        chat=codec.chat,
        quantisation=files.quantisation,
        thinks=template.thinks if template else "no",
        opens_reasoning=bool(template and template.opens_reasoning),
        reasoning_markup=codec.chat_template.reasoning_markup if codec.chat_template else [],
        framing=_framing(study, codec),
        probes={**probes, "prompt": codec.encode(Text("hello")).tolist()},
    )


def _framing(study: Study, codec: Codec) -> str:
    if not codec.chat:
        return ""
    reply = "{answer's first words}" * (study.starts_answers or study.scores_choices)
    return codec.decode(codec.encode(Text("{message}", reply=reply)).tolist())


def _behind_a_chat_api(name: str, study: Study, servers: ServerCounts) -> ModelRecord:
    spec, listed = study.models[name], servers.listed_window(name)
    stated = spec.window or study.window
    if stated and listed and stated > listed:
        raise CtxgateError(f"window = {stated} is more than the {listed} tokens that the server of {name} holds.")
    source: WindowSource = "study"
    window, source = (stated, source) if stated else servers.window(name)
    started = study.starts_answers_of(name)
    return ModelRecord(
        path=(spec.served_name or spec.path or name).rpartition("/")[2],
        advertised_window=listed,
        **_limits(name, study, window),
        window_source=source,
        chat=True,
        thinks="no" if started else "if it chooses",
        without_prefix=study.starts_answers and not started,
    )


def _limits(name: str, study: Study, window: int) -> dict[str, Any]:
    budget = study.budget(name, window)
    room = max(budget, SHORT_ANSWER)
    limit = study.prompt_limit or window - room
    if not 0 < limit < window:
        taken = f"a prompt limit of {limit}" if study.prompt_limit else f"{room} kept for the answer (max_new_tokens)"
        raise CtxgateError(f"A window of {window} tokens with {taken} leaves no room for {name}.")
    return {"window": window, "prompt_limit": limit, "max_new_tokens": budget, "capacity": window}
