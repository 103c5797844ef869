import pytest

from support.shop import Shop


@pytest.fixture
def shop(embedded):
    return Shop(embedded.swarm)
