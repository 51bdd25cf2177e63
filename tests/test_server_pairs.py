"""Pairs from each engine's log-probabilities. The mock replies in the shapes of their sources."""

import mock_server
import numpy as np
import pytest
from test_server import runner

from conftest import printed
from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.contract import Failure, Request
from ctxgate.harness.study.load import load_study

ENGINES = ["vllm", "vllm without logprob_token_ids", "sglang", "llamacpp"]


def serve_as(server, engine):
    server.engine, server.card = engine, {"owned_by": engine.split()[0]}


def true_scores(server, request, model="wide"):
    size, ids = server.tokenizers[model].get_vocab_size(), request.ids.tolist()
    return [
        np.mean([mock_server.next_logprobs([*ids, *tokens[:n]], size)[token] for n, token in enumerate(tokens)])
        for tokens in request.continuations
    ]


@pytest.fixture
def pairs(project, server):
    project.as_pairs().edit('backend = "torch"', 'backend = "server"')
    project.add(f'[server]\nurl = "{server.url}"\nretries = 1\nbackoff = 0.01')
    return project


@pytest.mark.parametrize("engine", ENGINES)
def test_letters_far_from_the_likeliest_and_letters_of_several_tokens_get_their_true_scores(server, engine):
    serve_as(server, engine)
    request = Request("one", np.arange(20, 60, dtype=np.int32), continuations=((7,), (900,), (8, 9), (8, 1200)))
    [(_, result)] = runner(server).run([request])
    assert result.consumed == 40 and result.logprobs == pytest.approx(true_scores(server, request))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_letter_that_is_not_returned_is_never_guessed(server, engine):
    serve_as(server, engine)
    server.withholds = 900
    [(_, outcome)] = runner(server).run(
        [Request("one", np.arange(20, 60, dtype=np.int32), continuations=((7,), (900,)))]
    )
    assert isinstance(outcome, Failure) and "no log-probability" in outcome.kind


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp"])
def test_a_whole_pairs_study(pairs, server, engine):
    serve_as(server, engine)
    pairs.run(copycat=False)
    plan = Run(load_study(str(pairs.study))).preview()
    for row in pairs.rows():
        assert row["logprobs"] == pytest.approx(true_scores(server, plan.request("wide", plan.prompts[row["id"]])))
    assert len(pairs.rows()) == 24 and "shared_prefix[wide,en]" in str(pairs.report()["not_applicable"])


def test_a_server_that_adds_a_bos_fails_the_gates(pairs, server):
    serve_as(server, "vllm")
    server.fault = "bos"
    pairs.gates(copycat=False).stdout.fnmatch_lines(["FAILED *test_token_counts*"])


def test_an_item_with_a_prompt_that_always_fails_is_left_out_whole(pairs, server):
    serve_as(server, "vllm")
    pairs.add('[models.narrow]\npath = "narrow"')
    assert pairs.gates(copycat=False).ret == 0
    plan = Run(load_study(str(pairs.study))).preview()
    bad = plan.request("wide", next(sample for name, sample in plan.prompts.items() if name.endswith("target")))
    server.fails = lambda body: body["prompt"] == bad.ids.tolist()
    assert bad.id in printed(pairs.grid(copycat=False))
    wide, narrow = pairs.report()["results"]
    assert (wide["items"], narrow["items"]) == (7, 8) and {a["total"] for a in wide["accuracy"].values()} == {7}
    assert pairs.report()["comparisons"] and sum(wide["letters"]["source"]["predicted"].values()) == 7


def test_a_chat_api_is_refused(pairs):
    pairs.edit('path = "wide"', 'api = "chat"')
    assert "which a chat API does not give" in pairs.command("plan", pairs.study)[1]
