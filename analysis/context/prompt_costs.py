"""What a tokenizer costs where the plan could not count it: behind a chat API, and in a run folder of format 1."""

from collections.abc import Iterator

import pandas as pd

from ctxgate.analysis.token_cost import TokenCost, by_character, cost_of
from ctxgate.records.manifest import ContextManifest, TextCounts


def costs_from_prompts(manifest: ContextManifest, samples: pd.DataFrame) -> Iterator[TokenCost]:
    """Each item's longest prompt has so many more characters than its shortest, and so many more tokens."""
    task, confidence = next(iter(manifest.tasks)), manifest.analysis.confidence
    answered = samples[(samples["task"] == task) & (samples["length"] > 0)]
    answered = answered[~answered["outcome"].isin(["missing", "overflow"])]
    first_language, *_ = languages = list(manifest.lengths[task])
    for model in manifest.models:
        lacking = [code for code in languages if model not in _counted(manifest, code).tokens]
        own = answered[answered["model"] == model] if lacking else answered[:0]
        texts = {code: _growth(model, found, _counted(manifest, code)) for code, found in own.groupby("language")}
        texts = {code: text for code, text in texts.items() if text.characters}
        for code in filter(texts.get, lacking):
            cost = cost_of(model, code, texts[code], confidence)
            cost.from_prompts = True
            if code != first_language and first_language in texts:
                found = by_character(model, texts[code], texts[first_language], confidence)
                cost.against_first_language_by_character = found
            yield cost


def _counted(manifest: ContextManifest, language: str) -> TextCounts:
    return manifest.text_counts.get(language) or TextCounts(characters=[], words=[], tokens={})


def _growth(model: str, prompts: pd.DataFrame, counted: TextCounts) -> TextCounts:
    by_item = prompts.sort_values("length", kind="stable").groupby("item")[["length", "tokens"]]
    growth = by_item.last() - by_item.first()
    growth = growth[growth["tokens"] > 0]
    words_a_character = sum(counted.words) / max(sum(counted.characters), 1)
    return TextCounts(
        characters=growth["length"].tolist(),
        words=[round(length * words_a_character) for length in growth["length"]],
        tokens={model: growth["tokens"].tolist()},
    )
