from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def fixtures():
    """Small checkpoints, each with the weights that its own writer reads from it."""
    return Path(__file__).parents[3] / "tests" / "fixtures" / "woq"
