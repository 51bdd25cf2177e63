"""Each reply of a server has one kind, and only answers are graded."""

import httpx
import pytest
from mock_chat import count_tokens
from test_chat import set_for_model

from ctxgate.analysis import load_run
from ctxgate.harness.runners.served.replies import ReplyKind, classify_choice, classify_error

BUDGET = 40  # of the chat fixture's study
LONG_CHARS = 3000


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (429, {"message": "Slow down."}, ReplyKind.RETRY),
        (429, {"message": "Check your plan.", "code": "insufficient_quota"}, ReplyKind.NO_CREDIT),
        (400, {"message": "Your credit balance is too low."}, ReplyKind.NO_CREDIT),
        (413, {"message": "Request too large", "code": "rate_limit_exceeded"}, ReplyKind.RETRY),
        (400, {"message": "This exceeds the limit of tokens per minute."}, ReplyKind.RETRY),
        (413, {"message": "Payload too large"}, ReplyKind.OVERFLOW),
        (400, {"message": "The maximum context length is 4096 tokens."}, ReplyKind.OVERFLOW),
        (400, {"message": "The prompt is too long: insufficient funds were flagged..."}, ReplyKind.OVERFLOW),
        (422, "`inputs` must have less than 1024 tokens", ReplyKind.OVERFLOW),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", ReplyKind.OVERFLOW),
        (400, {"message": "max_tokens must be <= 4096"}, ReplyKind.REJECTED),
        (403, {"message": "Your input was flagged."}, ReplyKind.REFUSED),
        (400, {"code": "content_filter"}, ReplyKind.REFUSED),
        (403, {"message": "Forbidden"}, ReplyKind.UNAUTHORIZED),
        (404, {}, ReplyKind.NOT_FOUND),
        (503, {"message": "The moderation service is down."}, ReplyKind.RETRY),
    ],
)
def test_error_kinds(status, error, expected):
    assert classify_error(httpx.Response(status, json={"error": error})) is expected


@pytest.mark.parametrize(
    ("finish_reason", "token_count", "expected"),
    [
        ("stop", 99, ReplyKind.ANSWER),
        ("eos_token", None, ReplyKind.ANSWER),
        (None, 3, ReplyKind.ANSWER),
        ("stop", 100, ReplyKind.CUT_OFF),
        ("length", 96, ReplyKind.CUT_OFF),
        ("MAX_TOKENS", None, ReplyKind.CUT_OFF),
        ("length", 60, ReplyKind.REJECTED),
        ("content_filter", 3, ReplyKind.REFUSED),
        ("something new", 3, ReplyKind.REFUSED),
        ("error", 0, ReplyKind.RETRY),
    ],
)
def test_choice_kinds(finish_reason, token_count, expected):
    assert classify_choice(finish_reason, 100, token_count, token_count) is expected


@pytest.mark.parametrize(("finish_reason", "expected"), [("stop", ReplyKind.ANSWER), ("length", ReplyKind.CUT_OFF)])
def test_reasoning_that_is_counted_only_in_the_total(finish_reason, expected):
    assert classify_choice(finish_reason, 100, 5, 400) is expected


def build_reply(chat, text, finish_reason, **message):
    choice = {"message": {"content": None, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": count_tokens(text), "completion_tokens": 1}
    return 200, {"model": chat.says_it_is, "choices": [choice], "usage": usage}


@pytest.mark.parametrize("fault", ["refusal", "moderation", "rate limit"])
def test_a_reply_that_is_no_answer_stores_no_row(project, chat, fault):
    def intercept(body, text):
        replies = {
            "refusal": build_reply(chat, text, "stop", refusal="I cannot help."),
            "moderation": (403, {"error": {"message": "Flagged by moderation."}}),
            "rate limit": (413, {"error": {"message": "Too large", "code": "rate_limit_exceeded"}}),
        }
        return replies[fault] if body["max_tokens"] == BUDGET and len(text) > LONG_CHARS else None

    set_for_model(project, "window = 3000")
    assert project.gates().ret == 0
    chat.intercept = intercept
    assert project.grid().ret and not project.report()["complete"]
    assert {row["outcome"] for row in project.rows() if "control" not in row["id"]} == {"correct"}
    chat.intercept = lambda body, text: None
    assert project.grid().ret == 0 and load_run(project.run_dir).samples.query("length > 0").correct.all()


def test_an_error_inside_a_200_is_retried(project, chat):
    def fail_once(body, text):
        if body["max_tokens"] == BUDGET and len(text) > LONG_CHARS and text not in failed:
            failed.add(text)
            return build_reply(chat, text, "error")

    set_for_model(project, "window = 3000")
    failed, chat.intercept = set(), fail_once
    project.run()
    assert failed and load_run(project.run_dir).samples.query("length > 0").correct.all()


def test_an_exhausted_quota_ends_the_run_without_retries(project, chat):
    set_for_model(project, "window = 3000")
    project.add("concurrency = 2")
    assert project.gates().ret == 0
    chat.seen.clear()
    chat.intercept = lambda body, text: text != "Hi" and (429, {"error": {"code": "insufficient_quota"}})
    assert project.grid().ret and len(chat.seen) <= 3


def test_an_api_that_needs_a_larger_budget_and_hides_its_list(project, chat, monkeypatch):
    error = {"error": {"message": "max_tokens or model output limit was reached."}}
    chat.intercept = lambda body, text: body["max_tokens"] < BUDGET and (400, error)
    monkeypatch.setattr(chat.RequestHandlerClass, "do_GET", lambda handler: handler.send(401, {}))
    set_for_model(project, "window = 3000")
    project.run()
    assert project.report()["complete"]


@pytest.mark.parametrize(("options", "temperature"), [("", 0), ("request_options = { temperature = 1.5 }", 1.5)])
def test_the_methods_state_the_decoding_that_was_sent(project, chat, options, temperature):
    set_for_model(project, f"window = 3000\n{options}")
    project.run()
    sent = {key: chat.seen[-1][1][key] for key in ("temperature", "frequency_penalty", "presence_penalty")}
    assert list(sent.values()) == [temperature, 0, 0]
    methods = (project.run_dir / "methods.tex").read_text().replace("\\_", "_")
    assert all(f"{key} = {value}" in " ".join(methods.split()) for key, value in sent.items())
    assert ("greedy" in methods) == (temperature == 0)
