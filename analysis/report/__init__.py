"""Turns a run's summary into text, a page and figures."""
