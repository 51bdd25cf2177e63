"""Keeping a server full, backing off, and going on without a prompt that always fails."""

import json
import threading

import numpy as np
import pytest
from test_server import ask, runner

from conftest import printed
from ctxgate.harness.runners.contract import Request, Result
from ctxgate.harness.runners.served.dispatch import dispatch
from ctxgate.harness.runners.served.throttle import Throttle
from ctxgate.records.errors import CtxgateError


def prompts(count, shared=0):
    return [Request(str(n), np.array([7] * shared + [10 + n] * 3, dtype=np.int32), (), 1) for n in range(count)]


def test_without_a_setting_the_concurrency_grows_to_what_the_server_takes_and_loses_no_prompt(server):
    server.delay, server.places = 0.1, 12  # long enough that the server is the bottleneck on a busy machine
    outcomes = [outcome for _, outcome in runner(server).run(prompts(300))]
    assert all(isinstance(outcome, Result) for outcome in outcomes) and server.most == 12 and server.refused < 30


def test_a_stated_concurrency_is_lowered_on_overload(server):
    server.delay, server.places = 0.02, 1
    assert all(isinstance(outcome, Result) for _, outcome in runner(server, concurrency=8).run(prompts(30)))
    assert server.refused < 12


def test_llama_cpps_slots_never_get_more_than_the_context_that_they_share(server):
    server.card, server.delay = {"owned_by": "llamacpp"}, 0.05
    server.props = {"total_slots": 4, "default_generation_settings": {"n_ctx": 500}}
    for shared, most in ((200, 2), (0, 4)):
        opened = runner(server)
        opened.open(500)
        assert len(list(opened.run(prompts(12, shared)))) == 12 and server.most == most


def test_other_prefixes_fill_the_server_while_a_long_one_goes_ahead_of_its_sharers():
    sharers, others, started = prompts(3, shared=2000), prompts(2), []
    all_three = threading.Barrier(3, timeout=5)

    def answer(request):
        started.append(request)
        if len(started) <= 3:
            all_three.wait()
        return Result(0)

    assert len(list(dispatch(sharers + others, answer, Throttle(8, 600), singly=False))) == 5
    assert set(started[:3]) == {sharers[0], *others}


@pytest.mark.parametrize(
    "step",
    [
        (429, {}, [("Retry-After", "0.4")]),
        (429, {}, [("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "400ms")]),
    ],
)
def test_a_rate_limit_pauses_every_request(server, step):
    server.script = [step]
    assert len(list(runner(server, concurrency=1).run(prompts(3)))) == 3
    assert server.seen[1][0] - server.seen[0][0] >= 0.4


def test_the_servers_own_words_are_shown(server):
    server.script = [(500, {"error": {"code": 500, "message": "Context size has been exceeded."}})] * 3
    assert ask(server).describe(restricted=False) == "HTTP 500: Context size has been exceeded."


def test_a_server_that_fails_everything_ends_the_run_soon(server):
    server.script = [(429, {"error": {"message": "You exceeded your quota."}})] * 10_000
    with pytest.raises(CtxgateError, match=r"does not answer even a short prompt .* You exceeded your quota"):
        list(runner(server).run(prompts(500)))
    assert len(server.seen) < 100


def test_a_prompt_that_always_fails_is_named_in_a_report_with_results(project, server):
    project.edit("items = 2", "items = 4")
    project.add('[[hypotheses]]\nlanguage = "en"\nratio = ["wide", "narrow"]\nadjudicate = true')
    assert project.gates(copycat=False).ret == 0
    assert project.command("plan", project.study, "--prompts", "prompts.jsonl")[0] == 0
    lines = map(json.loads, (project.path / "prompts.jsonl").read_text().splitlines())
    bad = max((line for line in lines if line["model"] == "narrow"), key=lambda line: line["length"])
    server.fails = lambda body: body["prompt"] == bad["token_ids"]
    result, report = project.grid(copycat=False), project.report()
    assert result.ret and f"{bad['id']}: HTTP 500: not UTF-8" in printed(result)
    assert report["unanswered"] == [{"model": "narrow", "id": bad["id"], "cause": "HTTP 500"}]
    assert report["verdict"]["ratio"] > 1 and not report["complete"]
    assert {entry["status"] for entry in report["effective_context"]} == {"window-limited"}
    status, output = project.command("report", project.run_dir)
    assert status == 0 and bad["id"] in output
    server.fails = lambda body: False
    assert project.grid(copycat=False).ret == 0 and project.report()["complete"] and not project.report()["unanswered"]
