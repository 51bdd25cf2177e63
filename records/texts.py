"""prompts/texts.json: the little of the prompts' text that the report quotes."""

from pydantic import BaseModel, Field


class ItemText(BaseModel):
    language: str
    question: str = Field(repr=False)
    facts: list[str] = Field(repr=False, description="The sentences that were put into the context for it")


class Example(BaseModel):
    """A short prompt, as it is before any model's template."""

    task: str = ""
    languages: list[str] = Field(description="Those of its text; it is an example of the last")
    message: str = Field(repr=False)
    reply: str = Field(default="", repr=False, description="The first words of the answer, if the study gives them")


class PromptTexts(BaseModel):
    items: dict[str, ItemText] = Field(default={}, description="By the item key of a cell")
    examples: list[Example] = []

    def without(self, languages: list[str]) -> "PromptTexts":
        return PromptTexts(
            items={key: item for key, item in self.items.items() if item.language not in languages},
            examples=[example for example in self.examples if not set(example.languages) & set(languages)],
        )
