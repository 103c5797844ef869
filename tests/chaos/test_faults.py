"""Faults on real servers, under load. `make chaos` runs them all, and `make test` a few."""

import signal
import subprocess
import sys

import pytest

from chaos.faults import FAULTS, away, flush_redis, frozen
from chaos.incidents import MOMENTS, strike
from chaos.rig import LONG, PROCESSES, running_rig
from support.worlds import eventually
from unpoison import Unavailable

pytestmark = pytest.mark.servers

# Within a round, a pause can catch a journal in a request that keeps the outcome locked in MinIO, and stalls the other.
SHORT = [("kill_replayer", "open"), ("pause_journal", "before"), ("flush_redis", "open"), ("restart_minio", "open")]
# The snapshotter and the detector take no part in a round, so one moment within it is enough for them.
ALL = [
    (fault, moment)
    for moment in MOMENTS
    for fault in FAULTS
    if moment != "committed" or not fault.endswith(("snapshotter", "detector"))
]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running_rig(tmp_path_factory.mktemp("chaos")) as running:
        yield running


@pytest.mark.parametrize(("fault", "moment"), ALL if LONG else SHORT)
def test_a_fault_loses_nothing_and_leaves_no_recovery_half_done(rig, fault, moment):
    strike(rig, FAULTS[fault], moment, fault)


def test_an_empty_view_is_not_taken_for_the_truth(rig, monkeypatch):
    rig.prepare()
    rig.load.wait_for_progress()
    swarm, partition = rig.world.swarm, rig.load.partitions[0]
    with frozen(rig.processes["journal"].pid), frozen(rig.processes["journal-2"].pid), flush_redis(rig):
        monkeypatch.setattr(rig.store, "timeout_seconds", 0.1)
        for read in (swarm.state, lambda: swarm.state(partition), lambda: swarm.peek("count", partition=partition)):
            with pytest.raises(Unavailable, match="being rebuilt"):
                read()
        monkeypatch.undo()
    rig.check_working()


_AGENT = """
import unpoison
with unpoison.connect() as swarm:
    thread = swarm.thread("leaver")
    with thread.step() as step:
        step.incr("steps")
    print("connected", flush=True)
    input()
    try:
        with thread.step() as step:
            step.incr("steps")
    except unpoison.Unavailable:
        print("unavailable")
"""

if LONG:

    def test_an_agent_is_told_and_can_exit_while_kafka_is_down(rig):
        rig.prepare()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", _AGENT], env=rig.world.environ(), **pipes) as agent:
            try:
                assert agent.stdout.readline() == "connected\n"
                with away("kafka", rig):
                    assert agent.communicate("\n", timeout=60)[0] == "unavailable\n"
                assert agent.returncode == 0
            finally:
                agent.kill()
        rig.check_working()

    @pytest.mark.parametrize("server", ["redis", "minio", "kafka"])
    def test_services_stop_and_start_during_an_outage(rig, server):
        rig.prepare()
        rig.load.wait_for_progress()
        # The second journal runs on, through an outage that is longer than the others.
        names = [name for name in PROCESSES if name != "journal-2"]
        with away(server, rig) as felt:
            felt()
            for name in names:
                rig.processes[name].send_signal(signal.SIGTERM)
            # Kubernetes kills after 30 s.
            eventually(
                lambda: all(rig.processes[name].poll() is not None for name in names), 30, "the services to exit"
            )
            for name in names:
                assert rig.processes[name].returncode == 0, rig.processes[name].log.read_text()
                rig.start(name)
            eventually(
                lambda: (
                    rig.check_alive() or all("Trying again" in rig.processes[name].log.read_text() for name in names)
                ),
                60,
                "each new service to meet the outage",
            )
        rig.check_working()
