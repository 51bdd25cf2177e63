"""How a study names its text: corpora and the two sides of a benchmark."""

import codecs
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ctxgate.records.settings import Settings

SAMPLE = "sample:"


def _numbers_as_text(given: Any) -> Any:
    return [str(part) if type(part) is int else part for part in given] if isinstance(given, list) else given


def _listed(given: Any) -> Any:
    return _numbers_as_text(given if isinstance(given, list) else [given])


Names = Annotated[list[str], BeforeValidator(_listed)]


class Source(Settings):
    """A local file or folder, or a data set on the hub. A plain string is a path."""

    sample_credit: ClassVar[str] = "model-written and model-labelled for ctxgate"

    path: str | None = None
    encoding: str = "utf-8"
    quoted: bool | None = Field(default=None, description="Whether quotation marks enclose cells of a CSV or TSV file")
    hub: str | None = None
    config: str | None = Field(default=None, description="'*' takes every configuration")
    split: str = "train"
    files: str | None = Field(default=None, description="A pattern for the files of a folder or of a data set")
    revision: str | None = None
    restricted: bool = False
    credit: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _from_path(cls, given: Any, validate: Any) -> Any:
        given = {"path": given} if isinstance(given, str) else given
        if isinstance(given, dict) and str(given.get("path")).startswith(SAMPLE):
            given = {"credit": cls.sample_credit, **given}
        return validate(given)

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if not (self.path or self.hub) or (self.path and self.hub):
            raise ValueError("give either 'path' or 'hub'")
        return self

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding; examples are utf-8, utf-16 and cp1250") from None

    @property
    def label(self) -> str:
        """The name in reports, without the folders of the machine that it was read on."""
        return self.hub or str(self.path).replace("\\", "/").rstrip("/").rpartition("/")[2]


class Corpus(Source):
    sample_credit: ClassVar[str] = "model-written for ctxgate, with invented content"

    text: str | None = Field(default=None, description="The column; by default the first of the usual names")
    title: str | None = None
    sections: Literal["auto", "methods", "all"] = "auto"
    keywords: list[str] = Field(default=[], description="Word beginnings that mark a document as on topic")
    min_keywords: Annotated[int, Field(ge=1)] = 3
    characters: Annotated[int, Field(ge=1_000, le=500_000_000)] = 4_000_000


class Columns(Settings):
    """Where a question file keeps what. An empty list says that it has no such column."""

    id: Names | None = None
    subject: Names | None = None
    passage: Names | None = None
    question: Names | None = None
    options: Names | None = Field(default=None, description="One column that holds a list, or a column for each")
    labels: Annotated[Names, Field(max_length=1)] | None = None
    answer: Annotated[Names, Field(max_length=1)] | None = None


class Side(Source):
    """One language's questions."""

    columns: Columns = Columns()
    answers: Literal["from 0", "from 1", "text"] | None = None


class Benchmark(Settings):
    """In the file, each side stands under its language's code."""

    sides: dict[str, Side]
    items: Annotated[int, Field(ge=1, le=100_000)] | None = None
    exclude: Annotated[list[str] | str, BeforeValidator(_numbers_as_text)] = Field(
        default=[], description="Item ids, or a file with one on each line"
    )
    unpaired: Literal["error", "drop"] = "error"
    restricted: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _gather_sides(cls, given: Any, validate: Any) -> Any:
        if isinstance(given, dict) and "sides" not in given:
            sides = {k: v for k, v in given.items() if k not in cls.model_fields and isinstance(v, str | dict)}
            given = {"sides": sides, **{k: v for k, v in given.items() if k not in sides}}
        return validate(given)
