"""Several workers give the bytes of one process, and generate nothing twice."""

import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import execnet.script.socketserver
import psutil
import pytest

from ctxgate.harness.pytest_plugin.workers import require_room
from ctxgate.harness.run.run import Run
from ctxgate.harness.runners.local.backends import Device
from ctxgate.harness.study.load import load_study
from ctxgate.records.errors import CtxgateError


@pytest.fixture
def alone(project, monkeypatch):
    """The results of one process. The project's own folder is gated, and logs what is generated from here on."""
    project.edit("items = 2", "items = 4")
    monkeypatch.setenv("COPYCAT_REACH", "280")  # so that there are further rounds to share out
    assert project.gates("--run-dir=alone").ret == project.grid("--run-dir=alone").ret == project.gates().ret == 0
    monkeypatch.setenv("COPYCAT_LOG", str(project.path / "log"))
    monkeypatch.setenv("COPYCAT_DELAY", "0.01")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    return project.results(project.path / "alone")


@pytest.fixture
def machines(project):
    """Starts execnet socket servers on loopback, each in a folder of its own."""
    with ExitStack() as stack:

        def start(name, **environment):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            (project.path / name).mkdir()
            command = [sys.executable, "-u", execnet.script.socketserver.__file__, address]
            environment = {**os.environ, "PYTEST_PLUGINS": "copycat", **environment}
            server = subprocess.Popen(command, cwd=project.path / name, env=environment, stdout=subprocess.PIPE)
            stack.enter_context(server)
            stack.callback(server.kill)
            server.stdout.readline()
            return f"--tx=socket={address}"

        yield start


def generated(project):
    lines = [line.split(" ", 1) for line in (project.path / "log").read_text().splitlines()]
    return {process for process, _ in lines}, Counter(prompt.rpartition(" ")[0] for _, prompt in lines)


def assert_once_each_by_two(project):
    processes, prompts = generated(project)
    assert len(processes) == 2 and set(prompts.values()) == {1}
    assert len(prompts) == len({(row["model"], row["request"]) for row in project.rows()})


def test_two_local_workers(project, alone):
    result = project.pytester.runpytest_subprocess(*project.arguments("evals", "-n2"))
    assert result.ret == 0 and result.stdout.str().count("Report: ") == 1
    assert project.results() == alone
    assert_once_each_by_two(project)


def test_two_socket_workers_in_separate_folders(project, alone, machines):
    status, output = project.command("run", project.study, machines("one"), machines("two"))
    assert status == 0, output
    assert project.results() == alone and not list(project.path.glob("one/**/*.jsonl"))
    assert_once_each_by_two(project)


def test_a_crashed_workers_share_is_run_again(project, alone):
    status, output = project.command("run", project.study, "-n2", COPYCAT_CRASH=str(project.path / "crashed"))
    assert status == 0 and "1 rerun" in output, output
    assert project.results() == alone and set(generated(project)[1].values()) == {1}


def test_a_lost_machines_share_goes_to_the_other(project, alone, machines):
    doomed = machines("one", COPYCAT_CRASH=str(project.path / "crashed"))
    status, output = project.command("run", project.study, doomed, machines("two"))
    assert status == 0 and "1 rerun" in output, output
    assert project.results() == alone


def test_a_worker_that_differs_from_the_gated_machine_is_refused(project, alone, machines):
    status, output = project.command("run", project.study, machines("one", COPYCAT_CHIP="other"))
    assert status and "device: cpu copycat -> cpu other" in output and not project.rows()


def test_workers_do_not_start_while_the_lock_is_shut(project):
    result = project.grid("-n2")
    assert result.ret and "The lock is shut" in result.stdout.str() + result.stderr.str()


def test_more_workers_than_memory_holds_are_refused(project, monkeypatch):
    assert project.gates().ret == 0
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3 * 2**30))
    result = project.grid("-n3")
    assert result.ret and "Use at most 2" in result.stdout.str() + result.stderr.str()


def test_more_workers_than_gpus_are_refused(project):
    roster = Run(load_study(str(project.study))).roster
    roster.runners["wide"].device = Device("cuda", "card", {}, count=2, cards=(0,))
    require_room(roster, {"wide": 400}, 2, 0)
    with pytest.raises(CtxgateError, match="3 workers need a GPU each"):
        require_room(roster, {"wide": 400}, 3, 0)
