"""The gate lock: which gates a study requires, and whether each has a receipt for what it would check now."""

from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from ctxgate.harness.designs.by_kind import DESIGNS
from ctxgate.harness.run.environments import Environments
from ctxgate.harness.run.plan import Plan
from ctxgate.harness.runners.contract import Ability
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.load import FIXTURES, StudyFile, is_suite_folder
from ctxgate.harness.study.schema import Study
from ctxgate.records.activity import doing
from ctxgate.records.digests import files_digest, short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.receipts import CollectedGate, GateRecords

GATES_FOLDER = Path(str(resources.files("ctxgate.gates"))).resolve()
_TASKS_FOLDER = Path(str(resources.files("ctxgate.tasks")))

# Besides a runner's abilities and a design's word, a gate may need one of these situations.
CHANGED_ENVIRONMENT, A_SERVER, A_CHAT_SERVER = "a changed environment", "a server", "a server that tokenizes"
NEEDS = [*Ability, *(design.offers for design in DESIGNS.values()), CHANGED_ENVIRONMENT, A_SERVER, A_CHAT_SERVER]
# The fixtures through which a gate sees the run. What they show is what its receipt covers.
VIEWS = ("subject", "ask", "probes", "longest", "design", "plan", "run")
_SHOWN = 12


def gate_parameters(study: Study) -> dict[str, list[str]]:
    return {"model": list(study.models), **DESIGNS[study.kind].gate_parameters(study)}


def gate_files(file: StudyFile) -> dict[str, Path]:
    """The packaged gates, those in the study's own gates folder and those that it names, by their files' names."""
    files = {path.relative_to(GATES_FOLDER).as_posix(): path for path in _test_files(GATES_FOLDER)}
    beside = _test_files(own) if is_suite_folder(own := file.path.parent / "gates") else []
    for name in [*file.settings.gates.extra, *(path.relative_to(own.parent).as_posix() for path in beside)]:
        path = file.locate(name).resolve()
        if not path.is_file():
            raise CtxgateError(f"{file.path}: gates.extra: {name}: no such file.")
        if path not in files.values():
            files[f"./{name}" if name in files else name] = path
    return files


class GateLock:
    def __init__(
        self, file: StudyFile, records: GateRecords, plan: Plan, roster: Roster, environments: Environments
    ) -> None:
        self._file, self._records, self._plan = file, records, plan
        self._roster, self._environments = roster, environments
        self._parameters = gate_parameters(plan.study)
        self._probe_keys = cache(self._keys_of_probes)
        self._keys: dict[str, str] = {}

    def collection_key(self, path: Path) -> str:
        """While this stays the same, pytest would find the same gates in the file."""
        return short_digest([files_digest([path]), self._shared_code, self._parameters])

    def applies(self, gate: CollectedGate) -> bool:
        offered = {self._plan.design.offers}
        if set(gate.needs) <= offered:
            return True
        return any(set(gate.needs) <= offered | self._offered_by(model) for model in self._chosen(gate, "model"))

    def key(self, gate: CollectedGate, path: Path) -> str:
        """A digest of the gate's code, the graders' code, and what the gate sees of its models and languages."""
        if gate.name not in self._keys:
            self._keys[gate.name] = short_digest([files_digest([path]), self._shared_code, self._seen_by(gate)])
        return self._keys[gate.name]

    def required(self) -> dict[str, tuple[CollectedGate | None, str]]:
        """Each gate that applies, with its key. A file that is still to be collected stands for its gates."""
        collected = self._records.collected()
        required: dict[str, tuple[CollectedGate | None, str]] = {}
        for name, path in gate_files(self._file).items():
            found = collected.get(name)
            if found is None or found.key != self.collection_key(path):
                required[f"the tests in {name}"] = None, "not collected"
            else:
                required |= {gate.name: (gate, self.key(gate, path)) for gate in found.gates if self.applies(gate)}
        return required

    def not_applicable(self) -> dict[str, str]:
        """The gates of this kind of study that a model's runner lacks some ability for, each with the reason."""
        found = {}
        for gate in (gate for file in self._records.collected().values() for gate in file.gates):
            known = all(value in self._parameters.get(key, ()) for key, value in gate.parameters.items())
            if known and not self.applies(gate):
                offered = {self._plan.design.offers}.union(*map(self._offered_by, self._chosen(gate, "model")))
                if (lacking := [need for need in gate.needs if need not in offered]) and set(lacking) <= set(Ability):
                    found[gate.name] = f"its runner cannot {' or '.join(lacking)}"
        return found

    def keys(self) -> dict[str, str]:
        return {name: key for name, (_, key) in self.required().items()}

    @doing("checking the gates' receipts")
    def missing(self) -> list[str]:
        keys = self.keys()
        passed = self._records.receipts(keys)
        return [gate for gate in keys if gate not in passed]

    def gates_needing(self, need: str, model: str) -> list[str]:
        gates = (gate for gate, _ in self.required().values() if gate)
        return [gate.name for gate in gates if need in gate.needs and model in self._chosen(gate, "model")]

    def require_open(self, changes: str = "") -> None:
        if missing := self.missing():
            listed = ", ".join(missing[:_SHOWN]) + f" and {len(missing) - _SHOWN} more" * (len(missing) > _SHOWN)
            raise CtxgateError(
                f"The lock is shut. These gates have not passed: {listed}.\n"
                + (f"Changed since the gates ran:\n{changes}\n" if changes else "")
                + "Run `pytest gates` in full, with the same options. A skipped, deselected or xfailed gate does not "
                "count, nor does one run under python -O."
            )

    @cached_property
    def _shared_code(self) -> str:
        helpers = [path for path in GATES_FOLDER.rglob("*.py") if not _is_test_file(path)]
        return files_digest([*sorted(helpers), *sorted(_TASKS_FOLDER.glob("*.py")), FIXTURES / "golden.toml"])

    def _offered_by(self, model: str) -> set[str]:
        offered: set[str] = set(self._roster.runners[model].abilities)
        if model in self._plan.study.served_models():
            offered |= {A_SERVER, *[A_CHAT_SERVER] * self._plan.study.models[model].tokenizes_itself}
        if self._environments.changes_in_mid_run(model):
            offered.add(CHANGED_ENVIRONMENT)
        return offered

    def _chosen(self, gate: CollectedGate, parameter: str) -> list[str]:
        """A gate that does not take a parameter may look at all its values."""
        return [gate.parameters[parameter]] if parameter in gate.parameters else self._parameters.get(parameter, [])

    def _seen_by(self, gate: CollectedGate) -> list[Any]:
        plan, reads, seen = self._plan, set(gate.reads), []
        if "task" in gate.parameters:
            seen.append(plan.study.task_settings()[gate.parameters["task"]]["code"])
        if "design" in reads:
            seen += [[source.sha256 for source in plan.manifest.sources], plan.study.model_dump(include={"languages"})]
        for model in self._chosen(gate, "model") if reads - {"design"} else ():
            record = plan.manifest.models[model]
            seen += [record.identity, record.window, record.prompt_limit, record.max_new_tokens]
            seen += [record.window_source] if record.window_source else []
            seen += [self._environments.in_force(model), plan.study.gates.model_dump(exclude={"extra"})]
            for language in self._chosen(gate, "language"):
                if "probes" in reads:
                    seen.append(self._probe_keys(model, language))
                if "longest" in reads:
                    seen.append(plan.request_key(model, plan.probes(model, language).longest))
            if reads & {"plan", "run"}:
                factors = {key: value for key, value in gate.parameters.items() if key != "model"}
                samples = (s for s in plan.design.fixed_samples() if factors.items() <= s.factors.items())
                seen.append([plan.request_key(model, sample) for sample in samples])
        return seen

    def _keys_of_probes(self, model: str, language: str) -> list[str]:
        probes = self._plan.probes(model, language)
        samples = [*probes.ordinary, *probes.sharing, *probes.tiny, *probes.no_context]
        return [self._plan.request_key(model, sample) for sample in samples]


def _test_files(folder: Path) -> list[Path]:
    return sorted(filter(_is_test_file, folder.rglob("*.py")))


def _is_test_file(path: Path) -> bool:
    return path.name.startswith("test_") or path.name.endswith("_test.py")
