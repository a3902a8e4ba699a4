import functools

import pytest
from libero_support import SEEDS, make


@pytest.fixture(scope="session")
def shared():
    """Envs by their arguments, built once. A test resets the one it takes, and leaves it open."""
    return functools.cache(make)


@pytest.fixture(params=list(SEEDS))
def task(request):
    return request.param
