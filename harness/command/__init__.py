"""The parts of the `ctxgate` command."""
