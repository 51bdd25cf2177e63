"""A token that spans the prompt and a letter would be scored as the letter's, or not at all."""

import pytest

from ctxgate.gates.support import require
from ctxgate.records.errors import CtxgateError


@pytest.mark.needs("pairs")
def test_boundary(plan, model, language, record_property):
    samples, sizes = [sample for sample in plan.prompts.values() if sample.factors["language"] == language], set()
    for sample in samples:
        try:
            continuations, fault = plan.request(model, sample).continuations, ""
        except CtxgateError as error:
            continuations, fault = (), str(error)
        require(
            not fault and len(set(continuations)) == len(continuations),
            expected=f"each letter of {sample.id} to add tokens of its own to the prompt's",
            seen=fault or "two letters with the same tokens",
            cause="the tokenizer merges the answer label with the letter, or does not know the letters.",
        )
        sizes.update(map(len, continuations))
    record_property("seen", f"clean on {len(samples):,} prompts; at most {max(sizes)} tokens a letter")
