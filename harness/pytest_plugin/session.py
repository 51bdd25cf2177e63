"""The run that a pytest session works on."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import pytest

from ctxgate.records.activity import Display
from ctxgate.records.errors import CtxgateError, printable

if TYPE_CHECKING:
    from ctxgate.harness.run.run import Run

RUN: pytest.StashKey["Run"] = pytest.StashKey()
DISPLAY = pytest.StashKey[Display]()
# Set on each gate and on each test of the grid.
IS_CTXGATE_TEST = pytest.StashKey[bool]()
# Set where the gates that have a current receipt are never to be repeated.
ONLY_MISSING_GATES = pytest.StashKey[bool]()
# Set on a worker, which has no study to tell it.
RESTRICTED = pytest.StashKey[bool]()


def current_run(config: pytest.Config) -> "Run":
    """Built from the options when first needed, so that a session without gates or grid never reads a study."""
    if RUN not in config.stash:
        if DISPLAY in config.stash:
            config.stash[DISPLAY].start()
        from ctxgate.harness.run.run import Run
        from ctxgate.harness.study.load import load_study

        options = config.option
        try:
            file = load_study(options.study, options.model, options.backend)
        except CtxgateError as error:
            stop(error)
        run = config.stash[RUN] = Run(file, Path(options.run_dir) if options.run_dir else None)
        config.add_cleanup(run.close)
    return config.stash[RUN]


def is_restricted(config: pytest.Config) -> bool:
    run = config.stash.get(RUN, None)
    return config.stash.get(RESTRICTED, False) or bool(run and run.study.restricted_languages)


def stop(error: CtxgateError) -> NoReturn:
    pytest.exit(printable(str(error)), returncode=pytest.ExitCode.USAGE_ERROR)


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def wants_grid(config: pytest.Config) -> bool:
    words = config.option.markexpr.replace("(", " ").replace(")", " ").split()
    return "full" in words and "not full" not in " ".join(words)
