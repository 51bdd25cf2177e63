"""The grid: one test for each model and group of prompts that share prefixes.

A test passes when all its rows are stored. Whether the answers are right is the report's business.
"""

import pytest

pytestmark = pytest.mark.full


def test_group(generation, model, group):
    generation.complete(model, group)
