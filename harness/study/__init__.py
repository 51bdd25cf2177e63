"""The study file: its schema, its tasks' tables, the built-in wording and the loader."""
