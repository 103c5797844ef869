"""Three brokers, of which the leader dies. Only `make chaos` runs this."""

import pytest

from chaos.faults import lose_leader
from chaos.incidents import strike
from chaos.rig import running_rig

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running_rig(tmp_path_factory.mktemp("cluster"), brokers=3) as running:
        yield running


@pytest.mark.parametrize("moment", ["before", "open", "after"])
def test_losing_the_leader_loses_nothing(rig, moment):
    strike(rig, lose_leader, moment)
