"""plan.json: everything about a run except its text."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ctxgate.records.history import History, Sizing
from ctxgate.records.settings import ContextInference, Hypothesis, Inference

FORMAT = 2

# Names become parts of file names and of test ids.
Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")]

Thinks = Literal["yes", "no", "if it chooses"]
# Where a chat model's window comes from: the study, its server's list, or what the server did with long prompts.
WindowSource = Literal["study", "listed", "refusals", "truncation"]


class ModelRecord(BaseModel):
    path: str
    revision: str | None = None
    window: int
    advertised_window: int | None = Field(default=None, description="The model's own, which the study may lower")
    prompt_limit: int
    max_new_tokens: int = 0
    capacity: int = Field(description="The most tokens that its cache must hold")
    chat: bool = False
    thinks: Thinks | None = None
    opens_reasoning: bool = False
    reasoning_markup: list[str] = Field(default=[], description="What opens and closes reasoning, if it is unusual")
    quantisation: str | None = None
    window_source: WindowSource | None = Field(default=None, description="Only for a model behind a chat API")
    without_prefix: bool = Field(default=False, description="The study starts answers, and its API cannot")
    framing: str = Field(default="", description="What its chat template sets around a message")
    encoding: str = Field(default="", description="A digest of all that turns a text into a request to it")
    identity: str = Field(default="", description="A digest of its weights, tokenizer and template; `run` in its rows")
    probes: dict[str, list[int]] = Field(default={}, description="Ids of fixed strings, to compare installations")

    @property
    def tokens_are_estimates(self) -> bool:
        """Only its server has the tokenizer, so the plan's counts are estimates, and only the rows' are exact."""
        return self.window_source is not None


class SourceRecord(BaseModel):
    name: str
    language: str
    sha256: str
    documents: int
    characters: int
    restricted: bool = False
    credit: str = ""
    unused_columns: list[str] = Field(default=[], description="Columns of a question file that nothing was taken from")
    notes: list[str] = Field(default=[], description="What else its reader passed over or relied on; never its text")


class TextCounts(BaseModel):
    """A sample of one language's text, counted in parts, which the report resamples."""

    characters: list[int]
    words: list[int]
    tokens: dict[str, list[int]] = Field(description="By tokenizer")
    source_tokens: dict[str, list[int]] = Field(default={}, description="Of the same content in the first language")


class TaskRecord(BaseModel):
    built_in: bool = Field(default=True, description="If not, the report takes the outcomes that the rows hold")
    drops_known_items: bool = False
    rechecked: bool = Field(default=False, description="Whether the accuracy gates are checked again on its results")
    chance: float = 0.0
    balanced_in: int = Field(default=1, description="So many neighbouring items are resampled as one")
    doubles: bool = Field(default=False, description="Whether each model's lengths end where it has clearly failed")
    shares_contexts: bool = Field(default=False, description="Whether several items are asked about one context")
    asks: str = Field(default="", description="What the model must do, in words")
    scoring: str = Field(default="", description="How an answer is scored, in words")
    settings: dict[str, Any] = Field(default={}, description="Those that only this task has, by what they mean")
    wording: dict[str, dict[str, str]] = Field(default={}, description="Its sentences, by language and key")


class Cell(BaseModel):
    """One sample without its text. Samples of one group share prefixes, so one worker runs them all."""

    id: str
    group: str
    task: Name
    language: Name
    item: int | str
    length: int | None = Field(default=None, description="Nominal characters of context; 0 is the no-context control")
    depth: float | None = None
    realised_length: int | None = None
    realised_depth: float | None = None
    benchmark: Name | None = None
    condition: str | None = None
    options: int | None = None
    subject: str | None = None
    text: str | None = Field(default=None, description="A digest of its text")
    # A default of {} would be copied deeply for each of a plan's many cells.
    tokens: dict[str, int] = Field(default_factory=dict)
    requests: dict[str, str] = Field(
        default_factory=dict, description="For each model that is asked, a digest of the request"
    )

    @property
    def item_key(self) -> str:
        """Where its target is found."""
        return item_key(self.task, self.benchmark or self.language, self.item)


def item_key(task: str, language_or_benchmark: str, item: int | str) -> str:
    return f"{task}/{language_or_benchmark}/{item}"


class Target(BaseModel):
    """What scoring needs of an item. It may come from restricted text, so it is stored apart from the manifest."""

    gold: str | list[str] = Field(repr=False)
    given: list[str] | None = Field(default=None, repr=False, description="Values or option letters in the question")


class ChoiceCount(BaseModel):
    """How often one option was chosen where another, or the same, was right. It tells nothing of any one item."""

    model: str
    benchmark: str
    language: str = Field(default="", description="The target among whose items it is counted")
    condition: str
    gold: str
    prediction: str
    tied: bool
    times: int


class Unanswered(BaseModel):
    """A prompt that failed every try. The run went on without it."""

    model: str
    id: str
    cause: str = Field(description="Never quotes the prompt")


class BaseManifest(BaseModel):
    format: int = FORMAT
    name: str
    description: str = ""
    seed: int
    models: dict[Name, ModelRecord]
    tasks: dict[Name, TaskRecord]
    sources: list[SourceRecord] = []
    text_counts: dict[str, TextCounts] = Field(default={}, description="By language")
    fingerprint: dict[str, Any] = {}
    versions: dict[str, str] = {}
    gates: dict[str, str] = Field(default={}, description="Each required gate, and the key that its receipt must have")
    not_applicable: dict[str, str] = Field(default={}, description="Each gate that a runner cannot take, and why")
    unanswered: list[Unanswered] = []
    unfinished: list[str] = Field(default=[], description="Models of which the design still has something to ask")
    history: History = History()
    targets_digest: str = ""
    synthetic: bool = False
    exported: bool = False
    choice_counts: list[ChoiceCount] = Field(default=[], description="In an export, they stand for the gold answers")
    cells: list[Cell]

    @property
    def restricted(self) -> bool:
        return bool(self.restricted_languages)

    @property
    def restricted_languages(self) -> list[str]:
        return list(dict.fromkeys(source.language for source in self.sources if source.restricted))

    def runnable(self, model: str) -> list[Cell]:
        """The cells that need a row: the model is asked them, and they do not overflow its prompt limit."""
        limit = self.models[model].prompt_limit
        return [cell for cell in self.cells if model in cell.requests and cell.tokens[model] <= limit]


class Ceiling(BaseModel):
    chars: int
    text_samples: list[int] = Field(description="The ceilings of single items, each on another draw of the text")


class ContextManifest(BaseManifest):
    kind: Literal["context"] = "context"
    registered: bool = False
    layout: str = "single"
    anchor: float = 0.92
    ceilings: dict[str, dict[str, int]] = Field(description="By model and language, for the first task")
    task_ceilings: dict[str, dict[str, dict[str, Ceiling]]] = Field(description="By task, language and model")
    lengths: dict[str, dict[str, list[int]]] = Field(description="The grid, by task and language")
    failed_tasks: list[tuple[str, str, str]] = Field(
        default=[], description="The task, language and model wherever the baseline was failed"
    )
    sizing: Sizing | None = None
    tiny_accuracy: float = 0.90
    no_context_accuracy: float = 1 / 6
    analysis: ContextInference = ContextInference()
    hypotheses: list[Hypothesis] = []


class PairsManifest(BaseManifest):
    kind: Literal["pairs"] = "pairs"
    source: str
    target: str
    further_targets: list[str] = []
    letters: str
    exclusions: dict[str, list[str]] = {}
    analysis: Inference = Inference()

    @property
    def targets(self) -> list[str]:
        return [self.target, *self.further_targets]


Manifest = ContextManifest | PairsManifest
