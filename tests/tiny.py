"""Tiny tokenizers and models, built from nothing."""

import json
from functools import cache

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from ctxgate import fixtures

SPECIALS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


def documents(language):
    lines = (fixtures.FOLDER / "samples" / f"science-{language}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@cache
def tokenizer_json(family, size):
    """Byte-level like GPT-2's, or SentencePiece-style with byte fallback and a BOS, like Llama's."""
    texts = [document["text"] for language in ("en", "pl") for document in documents(language)]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=family == "pieces"))
    if family == "bytes":
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer, alphabet = pre_tokenizers.Metaspace(), []
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    if family == "bytes":
        return tokenizer.to_str()
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    definition = json.loads(tokenizer.to_str())
    vocabulary = definition["model"]["vocab"]
    vocabulary.update({f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)})
    return json.dumps(definition)


def model_folder(folder, family="bytes", size=900, template=TEMPLATE, **config):
    """A tokenizer and a configuration, with a stand-in for the weights."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer_json(family, size), encoding="utf-8")
    names = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**names, "chat_template": template}))
    vocabulary = Tokenizer.from_str(tokenizer_json(family, size)).get_vocab_size()
    (folder / "config.json").write_text(
        json.dumps({"model_type": "llama", **SHAPE, "vocab_size": vocabulary, **config})
    )
    (folder / "model.safetensors").write_bytes(b"no weights")
    return folder


def real_model(folder, model_type="llama", family="bytes", size=900, template=TEMPLATE, **settings):
    """Random weights, large enough that positions and masks change the logits."""
    import torch
    import transformers

    vocabulary = json.loads((model_folder(folder, family, size, template) / "config.json").read_text())["vocab_size"]
    config = transformers.AutoConfig.for_model(
        model_type, **{**SHAPE, "initializer_range": 0.3, **settings}, vocab_size=vocabulary
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # GPT-2 is published without its wrapper's prefix, and mlx-lm reads it only so.
    (model.base_model if model_type == "gpt2" else model).save_pretrained(folder)
    return folder
