"""A plan: every sample of a study, and how each becomes a request to each model."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version

import numpy as np

from ctxgate.harness.designs.by_kind import DESIGNS
from ctxgate.harness.designs.contract import Inputs, Sample
from ctxgate.harness.models.codec import common_prefix
from ctxgate.harness.run.countable import Continuations, CountableRequests
from ctxgate.harness.run.known_cells import KnownCells, text_digest
from ctxgate.harness.run.model_records import describe_model
from ctxgate.harness.run.server_counts import ServerCounts
from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local.blocks import reuse
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.load import StudyFile
from ctxgate.records.activity import each
from ctxgate.records.errors import CtxgateError
from ctxgate.records.history import History
from ctxgate.records.manifest import Cell, Manifest
from ctxgate.tasks.contract import Text

# Prompts are tokenized together up to so many characters.
BATCH_CHARS = 500_000


class Plan:
    def __init__(
        self,
        file: StudyFile,
        roster: Roster,
        history: History,
        servers: ServerCounts | None = None,
        *,
        stored: Manifest | None = None,
        preview: bool = False,
    ) -> None:
        """Models behind a chat API need `servers`. `stored` is the folder's plan, if it has one."""
        study = self.study = file.settings.sized(history.sizing)
        self.codecs, self.servers = roster.codecs, servers
        # A gated or misspelt model should fail before minutes go into streaming corpora.
        models = {name: describe_model(name, study, roster, servers) for name in self.codecs}
        inputs = Inputs(StudyFile(file.path, study), models, self.codecs, history.measures, preview)
        if servers:
            inputs = replace(inputs, server_counts=servers.counts)
        self.design = DESIGNS[study.kind](inputs)
        self.probes = cache(self.design.probes)
        self.prompts: dict[str, Sample] = {}
        self._cells: dict[str, Cell] = {}
        self._keys: dict[str, dict[str, str]] = {}
        self._known = KnownCells(stored, models)
        self._countable = CountableRequests(self._request, self._continuations, keeps=preview and not stored)
        self._asked = {model: self.design.samples(model) for model in models}
        self._add(self.design.fixed_samples())
        self.manifest = self.design.manifest(
            name=file.name,
            description=study.description,
            seed=study.seed,
            models=models,
            versions={name: version(name) for name in ("ctxgate", "tokenizers")},
            history=history,
            cells=self._asked_cells(),
        )

    def __repr__(self) -> str:
        return f"<plan of {self.manifest.name}>"

    def follow_design(self, model: str) -> None:
        """Take in what the design has added for a model, or no longer asks of it."""
        samples = self.design.samples(model)
        if [sample.id for sample in samples] != [sample.id for sample in self._asked[model]]:
            self._asked[model] = samples
            self.manifest.cells = self._asked_cells()
        self.design.record_decisions(self.manifest)

    def request(self, model: str, sample: Sample) -> Request:
        codec, record, text = self.codecs[model], self.manifest.models[model], sample.text()
        ids = codec.encode(text)
        if len(ids) > record.prompt_limit and not record.tokens_are_estimates:
            raise CtxgateError(
                f"{sample.id} has {len(ids)} tokens, over the limit of {record.prompt_limit} for {model}."
            )
        letters = self._continuations(model, sample.id, text, ids) if text.choices else ()
        return self._request(model, sample, text, ids, letters)

    def request_key(self, model: str, sample: Sample) -> str:
        """A digest of all that the model is asked. With the model's identity, it is the key of the output."""
        keys = self._keys[sample.id] if sample is self.prompts.get(sample.id) else {}
        if model not in keys:
            text = sample.text()
            keys[model] = self._key(model, sample, text, self.codecs[model].encode(text))
        return keys[model]

    def quote(self, text: object) -> str:
        """A prompt's or a model's text as a message may show it."""
        return "(withheld: restricted)" if self.manifest.restricted else repr(text)[:200]

    def groups(self, model: str) -> dict[str, list[Sample]]:
        """The samples that reach the model, by prefix group."""
        groups = defaultdict(list)
        for cell in self.manifest.runnable(model):
            groups[cell.group].append(self.prompts[cell.id])
        return groups

    def requests(self, model: str) -> Iterator[Request]:
        return (self.request(model, sample) for group in self.groups(model).values() for sample in group)

    def schedule(self, model: str, chunk: int) -> Iterator[tuple[Request, int]]:
        """Every request to a model, with how many of its tokens are reused. The requests are only to be counted."""
        samples = [sample for group in self.groups(model).values() for sample in group]
        encode = self.codecs[model].encode
        return reuse((self._countable.get(model, sample, encode) for sample in each(samples, "prompts")), chunk)

    def _add(self, samples: Iterable[Sample]) -> None:
        new = [sample for sample in samples if sample.id not in self.prompts]
        for batch in _in_batches(each(new, "prompts built")):
            for sample, text in batch:
                uncounted, digest = dict.fromkeys(self.codecs, 0), text_digest(sample, text)
                cell = Cell(id=sample.id, group=sample.group, text=digest, tokens=uncounted, **sample.factors)
                self.prompts[sample.id], self._cells[sample.id], self._keys[sample.id] = sample, cell, {}
                self._known.fill_in(cell, self._keys[sample.id])
            for model in self.codecs:
                self._encode(model, [(s, text) for s, text in batch if not self._cells[s.id].tokens[model]])

    def _encode(self, model: str, batch: list[tuple[Sample, Text]]) -> None:
        for (sample, text), ids in zip(batch, self.codecs[model].encode_all([text for _, text in batch]), strict=True):
            self._cells[sample.id].tokens[model] = self._tokens(model, sample, ids)
            self._keys[sample.id][model] = self._key(model, sample, text, ids)
            self._countable.keep(model, sample, text, ids)

    def _request(self, model: str, sample: Sample, text: Text, ids: np.ndarray, letters: Continuations) -> Request:
        breaks = self.codecs[model].breaks(text, ids)
        request = partial(Request, sample.id, ids, breaks, characters=len(text.message) + len(text.reply))
        if letters:
            return request(continuations=letters)
        estimated = self.design.inputs.models[model].tokens_are_estimates
        estimate = self.design.estimated_tokens(model, sample) if estimated else 0
        return request(*self._ending(model, sample, len(ids)), estimated_tokens=estimate)

    def _tokens(self, model: str, sample: Sample, ids: np.ndarray) -> int:
        estimated = self.design.inputs.models[model].tokens_are_estimates
        return self.design.estimated_tokens(model, sample) if estimated else len(ids)

    def _asked_cells(self) -> list[Cell]:
        requests: dict[str, dict[str, str]] = defaultdict(dict)
        for model, samples in self._asked.items():
            self._add(samples)
            for sample in samples:
                requests[sample.id][model] = self.request_key(model, self.prompts[sample.id])
        for sample_id, keys in requests.items():
            self._cells[sample_id].requests = keys
        ordered = sorted((self.prompts[sample_id] for sample_id in requests), key=self.design.position)
        return [self._cells[sample.id] for sample in ordered]

    def _key(self, model: str, sample: Sample, text: Text, ids: np.ndarray) -> str:
        # The tokenizer is part of the identity, so the text of the choices and breaks stands for their ids.
        rest = text.choices or self._ending(model, sample, len(ids))
        return hashlib.sha256(ids.tobytes() + ascii((text.shared, text.continued_by, rest)).encode()).hexdigest()[:16]

    def _ending(self, model: str, sample: Sample, tokens: int) -> tuple[int, str]:
        """The budget, and the rule that ends an answer before it."""
        record = self.design.inputs.models[model]
        # A model that continues a started sentence, like a base model, has no end of turn to stop at.
        stops = self.study.starts_answers_of(model) or not record.chat
        room = record.max_new_tokens if record.tokens_are_estimates else record.window - tokens
        return min(record.max_new_tokens, room), sample.task.answer_end if stops else ""

    def _continuations(self, model: str, name: str, text: Text, ids: np.ndarray) -> Continuations:
        wholes = [self.codecs[model].encode(text, choice) for choice in text.choices]
        if any(common_prefix(ids, whole) < len(ids) or len(whole) == len(ids) for whole in wholes):
            raise CtxgateError(
                f"{name}: the tokenizer of {model} has a token that spans the prompt and an option letter, so "
                "that letter has no probability of its own. Choose another answer_label."
            )
        return tuple(tuple(whole[len(ids) :].tolist()) for whole in wholes)


def _in_batches(samples: Iterable[Sample]) -> Iterator[list[tuple[Sample, Text]]]:
    batch, characters = [], 0
    for sample in samples:
        batch.append((sample, text := sample.text()))
        characters += len(text.message)
        if characters >= BATCH_CHARS:
            yield batch
            batch, characters = [], 0
    yield batch
