"""The requests of random token ids that `ctxgate machine` times."""

import numpy as np

from ctxgate.harness.runners.contract import Request

QUESTION_COUNT, QUESTION_TOKENS, SHORT_ANSWER_TOKENS = 4, 32, 16
PAIR_COUNT, LETTERS = 48, ((11,), (12,), (13,), (14,))
ANSWER_COUNT = 64
# By whether the device is a CPU: the tokens of a long answer's prompt, and of the answer.
ANSWER_TOKENS = {True: (16, 16), False: (448, 128)}
# The length of the prompts that are also run alone, to compare their bits.
CHECKED_TOKENS = 600


def build_checks(*, scores_choices: bool) -> list[Request]:
    return build_pairs()[:6] if scores_choices else build_questions(CHECKED_TOKENS)


def build_questions(token_count: int) -> list[Request]:
    """Several questions on one context, as in the multikey task."""
    rng = np.random.default_rng(0)
    context = _draw_ids(rng, token_count - QUESTION_TOKENS - SHORT_ANSWER_TOKENS)
    prompts = (np.concatenate([context, _draw_ids(rng, QUESTION_TOKENS)]) for _ in range(QUESTION_COUNT))
    return [Request(str(index), ids, (len(context),), SHORT_ANSWER_TOKENS) for index, ids in enumerate(prompts)]


def build_long_answers(*, is_cpu: bool) -> list[Request]:
    """Prompts that share nothing."""
    rng, (prompt_tokens, new_tokens) = np.random.default_rng(0), ANSWER_TOKENS[is_cpu]
    return [Request(str(index), _draw_ids(rng, prompt_tokens), (), new_tokens) for index in range(ANSWER_COUNT)]


def build_pairs() -> list[Request]:
    """Each item in the source language, in the target language, and in both; about as long as MMLU's."""
    rng, requests = np.random.default_rng(0), []
    for item in range(PAIR_COUNT):
        source = _draw_ids(rng, int(rng.integers(40, 160)))
        target = _draw_ids(rng, len(source) * 3 // 2)
        prompts = {"source": source, "target": target, "assist": np.concatenate([source, target])}
        for name, ids in prompts.items():
            breaks = (len(source),) if name == "assist" else ()
            requests.append(Request(f"{item}/{name}", ids, breaks, continuations=LETTERS))
    return requests


def _draw_ids(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(100, 30_000, count).astype(np.int32)
