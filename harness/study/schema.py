"""Every setting of a study, apart from those of its models, its text and its tasks."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from ctxgate.harness.study.models import RunnerSettings, Tokens
from ctxgate.harness.study.sources import Benchmark, Corpus
from ctxgate.harness.study.task_tables import TaskTable
from ctxgate.harness.study.wording import require_known_keys, wording_for
from ctxgate.records.errors import nearest
from ctxgate.records.history import Sizing
from ctxgate.records.manifest import Name
from ctxgate.records.settings import ContextInference, Hypothesis, Inference, Settings, Share
from ctxgate.tasks.choice import Choice
from ctxgate.tasks.contract import Task, Wording
from ctxgate.tasks.needle import Needle

# Tokens. A started answer, or a scored letter, needs no more than the first; the second leaves room for reasoning.
SHORT_ANSWER, LONG_ANSWER = 64, 1024

Count = Annotated[int, Field(ge=1, le=1_000)]


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


class Gates(Settings):
    determinism_prompts: Count = 6
    extra: list[str] = Field(default=[], description="Test files of the user's own, which the lock then requires")


class ContextGates(Gates):
    # With 54 of 60 needed, a model that is 97% right passes 99.8% of the time, and one that is 75% right 0.3%.
    tiny_prompts: Count = 60
    tiny_chars: Annotated[int, Field(ge=100)] = 300
    tiny_accuracy: Share = 0.90
    no_context_prompts: Count = 6
    no_context_accuracy: Annotated[float, Field(ge=0, lt=1)] = 1 / 6


class SizingRule(Settings):
    long_hours: Annotated[float, Field(gt=0)] = 18.0
    long_needles: Count = 4
    long_cloze_items: Count = 6
    short_hours: Annotated[float, Field(ge=0)] = 9.0
    short_needles: Count = 8


class Language(Settings):
    wording: dict[str, str] = Field(default={})


class ContextLanguage(Language):
    corpora: Annotated[list[Corpus], Field(min_length=1)]


class _AnyLanguage(Language):
    corpora: list[Corpus] = Field(default=[])


class TextSources(Settings):
    """The tables of a study, of either kind, that name its text."""

    languages: dict[Name, _AnyLanguage] = Field(default={})
    benchmarks: dict[Name, Benchmark] = Field(default={})

    @property
    def restricted_languages(self) -> list[str]:
        return _find_restricted_languages(self.languages, self.benchmarks)


def _find_restricted_languages(languages: Mapping[str, Any], benchmarks: Mapping[str, Benchmark]) -> list[str]:
    codes = [code for code, language in languages.items() if any(corpus.restricted for corpus in language.corpora)]
    for benchmark in benchmarks.values():
        codes += [code for code, side in benchmark.sides.items() if benchmark.restricted or side.restricted]
    return list(dict.fromkeys(codes))


class BaseStudy(RunnerSettings):
    scores_choices: ClassVar[bool] = False

    description: str = ""
    prompt_limit: Tokens | None = None

    def budget(self, model: str, window: int) -> int:
        """The most tokens that an answer may have."""
        return 0

    def starts_answers_of(self, model: str) -> bool:
        spec = self.models[model]
        return self.starts_answers and bool(spec.continues_answers or not spec.tokenizes_itself)

    @property
    def starts_answers(self) -> bool:
        return False

    @property
    def wants_sizing(self) -> bool:
        """Whether timing probes are to choose the item counts."""
        return False

    def choose_counts(self, hours: float) -> Sizing | None:
        return None

    def sized(self, sizing: Sizing | None) -> Self:
        return self

    def task_settings(self) -> dict[str, Any]:
        """The tasks' tables, which are no fields of the study."""
        return {}


class ContextStudy(BaseStudy):
    kind: Literal["context"] = "context"
    seed: int = 20260704
    max_new_tokens: Tokens | None = None
    answer_prefix: bool = False
    refine: bool | None = None
    registered: bool = False
    anchor: Share = 0.92
    merge_within: Annotated[float, Field(ge=0, lt=1)] = 0.05
    sizing: SizingRule = SizingRule()
    gates: ContextGates = ContextGates()
    analysis: ContextInference = ContextInference()
    languages: Annotated[dict[Name, ContextLanguage], Field(min_length=1)]
    hypotheses: list[Hypothesis] = Field(default=[])
    task_tables: dict[Name, InstanceOf[TaskTable]] = Field(exclude=True, description="The loader gathers them")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.tasks:
            raise ValueError("every task has items = 0: nothing is left to run")
        for code, language in self.languages.items():
            require_known_keys(code, language.wording, [table.task for table in self.task_tables.values()])
            for table in (self.gate_task, *self.tasks.values()):
                self.wording(table.task, code)
        for number, hypothesis in enumerate(self.hypotheses, 1):
            where = f"hypotheses[{number}]"
            for code in hypothesis.languages:
                _require_known(where, "language", code, list(self.languages))
            _require_known(where, "task", hypothesis.task, list(self.task_tables))
            for model in hypothesis.models:
                _require_known(where, "model", model, list(self.models))
            if hypothesis.task not in self.tasks:
                raise ValueError(f"{where} is tested on the {hypothesis.task} task, but {hypothesis.task}.items is 0")
        if sum(hypothesis.adjudicate for hypothesis in self.hypotheses) > 1:
            raise ValueError("hypotheses: only one may have adjudicate = true")
        return self

    @property
    def tasks(self) -> dict[str, TaskTable]:
        """The tasks that are turned on."""
        return {name: table for name, table in self.task_tables.items() if table.settings.items}

    @property
    def gate_task(self) -> TaskTable:
        """The gates ask single needles of their own, whichever tasks the study has."""
        items = max(self.gates.tiny_prompts, self.gates.no_context_prompts, self.gates.determinism_prompts)
        return TaskTable(Needle, Needle.Settings(items=items, depths=self.task_tables["needle"].settings.depths))

    def refines(self, task: str) -> bool:
        """Lengths that the study lists are exactly those asked, unless it also sets `refine`."""
        return not self.tasks[task].settings.listed_lengths if self.refine is None else self.refine

    def wording(self, task: type[Task], language: str) -> Wording:
        return wording_for(task, language, self.languages[language].wording)

    @property
    def restricted_languages(self) -> list[str]:
        return _find_restricted_languages(self.languages, {})

    def budget(self, model: str, window: int) -> int:
        if stated := self.models[model].max_new_tokens or self.max_new_tokens:
            return stated
        return SHORT_ANSWER if self.starts_answers_of(model) else max(min(LONG_ANSWER, window // 4), SHORT_ANSWER)

    @property
    def starts_answers(self) -> bool:
        return self.answer_prefix

    @property
    def wants_sizing(self) -> bool:
        if not (self.registered or "sizing" in self.model_fields_set):
            return False
        # Where requests may be paid for, the speed of a server must not add items.
        paid = any(spec.tokenizes_itself for spec in self.models.values())
        return not (paid or any(self.task_tables[name].sets_items for name in ("needle", "cloze")))

    def choose_counts(self, hours: float) -> Sizing:
        rule = self.sizing
        needles, cloze_items = (self.task_tables[name].settings.items for name in ("needle", "cloze"))
        if hours > rule.long_hours:
            needles, cloze_items = rule.long_needles, rule.long_cloze_items
        elif hours < rule.short_hours:
            needles = rule.short_needles
        return Sizing(projected_hours=round(hours, 3), needles=needles, cloze_items=cloze_items)

    def sized(self, sizing: Sizing | None) -> Self:
        """With the counts that the sizing rule chose, where the study file gives none."""
        tables = dict(self.task_tables)
        for name, items in {"needle": sizing.needles, "cloze": sizing.cloze_items}.items() if sizing else ():
            if not tables[name].sets_items:
                tables[name] = tables[name].with_items(items)
        return self.model_copy(update={"task_tables": tables})

    def task_settings(self) -> dict[str, Any]:
        return {name: {**table.settings.model_dump(), "code": table.own_code} for name, table in self.tasks.items()}


class PairsStudy(BaseStudy):
    scores_choices: ClassVar[bool] = True

    kind: Literal["pairs"] = "pairs"
    seed: int = 20260703
    source: Name = "en"
    target: Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1, max_length=64)] = Field(default=["pl"])
    letters: Annotated[str, Field(pattern=r"^\S{2,26}$")] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    unrelated_control: bool = False
    gates: Gates = Gates()
    analysis: Inference = Inference()
    languages: dict[Name, Language] = Field(default={})
    benchmarks: Annotated[dict[Name, Benchmark], Field(min_length=1)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        codes = [self.source, *self.target]
        if self.source in self.target:
            raise ValueError("source and target are the same language")
        if len(set(codes)) < len(codes):
            raise ValueError("target: a language stands twice")
        if chat := [name for name, spec in self.models.items() if spec.tokenizes_itself]:
            raise ValueError(
                f"models.{chat[0]}: pairs are scored by log-probabilities after a bare prompt, which a chat API does "
                'not give. Use api = "completions" on vLLM, SGLang or llama.cpp'
            )
        if len(set(self.letters)) < len(self.letters):
            raise ValueError("letters: a letter stands twice")
        for code, language in self.languages.items():
            _require_known("languages", "language", code, codes)
            require_known_keys(code, language.wording, [])
        for code in codes:
            self.wording(code)
        for name, benchmark in self.benchmarks.items():
            for key in benchmark.sides:
                _require_known(f"benchmarks.{name}", "key", key, [*codes, *list(Benchmark.model_fields)[1:]])
            if missing := [code for code in codes if code not in benchmark.sides]:
                raise ValueError(f"benchmarks.{name}.{missing[0]} is missing")
        return self

    def wording(self, language: str) -> Wording:
        return wording_for(Choice, language, self.languages.get(language, Language()).wording)

    @property
    def restricted_languages(self) -> list[str]:
        restricted = _find_restricted_languages({}, self.benchmarks)
        return [code for code in (self.source, *self.target) if code in restricted]


Study = ContextStudy | PairsStudy


def _require_known(where: str, what: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(f"{where}: unknown {what} '{name}'; {nearest(name, known)}")
