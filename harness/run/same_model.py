"""Where weights cannot be hashed, a model must go on answering some fixed prompts as it did when the run began."""

from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.contract import Ability, Request, Result
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.contract import Text

# They are no part of any study, so no change to one changes them. Two models guess and chat differently.
PROMPTS = [
    "Question: What is the access code of the Zorbel project?",
    "Question: What is the registration number of the Milkan project?",
    "Question: What happened in the old harbour last winter?",
    "Question: Which three things would you take on a long walk?",
    "Question: How would you describe a red door?",
    "Question: What is a good name for a small boat?",
]
NEW_TOKENS = 16
# A busy server batches requests, which can turn one close choice of token.
MAY_DIFFER = 1


def require_same_model(run: Run, model: str) -> None:
    plan, runner = run.plan(), run.roster.runners[model]
    if Ability.HASH_WEIGHTS in runner.abilities or Ability.BYPASS_CACHE not in runner.abilities:
        return
    identity, noted = plan.manifest.models[model].identity, plan.manifest.history.probe_outputs
    requests = [
        Request(
            short_digest([identity, text]),
            plan.codecs[model].encode(Text(text)),
            max_new_tokens=NEW_TOKENS,
            characters=len(text),
        )
        for text in PROMPTS
    ]
    outcomes = run.ask(model, requests, cold=True)
    outputs = {request.id: short_digest(found.text) for request, found in outcomes if isinstance(found, Result)}
    if not any(row.run == identity for row in run.results.store):
        noted.update(outputs)
    differing = sum(noted.setdefault(key, output) != output for key, output in outputs.items())
    if differing > MAY_DIFFER:
        raise CtxgateError(
            f"{model} now answers {differing} of {len(PROMPTS)} fixed prompts otherwise than when its rows were made, "
            "so its server has other weights or settings under the same name. Restore them, or use another --run-dir."
        )
