"""Digests of values, and the seeded random streams that are named by them."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def digest(value: object) -> str:
    """The SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def short_digest(value: object) -> str:
    return digest(value)[:16]


def files_digest(paths: Iterable[Path]) -> str:
    """Of the files' contents. Git may give a checked-out file Windows line ends, so those do not count."""
    whole = hashlib.sha256()
    for path in paths:
        whole.update(hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
    return whole.hexdigest()


def stream(seed: int, *name: object) -> np.random.Generator:
    """A random stream of its own for one named purpose, so that adding a purpose never shifts another's draws."""
    return np.random.default_rng(int(digest([seed, *name]), 16))
