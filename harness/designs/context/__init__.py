"""The context design: accuracy against characters of context."""
