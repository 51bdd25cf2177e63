"""The report of a pairs study."""
