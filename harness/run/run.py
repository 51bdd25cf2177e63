"""One study in one folder: plans it, and ties the plan to what the folder already holds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ctxgate.harness.run import fingerprint, locating, sizing, upgrade
from ctxgate.harness.run.changes import record_change
from ctxgate.harness.run.environments import Environments
from ctxgate.harness.run.gate_lock import GateLock
from ctxgate.harness.run.past import Past, read_past
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.run.results import Results
from ctxgate.harness.run.server_counts import ServerCounts
from ctxgate.harness.run.spending import Spending, size_of
from ctxgate.harness.runners.contract import Failure, Request, Result, Runner
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.load import StudyFile
from ctxgate.records.activity import doing
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.folder import RunFolder
from ctxgate.records.history import History, Sizing
from ctxgate.records.rows import RowStore, write_rows


class Run:
    results: Results
    environments: Environments
    lock: GateLock

    def __init__(self, file: StudyFile, folder: Path | None = None) -> None:
        self.file, self.study = file, file.settings
        self.folder, self._is_default = RunFolder(folder or locating.find_default_directory(file)), folder is None
        self.spending = Spending(self.study, self.folder.sent)
        self.roster = Roster(
            self.study.for_runners(),
            file.path.parent,
            scores_choices=self.study.scores_choices,
            meter=self.spending.charge,
        )
        self.changed = False
        """Whether adopting the study changed the folder's plan."""
        self._plan: Plan | None = None
        self._adopted = False
        self._notices: list[str] = []
        if file.untested:
            self._notices.append(
                f"{file.untested} of the study's hypotheses name a model that --model leaves out, and are not tested. "
                "To put another model in its place, give it that name: --model NAME=PATH."
            )
        if self._is_default and self.folder.path.is_absolute():
            self._notices.append(f"This study already has a run in {self.folder.path}, which is continued.")
        self._held = ExitStack()

    @cached_property
    def past(self) -> Past:
        return read_past(self.folder)

    def resolve_dtype(self) -> None:
        """Replace `dtype = "auto"` in the study by the dtype of the stored answers, or else by this machine's."""
        self.study = self.study.model_copy(update={"dtype": self.roster.resolve_dtype(self.past.dtype)})
        self.file = replace(self.file, settings=self.study)

    @doing("planning")
    def preview(self, *, to_count: bool = True) -> Plan:
        """The plan from tokenizers alone, which only reads the folder. `to_count` prepares it for `schedule`."""
        self._require_restricted_text_stays()
        if self.past.dtype:  # choosing one would import a model library
            self.resolve_dtype()
        servers = self._server_counts(sends=False)
        history, stored = self._history(self.past.history.sizing), None if to_count else self.past.manifest
        plan = Plan(self.file, self.roster, history, servers, stored=stored, preview=True)
        for model, record in plan.manifest.models.items():
            if identity := self.past.history.identities.get(model):
                record.identity = short_digest(identity)
        self._match(plan)
        return plan

    def plan(self) -> Plan:
        """The plan, with each model's identity and stored rows. The first call takes hold of the folder."""
        if self._plan is None:
            self._hold()
            self._require_restricted_text_stays()
            self.resolve_dtype()
            self._plan = self._identified(self.past.history.sizing)
        return self._plan

    @doing("planning")
    def adopt(self) -> Plan:
        """Make the plan the folder's, sizing it if that is still to do. No stored row is lost."""
        plan, past = self.plan(), self.past
        if self._adopted:
            return plan
        self.changed = plan.manifest.history.fingerprint != past.history.fingerprint
        if self.study.wants_sizing and not past.has_answers and (self.changed or past.history.sizing is None):
            unsized = self._identified(None) if past.history.sizing else plan
            plan = self._plan = self._identified(self.study.choose_counts(sizing.project_hours(unsized, self.roster)))
        if past.damaged:
            self._notices.append(f"{self.folder.plan} was edited or damaged. It has been rebuilt from the study.")
        if past.has_answers:
            self._notices += record_change(self.folder, past, plan.manifest, self.results.rows)
        self.save()
        self.save_rows()
        self.folder.save_texts(plan.design.texts().without(self.study.restricted_languages))
        locating.save_study_reference(self.file, self.folder)
        if self._is_default:
            locating.save_default_directory(self.file, self.folder)
        self._adopted = True
        return plan

    @doing("checking the gates' receipts")
    def require_open(self) -> None:
        manifest, stored = self.plan().manifest, self.past.manifest
        self._describe()
        before = stored.fingerprint if stored and not self._adopted else manifest.fingerprint
        self.lock.require_open(fingerprint.describe_changes(before, manifest.fingerprint))

    def save(self) -> None:
        plan = self.plan()
        self._describe()
        plan.manifest.gates, plan.manifest.not_applicable = self.lock.keys(), self.lock.not_applicable()
        plan.manifest.history.measures = plan.design.measures()
        targets = {cell.item_key: plan.prompts[cell.id].target for cell in plan.manifest.cells}
        self.folder.save_plan(plan.manifest, targets)

    @doing("putting the answers in order")
    def save_rows(self) -> None:
        """Put the rows in the plan's order. Any that it does not ask for have been copied to earlier/."""
        manifest = self.plan().manifest
        write_rows(self.folder.rows, manifest, self.results.rows)
        current = [path for model in manifest.models if (path := self.folder.rows / f"{model}.jsonl").exists()]
        for path in self.folder.row_files():
            if not any(map(path.samefile, current)):
                path.unlink()

    def take_notices(self) -> list[str]:
        """What the user should hear before anything runs. Each is given once."""
        notices, self._notices = self._notices, []
        return notices

    def runner(self, model: str) -> Runner:
        return self.roster.opened(model, self.plan().manifest.models[model])

    def ask(self, model: str, requests: Sequence[Request], *, cold: bool) -> Iterator[tuple[Request, Result | Failure]]:
        """For prompts outside the grid. They count towards the run's caps too."""
        self.spending.require_room(model, size_of(requests))
        outcomes, done = self.runner(model).run(requests, cold=cold), 0
        with doing(lambda: f"{done:,} of {len(requests):,} prompts"):
            for request, outcome in outcomes:
                done += 1
                yield request, outcome

    def close(self) -> None:
        self.roster.close()
        self._held.close()

    @doing("opening the run folder")
    def _hold(self) -> None:
        if self.folder.is_export():
            raise self.folder.export_error()
        self._held.close()
        self.folder.require_no_foreign_files()
        self._held.enter_context(self.folder.held())
        self.folder.mark_as_run()
        # Before anything that can fail, so that no report goes on quoting text that is restricted now.
        for folder in (self.folder, *self.folder.earlier_folders()):
            folder.restrict(self.study.restricted_languages)

    def _require_restricted_text_stays(self) -> None:
        for model in self.study.served_models() if self.study.restricted_languages else ():
            if not (server := self.study.server_of(model)).may_get_restricted_text():
                raise CtxgateError(
                    f"The study has restricted text, and {model} is on another machine, at {server.url}. Nothing was "
                    "sent. If the text's licence lets you send it there, add that machine's name to "
                    "allow_restricted = [...] in [server]."
                )

    def _server_counts(self, *, sends: bool) -> ServerCounts:
        """Once a model has answered, the window that was found for it stays."""
        past, restricted = self.past, bool(self.study.restricted_languages)
        answered = {row.run for row in past.rows}
        records = past.manifest.models if past.manifest else {}
        earlier = {model: record for model, record in records.items() if not sends or record.identity in answered}
        path = self.folder.server_counts
        return ServerCounts(self.roster, path, self.spending, earlier, sends=sends, restricted=restricted)

    def _history(self, counts: Sizing | None) -> History:
        """Until a model has answered, nothing is frozen but the sizing."""
        if self.past.has_answers:
            return self.past.history.model_copy(deep=True)
        return History(sizing=counts if self.study.wants_sizing else None)

    @doing("planning")
    def _identified(self, counts: Sizing | None) -> Plan:
        plan = Plan(
            self.file, self.roster, self._history(counts), self._server_counts(sends=True), stored=self.past.manifest
        )
        identities = {model: runner.identity() for model, runner in self.roster.runners.items()}
        for model, identity in identities.items():
            self._require_same_model(model, identity)
            plan.manifest.models[model].identity = short_digest(identity)
        history = plan.manifest.history
        history.identities |= identities
        history.fingerprint = fingerprint.of_study(plan.study, plan.manifest, identities)
        self._match(plan)
        self.environments = Environments(plan.manifest, self.results, self.roster)
        self.lock = GateLock(self.file, self.folder.gates, plan, self.roster, self.environments)
        return plan

    def _require_same_model(self, model: str, identity: dict[str, str]) -> None:
        past = self.past
        if past.format_1:
            recorded = upgrade.identities(past.format_1).get(model, {})
            earlier = {part: recorded.get(part, value) for part, value in identity.items()}
            differs = earlier != identity
        else:
            earlier = past.history.identities.get(model, {})
            differs = bool({row.run for row in past.rows if row.model == model} - {short_digest(identity)})
        if differs:
            before, now = ({f"{p} of {model}": v for p, v in found.items()} for found in (earlier, identity))
            raise CtxgateError(
                f"{self.folder.path} holds answers that another model gave as {model}:\n"
                f"{fingerprint.describe_changes(before, now)}\n"
                "They are untouched. Undo the change, give this model a name of its own, or use another --run-dir."
            )

    def _match(self, plan: Plan) -> None:
        store, manifest = RowStore([]), plan.manifest
        for row in (*self.past.rows, *self.past.set_aside):
            store.add(row)
        if old := self.past.format_1:
            for model, record in manifest.models.items():
                for row in (carried := upgrade.carried_rows(old, plan, model)):
                    store.add(row)
                if carried:
                    manifest.history.environments[record.identity] = [upgrade.environment(old)]
        self.results = Results(plan, store)
        manifest.unfinished = [model for model in manifest.models if self.results.due(model)]

    def _describe(self) -> None:
        manifest = self.plan().manifest
        environments = {model: self.environments.in_force(model) for model in manifest.models}
        manifest.fingerprint = manifest.history.fingerprint | fingerprint.of_environments(environments)
