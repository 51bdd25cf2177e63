"""Every use of pytest-xdist's inner parts, tested with 3.8 and 3.9. Workers on this machine need none of them."""

from typing import Any

import execnet
import pytest


def copy_no_files(config: pytest.Config) -> None:
    """xdist would copy the tests to other machines. Without this, that only takes longer."""
    manager: Any = getattr(config.pluginmanager.getplugin("dsession"), "nodemanager", None)
    if hasattr(manager, "roots"):
        manager.roots = []


def survive_lost_machines(config: pytest.Config) -> None:
    """xdist ends the session if a crashed worker cannot be replaced. Without this, the user runs the command again."""
    session: Any = config.pluginmanager.getplugin("dsession")
    reconnect = getattr(session, "_clone_node", None)
    if reconnect is None:
        return

    def reconnect_or_go_on(node: Any) -> None:
        try:
            reconnect(node)
        except (OSError, EOFError, execnet.HostNotFound):
            session.report_line(f"{node.gateway.spec} does not answer; the others take its share")

    session._clone_node = reconnect_or_go_on
