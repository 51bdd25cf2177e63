"""Runners whose model is behind an HTTP server."""
