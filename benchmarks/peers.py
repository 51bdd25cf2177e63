"""A peer as a whole command: it loads the model, answers the prompts that `ctxgate plan --prompts` wrote, and saves.

It gets ctxgate's token ids, dtype and stopping rule, and is spared tokenizing, grading and reporting.
"""

import json
import re
import sys
from pathlib import Path

import torch
import transformers


class Peer:
    def __init__(self, job: dict) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.job, self.passes = job, 0
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            job["model"], dtype=job["dtype"], device_map=device
        )
        self.model.register_forward_pre_hook(self.count)
        self.eos = self.tokenizer.eos_token_id

    def count(self, *_: object) -> None:
        self.passes += 1

    def answer_end(self, prompt: dict, text: str) -> int | None:
        found = re.search(self.job["stop"], text) if prompt["stop_at_answer"] else None
        return found.end() if found else None

    def text(self, prompt: dict, new: list[int]) -> str:
        new = new[: prompt["max_new_tokens"]]
        text = self.tokenizer.decode(new[: new.index(self.eos)] if self.eos in new else new)
        return text[: self.answer_end(prompt, text)]

    def generate(self, prompt: dict, ids: torch.Tensor, **options: object) -> torch.Tensor:
        def answered(grown: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            texts = self.tokenizer.batch_decode(grown[:, ids.shape[1] :])
            return torch.tensor([self.answer_end(prompt, text) is not None for text in texts], device=ids.device)

        stops = {"stopping_criteria": [answered]} if prompt["stop_at_answer"] else {}
        greedy = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": self.eos, "pad_token_id": self.eos}
        return self.model.generate(ids, **greedy, **stops, **options)

    def loop(self, prompts: list[dict]) -> list:
        answers = []
        for prompt in prompts:
            ids = torch.tensor([prompt["token_ids"]], device=self.model.device)
            options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": prompt["max_new_tokens"]}
            answers.append(self.text(prompt, self.generate(prompt, ids, **options)[0, ids.shape[1] :].tolist()))
        return answers

    def lm_eval(self, prompts: list[dict]) -> list:
        from lm_eval.api.instance import Instance
        from lm_eval.models.huggingface import HFLM

        peer = HFLM(self.model, tokenizer=self.tokenizer, batch_size=self.job["batch"])
        if "continuations" in prompts[0]:
            rows = [((p["id"], str(c)), p["token_ids"], c) for p in prompts for c in p["continuations"]]
            scores = iter(peer._loglikelihood_tokens(rows, disable_tqdm=True))
            return [[next(scores)[0] / len(c) for c in prompt["continuations"]] for prompt in prompts]

        # lm-eval takes strings. It is given each prompt's id, and a tokenizer that looks the token ids up.
        by_id, first = {prompt["id"]: prompt["token_ids"] for prompt in prompts}, prompts[0]

        def padded(names: list[str], **_: object) -> tuple[torch.Tensor, torch.Tensor]:
            rows = [torch.tensor(by_id[name]) for name in names]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
            return ids.clamp(min=0), (ids >= 0).long()

        def generate(context: torch.Tensor, max_length: int, stop: object, **options: object) -> torch.Tensor:
            return self.generate(first, context, attention_mask=options["attention_mask"], max_length=max_length)

        decode = peer.tok_decode
        peer.tok_encode, peer.tok_batch_encode, peer._model_generate = lambda name, **_: by_id[name], padded, generate
        peer.tok_decode = lambda ids, **more: self.text(first, ids) if isinstance(ids, list) else decode(ids, **more)
        asked = [(p["id"], {"until": [], "max_gen_toks": p["max_new_tokens"]}) for p in prompts]
        return peer.generate_until([Instance("generate_until", {}, pair, 0) for pair in asked], disable_tqdm=True)


def main(job: dict) -> None:
    prompts = [json.loads(line) for line in Path(job["prompts"]).read_text().splitlines()][:: job["every"]]
    peer = Peer(job)
    answers = dict(zip((prompt["id"] for prompt in prompts), getattr(peer, job["peer"])(prompts), strict=True))
    Path(job["answers"]).write_text(json.dumps(answers))
    print(f"passes: {peer.passes}")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
