"""The controller's side of a grid run under pytest-xdist. Loaded only when there are workers."""

import dataclasses
import os
from collections import Counter
from collections.abc import Generator
from typing import Any

import execnet
import psutil
import pytest

from ctxgate.harness.pytest_plugin import xdist_private
from ctxgate.harness.pytest_plugin.generating import open_ledger, planned_groups
from ctxgate.harness.pytest_plugin.session import current_run, is_worker, stop, wants_grid
from ctxgate.harness.pytest_plugin.workers import open_capacities, require_room, worker_input
from ctxgate.harness.run.ledger import CRASHES_PER_GROUP
from ctxgate.harness.runners.contract import WorkerSlot
from ctxgate.records.activity import make_way
from ctxgate.records.errors import CtxgateError

_FIND_PACKAGE = """
import os, ctxgate.evals
os.environ["CTXGATE_ROOT"] = os.path.dirname(os.path.dirname(ctxgate.evals.__file__))
"""


def pytest_configure(config: pytest.Config) -> None:
    if wants_grid(config) and not is_worker(config) and not config.option.collectonly:
        if config.option.dist == "no":
            raise pytest.UsageError("--tx needs -d, which hands the groups out to the workers.")
        if config.option.dist != "load":
            raise pytest.UsageError("The grid is distributed with --dist load: each group must run exactly once.")
        config.option.maxschedchunk = 1
        config.pluginmanager.register(Controller(config))


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._slots: dict[int, WorkerSlot] = {}
        self._groups: list[tuple[str, str]] = []
        self._crashes: Counter[str] = Counter()
        self._remote = False

    def pytest_xdist_setupnodes(self, specs: list[execnet.XSpec]) -> None:
        hosts = [_host(spec) for spec in specs]
        # A crashed worker's replacement is made from the same spec object, and so takes the same slot.
        for index, (spec, host) in enumerate(zip(specs, hosts, strict=True)):
            self._slots[id(spec)] = WorkerSlot(hosts[:index].count(host), hosts.count(host))
        try:
            run = current_run(self._config)
            open_ledger(self._config)
            run.roster.close()
            require_room(run.roster, open_capacities(run), hosts.count("localhost"), psutil.virtual_memory().available)
        except CtxgateError as error:
            stop(error)
        # Taken once: rounds change the plan, and a replacement must collect the same tests as the first workers.
        self._groups = planned_groups(self._config)
        self._remote = any(not spec.popen or spec.chdir for spec in specs)
        if self._remote:
            self._use_installed_suite()

    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        if self._remote:
            try:
                gateway.remote_exec(_FIND_PACKAGE).waitclose()
            except execnet.RemoteError:
                stop(CtxgateError(f"ctxgate is not installed in the Python of the worker {gateway.spec}."))

    def pytest_configure_node(self, node: Any) -> None:
        run, ledger = current_run(self._config), open_ledger(self._config)
        link = worker_input(run, ledger, node.gateway, self._slots[id(node.gateway.spec)])
        node.workerinput["ctxgate"] = {**link, "groups": self._groups}

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        make_way()

    def pytest_testnodedown(self, node: Any) -> None:
        open_ledger(self._config).release_crashed(node.gateway.id)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        """The rows that the worker had sent are stored, so only the rest of its group is run again."""
        self._crashes[crashitem] += 1
        if self._crashes[crashitem] <= CRASHES_PER_GROUP:
            sched.mark_test_pending(crashitem)
            report.outcome = "rerun"  # type: ignore[assignment]

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if str(report.outcome) == "rerun" else None

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except (OSError, EOFError, execnet.HostNotFound) as error:
            stop(CtxgateError(f"A worker cannot be reached: {error}."))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        except KeyboardInterrupt as error:
            # xdist ends a session that a worker stopped as if by Ctrl-C, which would leave it without a report.
            if type(error) is KeyboardInterrupt:
                raise
            raise session.Failed(str(error)) from None
        except RuntimeError as error:
            if "no active workers" not in str(error):
                raise
            raise session.Failed("no worker is left") from None

    def _use_installed_suite(self) -> None:
        """Other machines have the package installed, so they run its tests and need no copy of ours."""
        config = self._config
        plugins = dict.fromkeys(["ctxgate.analysis.plugin", "ctxgate.harness.pytest_plugin", *config.option.plugins])
        arguments = [
            *("--pyargs", "ctxgate.evals.test_grid", "--rootdir=$CTXGATE_ROOT", f"--config-file={os.devnull}"),
            *("--noconftest", "--import-mode=importlib", "-pno:cacheprovider"),
            *(f"-p{plugin}" for plugin in plugins if not plugin.startswith("xdist")),
            *("-mfull", *([f"-k={config.option.keyword}"] if config.option.keyword else [])),
        ]
        config.invocation_params = dataclasses.replace(config.invocation_params, args=tuple(arguments))
        xdist_private.copy_no_files(config)
        xdist_private.survive_lost_machines(config)


def _host(spec: execnet.XSpec) -> str:
    if spec.popen:
        return str(spec.via or "localhost")
    host = str(spec.socket).rpartition(":")[0] if spec.socket else str(spec.ssh or spec.vagrant_ssh).rpartition("@")[2]
    return "localhost" if host in ("127.0.0.1", "[::1]") else host
