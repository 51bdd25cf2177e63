"""The report of a context study."""
