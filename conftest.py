def pytest_addoption(pluginmanager):
    """Not `pytest_plugins`, which pytest refuses here when it reaches a clone's gates from a user's own folder."""
    for name in ("ctxgate.analysis.plugin", "ctxgate.harness.pytest_plugin"):
        pluginmanager.import_plugin(name)
