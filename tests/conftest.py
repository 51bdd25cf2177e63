import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import copycat
import hypothesis
import pytest
import tiny

REPOSITORY = Path(__file__).parent.parent
KEY = "sk-only/in+the-environment"
CONTEXT = """
window = 400
max_new_tokens = 20
answer_prefix = true
chunk = 32
backend = "torch"
[needle]
items = 2
depths = [0.1, 0.5, 0.9]
smaller = [0.5, 0.92]
[cloze]
items = 0
[models.wide]
path = "wide"
[models.narrow]
path = "narrow"
[languages.en]
corpora = ["sample:science-en.jsonl"]
[gates]
tiny_prompts = 4
"""
CHAT_STUDY = """
max_new_tokens = 40
[needle]
items = 5
every_depth = false
lengths = "auto"
[cloze]
items = 0
[gates]
tiny_prompts = 6
[analysis]
resamples = 300
[languages.en]
corpora = ["text.jsonl"]
[models.hosted]
api = "chat"
served_name = "secret"
"""
PAIRS = """
kind = "pairs"
dtype = "float32"
backend = "torch"
[models.wide]
path = "wide"
[benchmarks.science]
en = "sample:pairs-en.tsv"
pl = "sample:pairs-pl.tsv"
items = 8
"""

# As in the `ctxgate` command: the model libraries leave a million objects for every full collection to visit.
gc.set_threshold(100_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Threads that wait for a core that another worker has are slow. Workers must inherit this before any import."""
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")


def pytest_collection_modifyitems(config, items):
    if "real" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("real")]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CTXGATE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _figure_export(request, monkeypatch):
    if not request.node.get_closest_marker("figures"):
        copycat.skip_figure_export(monkeypatch)


def printed(result):
    return result.stdout.str() + result.stderr.str()


class Project:
    """A researcher's folder with a study and two tiny models, driven through real pytest and the real command."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.study, self.run_dir = self.path / "mine.toml", self.path / "runs" / "mine"
        tiny.model_folder(self.path / "wide", size=1500)
        tiny.model_folder(self.path / "narrow", size=500)
        self.study.write_text(CONTEXT)

    def as_pairs(self):
        self.study.write_text(PAIRS)
        return self

    def edit(self, old, new):
        text = self.study.read_text()
        assert old in text
        self.study.write_text(text.replace(old, new))

    def add(self, text):
        self.study.write_text(self.study.read_text() + text + "\n")

    def arguments(self, suite, *more, copycat=True):
        plugins = ["-pcopycat"] * copycat + ["-pno:cacheprovider", "-pno:hypothesispytest"]
        return [str(REPOSITORY / suite), *["-mfull"] * (suite == "evals"), f"--study={self.study}", *plugins, *more]

    def gates(self, *more, **options):
        return self.pytester.runpytest_inprocess(*self.arguments("gates", *more, **options))

    def grid(self, *more, **options):
        return self.pytester.runpytest_inprocess(*self.arguments("evals", *more, **options))

    def run(self, *more, **options):
        """Gates and grid, which must both succeed. Returns all that they printed."""
        results = [self.gates(*more, **options), self.grid(*more, **options)]
        output = "\n".join(map(printed, results))
        assert [result.ret for result in results] == [0, 0], output
        return output

    def start(self, *arguments, **environment):
        """The `ctxgate` command in a process of its own."""
        return subprocess.Popen(
            [sys.executable, str(REPOSITORY / "tests" / "copycat.py"), *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(REPOSITORY / "tests"), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A suite that was started as a background job would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def command(self, *arguments, **environment):
        with self.start(*arguments, **environment) as process:
            output = process.communicate(timeout=120)[0]
        return process.returncode, output

    def read_plan_json(self, *options):
        """The output of `ctxgate plan --json`, without the progress lines that precede it on a slow machine."""
        status, output = self.command("plan", self.study, "--json", *options)
        assert status == 0, output
        return json.loads(output[output.index("{") :])

    def rows(self):
        return [
            json.loads(line) for path in self.run_dir.glob("rows/*.jsonl") for line in path.read_text().splitlines()
        ]

    def report(self):
        return json.loads((self.run_dir / "report.json").read_text())

    def plan(self):
        return json.loads((self.run_dir / "plan.json").read_text())

    def results(self, folder=None):
        folder = folder or self.run_dir
        paths = [*folder.glob("rows/*.jsonl"), *folder.glob("report.*"), *folder.glob("figures/*")]
        return {path.name: path.read_bytes() for path in paths}


@pytest.fixture(autouse=True, scope="session")
def _keep_modules():
    """pytester unloads whatever a run imports, and extension modules cannot be imported twice."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda _: None)
        yield


@pytest.fixture
def project(pytester):
    return Project(pytester)


@pytest.fixture
def server(project, monkeypatch):
    """A mock server for the project's models. The study's last table is then [server]."""
    from mock_server import serving

    monkeypatch.setenv("CTXGATE_API_KEY", KEY)
    with serving({name: project.path / name for name in ("wide", "narrow")}) as mock:
        project.edit('backend = "torch"', 'backend = "server"')
        project.add(f'[server]\nurl = "{mock.url}"\nretries = 1\nbackoff = 0.01')
        yield mock


@pytest.fixture
def chat(project, monkeypatch):
    """A mock chat API for a study of one hosted model. The study's last table is then [server]."""
    import mock_chat
    from test_context_plan import synthetic_corpus

    monkeypatch.setenv("CTXGATE_API_KEY", KEY)
    synthetic_corpus(project.path / "text.jsonl", "Alpha")
    with mock_chat.serving() as mock:
        project.study.write_text(f'{CHAT_STUDY}[server]\nurl = "{mock.url}"\nretries = 1\nbackoff = 0.01\n')
        yield mock


@pytest.fixture
def finished(project):
    project.run()
    return project


@pytest.fixture
def preview(project):
    """Plans the project's study from its tokenizers."""
    from ctxgate.harness.run.run import Run
    from ctxgate.harness.study.load import load_study

    return lambda: Run(load_study(str(project.study))).preview()
