"""Runners: what answers a request, whether a model on this machine or a server."""
