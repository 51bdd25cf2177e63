"""No command overwrites a user's file, sends a key to another server, exceeds a cap or passes on private text."""

import json
import shutil
import time

import mock_chat
import pytest
from test_chat import sent_characters, set_for_model

from conftest import KEY, printed
from ctxgate import fixtures
from ctxgate.analysis.export import export_run
from ctxgate.analysis.report.write import write_report
from ctxgate.harness.command.show import show
from ctxgate.harness.command.tokens import compare_tokenizers
from ctxgate.harness.run.run import Run
from ctxgate.harness.run.spending import Spending
from ctxgate.harness.runners.contract import Sent
from ctxgate.harness.study.load import load_study, read_restricted_languages
from ctxgate.harness.study.models import RunnerSettings
from ctxgate.records.errors import CtxgateError

FIRST_URL, SECOND_URL = "http://localhost:8001", "http://localhost:8002"
DEFAULT = "CTXGATE_API_KEY"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("server_url", "models", "expected"),
    [
        (FIRST_URL, [{}, {"url": SECOND_URL}], [DEFAULT, ""]),
        (FIRST_URL, [{"url": f"{FIRST_URL}/other/v1"}, {"url": SECOND_URL, "key_variable": "OWN"}], [DEFAULT, "OWN"]),
        (FIRST_URL, [{"url": "https://localhost:8001"}], [""]),
        (None, [{"url": FIRST_URL}, {"url": FIRST_URL}], [DEFAULT, DEFAULT]),
        (None, [{"url": FIRST_URL}, {"url": SECOND_URL}], ["", ""]),
        (None, [{"url": FIRST_URL}, {"url": SECOND_URL, "key_variable": "OWN"}], [DEFAULT, "OWN"]),
        (None, [{"url": FIRST_URL}, {"url": SECOND_URL, "key_variable": DEFAULT}], ["", DEFAULT]),
    ],
)
def test_the_shared_key_has_one_origin(server_url, models, expected):
    tables = {f"m{index}": {"api": "chat", **model} for index, model in enumerate(models)}
    settings = RunnerSettings.model_validate({"server": {"url": server_url}, "models": tables})
    assert [settings.server_of(name).key_variable for name in tables] == expected


@pytest.mark.parametrize(("first_keys", "expected"), [("", ["", ""]), ('key_variable = "PAID"', ["PAID", ""])])
def test_leaving_a_model_out_does_not_redirect_the_key(project, first_keys, expected):
    tables = [f'[models.{name}]\napi = "chat"\nurl = "{url}"' for name, url in (("b", SECOND_URL), ("a", FIRST_URL))]
    project.add("\n".join(['[server]\nkey_variable = "PAID"', *tables, first_keys]))
    assert [load_study(str(project.study), [name]).settings.server_of(name).key_variable for name in "ab"] == expected


def test_a_missing_default_key_is_named(project, chat, monkeypatch):
    monkeypatch.delenv(DEFAULT)
    chat.intercept = lambda body, text: (401, {})
    with pytest.raises(CtxgateError, match=DEFAULT):
        Run(load_study(str(project.study))).plan()


def test_a_second_server_gets_no_key(project, chat):
    with mock_chat.serving() as other:
        project.add(f'[models.second]\napi = "chat"\nserved_name = "other"\nurl = "{other.url}"')
        assert project.gates().ret == 0
    assert {header for _, _, header in chat.seen} == {f"Bearer {KEY}"}
    assert {header for _, _, header in other.seen} == {None}


@pytest.mark.parametrize("name", ["methods.tex", "plan.json", "tables/results.csv", "rows/data.jsonl", "figures/a.svg"])
def test_a_directory_with_a_users_file_is_refused(project, name):
    path = project.path / "paper" / name
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": 1}\n')
    assert project.gates("--run-dir=paper").ret and project.grid("--run-dir=paper").ret
    assert read_files(project.path / "paper") == {path: b'{"mine": 1}\n'}


def test_a_directory_with_unrelated_files_is_accepted(project):
    project.run_dir.mkdir(parents=True)
    (project.run_dir / "notes.txt").write_text("mine")
    project.run()
    assert (project.run_dir / "notes.txt").read_text() == "mine"


def test_tokens_replaces_only_its_own_output(project):
    def compare(directory):
        compare_tokenizers(["wide"], ["en=sample:science-en.jsonl"], directory, parallel=False, characters=5000)

    for _ in range(2):
        compare(project.path / "out")
    (project.path / "out" / "tokens.json").write_text('{"mine": 1}')
    before = read_files(project.path / "out")
    with pytest.raises(CtxgateError):
        compare(project.path / "out")
    assert read_files(project.path / "out") == before


@pytest.mark.parametrize(("first", "second"), [(".", "elsewhere"), ("elsewhere", ".")])
def test_a_study_resumes_from_another_working_directory(project, monkeypatch, first, second):
    (project.path / "elsewhere").mkdir()
    monkeypatch.chdir(project.path / first)
    project.run()
    monkeypatch.chdir(project.path / second)
    assert Run(load_study(str(project.study))).folder.path == project.path / first / "runs" / "mine"
    copy = shutil.copy(project.study, project.path / "wide")
    assert not Run(load_study(copy)).folder.path.exists()


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_retries_stop_at_the_cap(project, chat, monkeypatch, workers):
    set_for_model(project, "window = 3000")
    assert project.gates().ret == 0
    cap = len(chat.seen) + 60
    project.edit("retries = 1\nbackoff = 0.01", f"retries = 20\nbackoff = 0\nmax_requests = {cap}")
    chat.intercept = lambda body, text: (504, {}) if text != "Hi" else None
    result = project.pytester.runpytest_subprocess(*project.arguments("evals", *workers, copycat=False))
    assert result.ret and "max_requests" in printed(result)
    assert len(chat.seen) >= cap >= sum(body["messages"][0]["content"] != "Hi" for _, body, _ in chat.seen)


def test_requests_are_counted_before_their_replies_and_with_the_system_prompt(project, chat):
    def compare_counts(body, text):
        time.sleep(0.01)
        received = Sent(len(chat.seen), sent_characters(chat))
        counted = Spending(None, project.run_dir / "sent.log").sent["hosted"]
        shortfalls.append(max(received.requests - counted.requests, received.characters - counted.characters))

    set_for_model(project, 'window = 3000\nsystem = "Be brief."')
    shortfalls, chat.intercept = [], compare_counts
    assert project.gates().ret == 0 and max(shortfalls) == 0


def test_timing_probes_stop_at_the_cap(project, server):
    project.add("max_requests = 2")
    assert project.command("plan", project.study, "--time")[0] == 1 and len(server.seen) == 2


@pytest.mark.parametrize("subdirectory", [".", "earlier/1"])
def test_report_heeds_a_restriction_that_was_added_after_the_run(finished, subdirectory):
    finished.edit("chunk = 32", "chunk = 32\nseed = 1")
    finished.run()
    directory = finished.run_dir / subdirectory
    corpus = (fixtures.FOLDER / "samples" / "science-en.jsonl").read_text().splitlines()
    sentences = [sentence for line in corpus for sentence in json.loads(line)["text"].split(". ") if len(sentence) > 30]

    def is_quoted():
        return any(sentence in (directory / "report.md").read_text() for sentence in sentences)

    assert is_quoted()
    finished.edit('"sample:science-en.jsonl"', '{ path = "sample:science-en.jsonl", restricted = true }')
    finished.add('[own]\nuse = "missing.py:Task"')
    assert finished.command("report", directory)[0] == 0 and not is_quoted()


def test_a_restricted_benchmark_is_found_without_loading_the_study(project):
    project.as_pairs().add("restricted = true")
    assert read_restricted_languages(project.study) == ["en", "pl"]


def test_an_export_has_no_system_prompt(project):
    project.edit('path = "wide"', 'path = "wide"\nsystem = "Codename heliotrope."')
    project.run()
    export_run(project.run_dir, project.path / "out")
    assert write_report(project.path / "out").findings.complete
    assert not any(b"heliotrope" in content for content in read_files(project.path / "out").values())
    assert "prompt" not in json.loads((project.path / "out" / "plan.json").read_text())["models"]["wide"]["probes"]


def test_damaged_auxiliary_files_are_ignored_or_named(finished):
    damage = {"prompts/study.json": b"", "sent.log": b'\n{"requests": 1}', "server-counts.log": b"\n12"}
    for name, content in {**damage, "tables/.written": b"\xff"}.items():
        (finished.run_dir / name).write_bytes(content)
    with pytest.raises(CtxgateError):
        list(show(finished.run_dir, finished.rows()[0]["id"], None))
    run = Run(load_study(str(finished.study)))
    assert run.preview() and run.spending.sent == {} and write_report(finished.run_dir).findings.complete


def test_a_deeply_nested_study_is_an_error(project):
    project.study.write_text("x = " + "[" * 2000 + "]" * 2000)
    with pytest.raises(CtxgateError):
        load_study(str(project.study))
