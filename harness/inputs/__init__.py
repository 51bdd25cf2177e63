"""Reads corpora and question pairs from files and from the hub."""
