"""Fast Vocabulary Transfer: each new token's rows are the mean of the old rows of the pieces that spell it."""

import json
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.records.writing import require_new_folder, whole_folder
from ctxgate.training.loading import find, load_model, save_tokenizer
from ctxgate.training.vocabulary import Mapping, Vocabulary, map_vocabulary

# These wrappers put the padding token in an image's places, and fail without one even on text.
_NEED_PADDING = ("gemma4", "gemma4_unified")


def transplant_tokenizer(
    model_path: str, tokenizer_path: str, out: Path, random_seed: int | None = None
) -> dict[str, Any]:
    require_new_folder(out)
    host, donor = find(model_path), find(tokenizer_path)
    old, new = Codec(host, chat=False), Codec(donor, chat=False)
    old_words, new_words = Vocabulary(old.tokenizer, model_path), Vocabulary(new.tokenizer, tokenizer_path)
    old_roles, new_roles = _roles(host, old), _roles(donor, new)
    roles = {token: old_roles[role] for role, token in new_roles.items() if role in old_roles}
    # The new vocabulary's other end tokens, such as </s> beside <|im_end|>, also end a text.
    twins = {new.tokenizer.id_to_token(index): old_roles.get("eos_token") for index in new.eos} | roles
    mapping = map_vocabulary(old_words, new_words, twins.get)

    model = load_model(host, "auto")
    _replace_rows(model, mapping, len(old_words.ids), random_seed)
    ids = {role: new_words.ids.get(new_roles.get(f"{role}_token", "")) for role in ("bos", "eos", "pad")}
    ends = new.eos | {
        n for n, found in mapping.items() if found.how == "special" and found.pieces[0] in old.eos and n != ids["bos"]
    }
    ordered = sorted(ends, key=lambda index: (index != ids["eos"], index))
    if ids["pad"] is None and model.config.model_type in _NEED_PADDING:
        ids["pad"] = next(iter(ordered), 0)
    # A multimodal wrapper may name the tokens again.
    outer = [model.config] if getattr(model.config, "eos_token_id", None) is not None else []
    for config in (*outer, model.config.get_text_config(), model.generation_config):
        config.bos_token_id, config.pad_token_id = ids["bos"], ids["pad"]
        config.eos_token_id = ordered if len(ordered) > 1 else next(iter(ordered), None)

    # The model was trained on its own template, so that one stays if the new vocabulary has its control tokens.
    fits = old.template and all(token in new_words.ids for token in old_words.special if token in old.template)
    template = old.template if fits else new.template
    record = {
        "method": "Fast Vocabulary Transfer" if random_seed is None else f"random rows, seed {random_seed}",
        "model": {"path": host.label, "revision": host.revision, "weights": host.weights_digest()},
        "tokenizer": {"path": donor.label, "revision": donor.revision, "digest": new.digest},
        "tokens": dict(sorted(Counter(found.how for found in mapping.values()).items())),
        "tied": model.get_output_embeddings().weight is model.get_input_embeddings().weight,
        "chat_template": "the model's" if fits else "the tokenizer's" if template else "none",
        "versions": {name: version(name) for name in ("ctxgate", "transformers", "tokenizers")},
    }
    with whole_folder(out) as part:
        model.save_pretrained(part)
        save_tokenizer(new, template, part)
        (part / "transplant.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return record


def _roles(files: ModelFiles, codec: Codec) -> dict[str, str]:
    """The special tokens by role. Some models name them only in config.json."""
    found = {}
    for role in ("pad", "bos", "eos"):
        index = files.config.get(f"{role}_token_id")
        index = index[0] if isinstance(index, list) and index else index
        if isinstance(index, int) and index >= 0 and (token := codec.tokenizer.id_to_token(index)):
            found[f"{role}_token"] = token
    return found | codec.specials


@torch.no_grad()
def _replace_rows(model: Any, mapping: dict[int, Mapping], old_size: int, random_seed: int | None) -> None:
    def tables() -> list[torch.Tensor]:
        head = model.get_output_embeddings()
        # Gemma 3n and Gemma 4 have a further table, with a row for each token that feeds every layer.
        further = [table for name, table in model.named_parameters() if name.endswith("embed_tokens_per_layer.weight")]
        return [t for t in (model.get_input_embeddings().weight, head.weight, head.bias, *further) if t is not None]

    size, old_tables = max(mapping) + 1, [table.clone() for table in tables()]
    if all(found.pieces == [index] for index, found in mapping.items()) and size == old_size and random_seed is None:
        return  # the model's own vocabulary; its padding rows stay too
    model.resize_token_embeddings(size, mean_resizing=False)
    if hasattr(text := model.config.get_text_config(), "vocab_size_per_layer_input"):
        text.vocab_size_per_layer_input = size
    # With a tied head, the first two tables are one tensor, and get the same rows twice.
    for table, old in zip(tables(), old_tables, strict=True):
        if len(old) < old_size:  # the model reads its first row for the tokens that such a table lacks
            old = torch.cat([old, old[:1].expand(old_size - len(old), -1)])
        known = old[:old_size].float()
        rows = known.mean(dim=0).expand(size, *old.shape[1:]).clone()
        if random_seed is not None:
            rows += known.std(dim=0) * torch.randn(rows.shape, generator=torch.Generator().manual_seed(random_seed))
        else:
            for index, found in mapping.items():
                if found.pieces:
                    rows[index] = old[found.pieces].float().mean(dim=0)
        table.copy_(rows)
