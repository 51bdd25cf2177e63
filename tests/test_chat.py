"""A model behind a chat API, with a tokenizer that ctxgate never sees."""

import re

import mock_chat
import pytest
from mock_chat import count_tokens

from conftest import printed
from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.harness.designs.context.lengths import find_ceiling
from ctxgate.harness.run.run import Run
from ctxgate.harness.run.window_search import NoWindowFound, Truncates, WindowSearch
from ctxgate.harness.runners.contract import Failure
from ctxgate.harness.study.load import load_study
from ctxgate.harness.study.models import Server
from ctxgate.records.errors import CtxgateError


def set_for_model(project, line):
    project.edit('api = "chat"', f'api = "chat"\n{line}')


def sent_characters(mock):
    return sum(len(message["content"]) for _, body, _ in mock.seen for message in body["messages"])


@pytest.mark.parametrize(("task", "window", "reach"), [("needle", 3000, 2600), ("multikey", 12_000, 5300)])
def test_a_planted_reach_and_the_ceiling_are_found(project, chat, task, window, reach):
    chat.window, chat.reach = window, reach
    project.edit("[needle]", "[needle]\nitems = 0\n[multikey]" if task == "multikey" else "[needle]")
    project.run()
    [found] = [entry for entry in project.report()["effective_context"] if entry["threshold"] == 0.7]
    assert found["chars"] == pytest.approx(reach, rel=0.03) and found["interval"][0] <= reach <= found["interval"][1]
    built = Run(load_study(str(project.study))).preview().design.languages["en"].series[task].task
    fits = [lambda n, item=item: count_tokens(built.text(item, n, item).message) <= window - 64 for item in range(5)]
    assert found["ceiling"] == pytest.approx(find_ceiling(fits, built.shortest, 1000), rel=0.05)
    assert project.plan()["models"]["hosted"]["window"] == window
    [cost], context = project.report()["token_costs"], built.context(0, 4000, 0).text
    assert cost["from_prompts"] and cost["chars_per_token"]["value"] == pytest.approx(
        4000 / count_tokens(context), rel=0.05
    )
    assert {row["tokens"] for row in project.rows()} <= {
        count_tokens(b["messages"][0]["content"]) for _, b, _ in chat.seen
    }


@pytest.mark.parametrize("refusal", ["The context length is 5,000, and you ask for {}.", "The prompt is too long."])
def test_a_window_is_found_from_refusals_on_little_text(refusal):
    paid = []

    def count(message):
        if (tokens := count_tokens(message)) + 16 > 5000:
            return Failure("HTTP 400", refusal.format(tokens + 16), too_long=True)
        return paid.append(tokens) or tokens

    assert 0.975 * 5000 <= WindowSearch(count).window() <= 5000
    assert sum(paid) < (3 if "5,000" in refusal else 6) * 5000
    with pytest.raises(Truncates):
        WindowSearch(lambda message: min(count_tokens(message), 4096)).window()
    with pytest.raises(NoWindowFound, match="HTTP 500"):
        WindowSearch(lambda message: Failure("HTTP 500") if len(message) > 999 else count_tokens(message)).window()


@pytest.mark.parametrize("kept", [3000, 1502])
@pytest.mark.parametrize("window", ["", "window = 8000"])
def test_a_server_that_truncates_silently_fails_a_gate_until_it_is_mended(project, chat, kept, window):
    set_for_model(project, window)
    chat.truncates_to = kept
    project.gates().stdout.fnmatch_lines(["*_ test_no_truncation* _*", "Seen: *silently dropped*"])
    assert project.grid().ret and not project.rows()
    chat.window, chat.truncates_to = 8000, None
    project.run()
    assert max(row["tokens"] for row in project.rows()) > 6500


def test_a_server_that_starts_to_truncate_after_the_gates_gives_no_such_row(project, chat):
    set_for_model(project, "window = 3000")
    assert project.gates().ret == 0
    chat.window, chat.truncates_to = 1000, 502
    assert "silently dropped" in printed(project.grid())
    assert 502 not in {row["tokens"] for row in project.rows()} and not project.report()["effective_context"]


def test_a_refusal_is_an_overflow_near_the_ceiling_and_a_fault_far_below_it(project, chat):
    set_for_model(project, "window = 3000")
    assert project.gates().ret == 0
    chat.window = 1000
    assert "maximum context length is 1000" in printed(project.grid()) and not project.report()["complete"]
    chat.window = 2600
    assert project.grid().ret == 0
    [counts] = [entry for entry in project.report()["outcomes"] if entry["task"] == "needle"]
    assert counts["overflow"] and counts["correct"] and not counts["wrong"] + counts["missing"]


def test_gates_that_cannot_apply_are_never_shown_as_passed(project, chat):
    assert "Not applicable to what runs the model" in project.run()
    report = project.report()
    passed, others = ({gate["gate"].partition("[")[0] for gate in report[key]} for key in ("gates", "not_applicable"))
    assert others == {"batch_parity", "bos_parity", "cache_parity", "determinism", "token_counts"}
    assert passed == {"golden_grading", "no_context", "no_truncation", "repeatability", "tiny_context"}
    assert re.search(r"bos_parity.* \| not applicable \| .*take token ids", (project.run_dir / "report.md").read_text())


def test_how_often_a_server_differs_is_reported_and_one_that_guesses_fails(project, chat):
    chat.opening = lambda: chat.random.choice(["It is", "That is"])
    project.run()
    [notice] = project.report()["gate_notices"]
    assert re.search(r"hosted is not deterministic: asked twice, [1-7] of 8 prompts .* 0 another grade", notice)
    chat.message = lambda answer: {"content": answer if chat.random.random() < 0.5 else "No."}
    project.gates().stdout.fnmatch_lines(["FAILED *test_repeatability*"])


@pytest.mark.parametrize(
    "message",
    [
        lambda answer: {"content": answer, "reasoning_content": "Maybe 999999?"},
        lambda answer: {"content": answer, "reasoning": "Maybe 999999?"},
        lambda answer: {
            "content": [{"type": "thinking", "thinking": "Maybe 999999?"}, {"type": "text", "text": answer}]
        },
    ],
)
def test_reasoning_is_kept_apart_from_the_answer_and_out_of_an_export(project, chat, message):
    chat.message = message
    project.run()
    samples = load_run(project.run_dir).samples.query("length > 0")
    assert samples["correct"].all() and set(samples["reasoning"]) == {"Maybe 999999?"}
    export_run(project.run_dir, project.path / "out")
    assert "Maybe" not in (project.path / "out" / "rows" / "hosted.jsonl").read_text()


def test_an_api_that_refuses_the_usual_fields(project, chat):
    def strict(body, text):
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}
        if extra := body.keys() - {"model", "messages", "max_completion_tokens", "reasoning_effort"}:
            return 400, {"error": {"message": f"Unsupported: {extra}"}}

    chat.intercept, chat.cards = strict, []
    set_for_model(project, 'request_options = { reasoning_effort = "low" }\nsystem = "Be brief."')
    project.run()
    assert "refuses a temperature" in project.plan()["fingerprint"]["sampling of hosted"]
    assert chat.seen[-1][1]["reasoning_effort"] == "low" and chat.seen[-1][1]["messages"][0]["role"] == "system"


def test_plan_sends_no_prompt_and_a_finished_run_only_a_greeting(project, chat):
    assert "Set models.hosted.window" in project.command("plan", project.study)[1]
    set_for_model(project, "window = 3000")
    before = project.read_plan_json()["servers"]["models"]["hosted"]
    assert before["tokens_assumed"] and not chat.seen
    project.run()
    after = project.read_plan_json()["servers"]["models"]["hosted"]
    assert not after["tokens_assumed"] and after["grid"]["requests"] == len(project.rows())
    assert after["sent"] == {"requests": len(chat.seen), "characters": sent_characters(chat)}
    assert "The run sends at most 50,000,000 characters" in project.command("plan", project.study)[1]
    chat.seen.clear()
    assert project.command("run", project.study)[0] == 0 and sent_characters(chat) == 2


@pytest.mark.parametrize(("unit", "most"), [("requests", 30), ("requests", 115), ("characters", 250_000)])
def test_a_run_stays_under_its_cap_over_several_commands_and_goes_on_when_it_is_raised(project, chat, unit, most):
    set_for_model(project, "window = 3000")
    project.add(f"max_{unit} = {most}")
    for _ in range(2):
        output = printed(project.gates()) + printed(project.grid())
        assert f"raise server.max_{unit}" in output
    sent = {"requests": sum(body["messages"][0]["content"] != "Hi" for _, body, _ in chat.seen)}
    assert 0 < (sent | {"characters": sent_characters(chat)})[unit] <= most
    project.edit(f"max_{unit} = {most}", "")
    project.run()


def test_restricted_text_goes_only_to_this_machine_and_to_those_named(project, chat):
    project.edit('"text.jsonl"', '{ path = "text.jsonl", restricted = true }')
    assert project.gates().ret == 0
    project.edit(chat.url, "https://api.example.invalid/v1")
    with pytest.raises(CtxgateError, match="restricted text, and hosted is on another machine"):
        Run(load_study(str(project.study))).plan()
    named = {"allow_restricted": ["https://API.example.invalid:8443/v1"]}
    assert Server(url="https://api.example.invalid/v1", **named).may_get_restricted_text()
    for url in ("https://api.example.invalid.evil.invalid", "http://localhost.invalid", "http://10.0.0.7:8000"):
        assert not Server(url=url, **named).may_get_restricted_text()


def test_a_proxy_gets_nothing_that_is_meant_for_this_machine(project, chat, monkeypatch):
    with mock_chat.serving() as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        assert project.gates().ret == 0 and not proxy.seen


def test_a_name_that_stands_for_another_model_now_does_not_resume(project, chat):
    project.run()
    chat.says_it_is = "secret-2026-11-01"
    assert "secret-2026-05-01 -> secret-2026-11-01" in project.command("run", project.study)[1]


def test_a_local_model_beside_a_hosted_one_with_a_key_of_its_own(project, chat, monkeypatch):
    monkeypatch.setenv("HOSTED_KEY", "another-key")
    chat.window = 600
    set_for_model(project, 'key_variable = "HOSTED_KEY"')
    project.edit("max_new_tokens = 40", "max_new_tokens = 20\nanswer_prefix = true")
    project.add('[models.wide]\npath = "wide"\nbackend = "torch"\nwindow = 400')
    project.add('[[hypotheses]]\nlanguage = "en"\nratio = ["hosted", "wide"]\nadjudicate = true')
    output = project.run()
    ceilings, verdict = project.report()["ceilings"], project.report()["verdict"]
    assert verdict["ratio"] == ceilings["hosted"]["en"] / ceilings["wide"]["en"] and verdict["interval"][0] > 1
    assert {header for _, _, header in chat.seen} == {
        "Bearer another-key"
    } and "without that: “hosted”" in output.replace("\n", " ")


def test_a_server_that_continues_answers_gets_the_prefix(project, chat):
    project.edit("max_new_tokens = 40", "answer_prefix = true")
    set_for_model(project, "continues_answers = true")
    project.run()
    last = chat.seen[-1][1]
    assert last["messages"][-1]["role"] == "assistant" and last["continue_final_message"]
    assert not project.plan()["models"]["hosted"]["without_prefix"]


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("http://localhost:11434", "http://localhost:11434/v1"),
        ("https://host.invalid/api/v1/chat/completions", "https://host.invalid/api/v1"),
        ("https://host.invalid/v1beta/openai/", "https://host.invalid/v1beta/openai"),
    ],
)
def test_a_url_as_people_paste_it(given, url):
    assert Server(url=given).url == url


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('api = "chat"', "", "path is missing"),
        ('api = "chat"', 'api = "chat"\nmax_merges = 5', "max_merges has no effect"),
        ('api = "chat"', 'api = "chat"\nbackend = "mlx"', "api needs a server"),
        ('api = "chat"', 'api = "chat"\nrequest_options = { stream = true }', "'stream' is set by ctxgate"),
        ('served_name = "secret"', "", "serves secret, other. Set models.hosted.served_name"),
    ],
)
def test_bad_settings(project, chat, old, new, message):
    project.edit(old, new)
    with pytest.raises(CtxgateError, match=message):
        Run(load_study(str(project.study))).plan()
