"""The completions runner against a mock on loopback."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from mock_server import serving

from conftest import KEY, printed
from ctxgate.harness.runners.contract import Failure, Request
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.models import Model, RunnerSettings, Server
from ctxgate.records.errors import CtxgateError


def runner(server, **settings):
    connection = Server(url=server.url, **{"backoff": 0.01, "retries": 2, **settings})
    study = RunnerSettings(backend="server", models={"wide": Model(path="wide")}, server=connection)
    return Roster(study, Path.cwd(), scores_choices=False).runners["wide"]


def ask(server, **settings):
    return next(runner(server, **settings).run([Request("one", np.array([7, 8, 9, 7], dtype=np.int32), (), 2)]))[1]


def test_a_whole_study_runs_and_the_key_is_never_stored_or_shown(project, server):
    output = project.gates(copycat=False).stdout.str()
    server.script = [None] * 12 + [(400, f"bad request with {KEY}".encode())]
    output += project.grid(copycat=False).stdout.str()
    assert "HTTP 400: bad request with [key]" in output and not project.report()["complete"]
    assert project.grid(copycat=False).ret == 0
    assert all(entry["wrong"] == 0 for entry in project.report()["outcomes"] if entry["task"] == "needle")
    assert {header for _, _, header in server.seen} == {f"Bearer {KEY}"}
    assert KEY not in output and not any(
        KEY.encode() in p.read_bytes() for p in project.run_dir.rglob("*") if p.is_file()
    )


@pytest.mark.parametrize(
    ("fault", "gate"), [("bos", "token_counts"), ("truncates", "token_counts"), ("samples", "determinism")]
)
def test_the_gates_catch_a_faulty_server(project, server, fault, gate):
    server.fault = fault
    project.gates(copycat=False).stdout.fnmatch_lines([f"FAILED *test_{gate}*"])


def test_a_server_that_starts_truncating_after_the_gates_gives_no_row(project, server):
    assert project.gates(copycat=False).ret == 0
    server.fault = "truncates"
    project.grid(copycat=False).stdout.fnmatch_lines(["*but the backend consumed 250"])
    assert max(row["tokens"] for row in project.rows()) <= 250


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ((429, {}), "HTTP 429"),
        ((500, {}), "HTTP 500"),
        ("hang", "ReadTimeout"),
        ("drop", "RemoteProtocolError"),
        ((200, b"<html>"), "malformed reply"),
        ((200, {"choices": [], "usage": {"prompt_tokens": 4}}), "malformed reply"),
        (
            (200, {"choices": [{"text": "x", "finish_reason": "abort"}], "usage": {"prompt_tokens": 4}}),
            "the server's generation ended with 'abort'",
        ),
    ],
)
def test_passing_faults_are_retried_a_bounded_number_of_times(server, step, kind):
    server.script = [step] * 2
    assert ask(server, timeout=0.25).consumed == 4
    server.script = [step] * 4
    outcome = ask(server, timeout=0.25)
    assert isinstance(outcome, Failure) and outcome.kind == kind and len(server.script) == 1


def test_retry_after_is_honoured(server):
    server.script = [(429, {}, [("Retry-After", "1")])]
    ask(server)
    assert server.seen[1][0] - server.seen[0][0] >= 1
    server.script = [(503, {}, [("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT")])]
    with pytest.raises(CtxgateError, match="asks for a pause"):
        ask(server)


def test_a_refused_key_stops_at_once(server):
    server.script = [(401, {})] * 2
    with pytest.raises(CtxgateError, match="Set CTXGATE_API_KEY"):
        ask(server)
    assert len(server.seen) == 1


def test_concurrency_is_bounded_and_a_prefix_goes_ahead_of_its_sharers(server):
    server.delay = 0.1
    requests = [Request(str(n), np.array([7] * 1100 + [n], dtype=np.int32), (), 1) for n in range(10, 18)]
    assert len(list(runner(server, concurrency=3).run(requests))) == 8
    assert server.most == 3 and server.seen[1][0] - server.seen[0][0] >= 0.1


def test_two_models_are_never_answered_by_one(project, server):
    del server.tokenizers["narrow"]
    assert "would both be answered by wide" in printed(project.gates(copycat=False))


@pytest.mark.parametrize("spell", [lambda key: json.dumps(key).replace("/", r"\/"), lambda key: quote(key, safe="")])
def test_a_key_that_is_echoed_with_escapes_is_not_shown(server, spell):
    server.script = [(400, f"bad key {spell(KEY)}".encode())]
    assert re.fullmatch(r'HTTP 400: bad key "?\[key\]"?', ask(server).describe(restricted=False))


@pytest.mark.parametrize("typed", [KEY, "hf_TypedInTheWrongPlace"])
def test_a_key_that_is_typed_as_the_variables_name_is_not_shown(project, server, typed):
    project.add(f'key_variable = "{typed}"')
    server.script = [(401, {})] * 100
    result = project.gates("-l", copycat=False)
    assert result.ret and "key_variable" in printed(result) and typed not in printed(result)
    assert not any(typed.encode() in path.read_bytes() for path in project.run_dir.rglob("*") if path.is_file())


def test_a_reply_that_ends_far_short_of_the_budget_is_missing(project, server):
    assert project.gates(copycat=False).ret == 0
    server.reader = lambda *_: ("It is", 2)
    assert "the server stopped after 2 of 20 tokens" in printed(project.grid(copycat=False))
    assert not project.rows()


def test_a_server_that_remembers_needles(project, server):
    memory = {}

    def remembering(model, prompt, budget):
        memory.update(re.findall(r"of the (\w+) project is (\S+)\.", prompt))
        return memory.get(re.findall(r"of the (\w+) project", prompt)[-1], "I do not know.")

    server.reader = remembering
    project.gates(copycat=False).stdout.fnmatch_lines(["*_ test_no_context* _*", "Seen: 6 of 6"])


def test_a_server_that_says_it_is_another_model_gives_no_row(project, server):
    assert project.gates(copycat=False).ret == 0
    server.says_it_is = "other"
    assert "now serves other" in printed(project.grid(copycat=False)) and not project.rows()


def test_a_server_that_restarts_on_other_weights_in_mid_request_gives_no_row(server):
    server.script = [lambda: server.card.update(root="/ckpt/run-b/final")]
    with pytest.raises(CtxgateError, match="now serves /ckpt/run-b/final"):
        ask(server)


def test_a_run_does_not_resume_on_another_checkpoint_of_the_same_name(project, server):
    server.card = {"root": "/ckpt/run-a/final"}
    assert project.gates(copycat=False).ret == 0 and project.grid("-knarrow", copycat=False).ret == 1
    before, server.card = project.rows(), {"root": "/ckpt/run-b/final"}
    assert "another model gave as narrow" in project.command("run", "mine")[1] and project.rows() == before


def test_a_run_does_not_resume_on_a_server_that_answers_otherwise(project, server):
    assert project.gates(copycat=False).ret == 0 and project.grid("-ken-needle-0", copycat=False).ret == 1
    before = project.rows()
    server.reader = lambda model, prompt, budget: "".join(re.findall(r"project is (\S+)\.", prompt)[:1]) or "No idea."
    project.edit("items = 2", "items = 4")
    project.add('[languages.en.wording]\ncode_question = "Which code has the {name} project?"')
    assert project.gates(copycat=False).ret == 0
    result = project.grid(copycat=False)
    assert result.ret and "fixed prompts otherwise than when its rows were made" in printed(result)
    assert all(row in before for row in project.rows())


def test_two_urls_the_wrong_way_round(project, server):
    del server.tokenizers["narrow"]
    with serving({"narrow": project.path / "narrow"}) as other:
        project.edit('path = "wide"', f'path = "wide"\nurl = "{other.url}"')
        assert "the wrong way round" in printed(project.gates(copycat=False))
