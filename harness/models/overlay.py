"""One folder with an adapter's own tokenizer, template and generation files, and its base model's for the rest."""

import hashlib
from pathlib import Path

from filelock import FileLock

from ctxgate.harness.inputs.hub import cache_folder
from ctxgate.records.digests import short_digest
from ctxgate.records.writing import write_if_changed

_VOCABULARY = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json")


def overlay(adapter: Path, base: Path, *, template_in_config: bool) -> Path:
    """`template_in_config` is whether the adapter's tokenizer_config.json holds a chat template."""
    own = _present(adapter, (*_VOCABULARY, *_TEMPLATES, *_SETTINGS))
    if not own:
        return base
    # A vocabulary or a template is taken from one side only: a file of the base must not outrank the adapter's.
    inherited = ["config.json", *_SETTINGS]
    if "tokenizer.json" not in own:
        inherited += _VOCABULARY
    if not template_in_config and not own.keys() & _TEMPLATES:
        inherited += _TEMPLATES
    contents = _present(base, tuple(inherited)) | own
    key = short_digest({name: hashlib.sha256(content).hexdigest() for name, content in contents.items()})
    folder = cache_folder() / "adapters" / key
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        for name, content in contents.items():
            write_if_changed(folder / name, content)
    return folder


def _present(folder: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
