"""Each container's command, as a process with the environment of its manifest, on the local stack."""

import json
import os
import secrets
import subprocess
import sys
import uuid
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from support import kube
from support.worlds import action, eventually
from unpoison.devstack.ports import HOST, free_port

pytestmark = pytest.mark.servers

SERVICES = ("journal", "snapshotter", "detector", "replayer")
TOKEN = secrets.token_hex(24)


class Pod:
    """Only the servers' addresses, the secrets, the swarm's name, mounted paths and the listen address differ."""

    def __init__(self, world, name, **replaced):
        documents = kube.render("trial")
        self.spec = kube.pods(documents)[f"unpoison-{name}"]["spec"]
        (self.container,) = self.spec["containers"]
        folder = world.folder / f"{name}-{uuid.uuid4().hex[:6]}"
        folder.mkdir()
        keys = {key: world.env[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        stored = {
            "unpoison-service": keys,
            "unpoison-operator": keys,
            "unpoison-console": {"token": TOKEN},
        }
        env = kube.environment(self.container, documents, stored)
        for key in ("UNPOISON_KAFKA", "UNPOISON_REDIS", "UNPOISON_S3", "UNPOISON_NAME", "AWS_ENDPOINT_URL"):
            assert key in env
            env[key] = replaced.get(key, world.env[key])
        # The probes use the declared port, so they miss a process that is told to listen on another.
        self.ports = {port["name"]: free_port() for port in self.container.get("ports", ())}
        local = {"0.0.0.0": HOST}
        for port in self.container.get("ports", ()):
            declared, taken = port["containerPort"], self.ports[port["name"]]
            local |= {f"{declared}": f"{taken}", f"0.0.0.0:{declared}": f"{HOST}:{taken}"}
        mounts = {mount["name"]: mount["mountPath"] for mount in self.container.get("volumeMounts", ())}
        for volume in self.spec.get("volumes", ()):
            if "configMap" in volume:
                for file, text in kube.of_kind(documents, "ConfigMap")[volume["configMap"]["name"]]["data"].items():
                    (folder / file).write_text(text)
                    local[f"{mounts[volume['name']]}/{file}"] = str(folder / file)
        command = [local.get(word, word) for word in self.container["command"]]
        env = {key: local.get(value, value) for key, value in env.items()}
        assert "0.0.0.0" not in f"{command}{env}"
        # What the image sets. Its home is empty, so the detector runs without its model.
        env |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "HF_HUB_OFFLINE": "1",
        }
        self.output, self.log = folder / "stdout", folder / "stderr"
        with self.output.open("wb") as output, self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=env, cwd=folder, stdout=output, stderr=log)
        world.callback(self.process.wait)
        world.callback(self.process.kill)

    def passes(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        request, seconds = self.container[probe]["httpGet"], self.container[probe]["timeoutSeconds"]
        with closing(HTTPConnection(HOST, self.ports[request["port"]], timeout=seconds)) as connection:
            try:
                # The kubelet names the pod by its address, which the process cannot know.
                connection.request("GET", request["path"], headers={"Host": f"192.0.2.7:{connection.port}"})
                return connection.getresponse().status == 200
            except OSError:
                return False

    def wait_for_probes(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            eventually(lambda probe=probe: self.passes(probe), 90, f"the {probe} of {self.container['command']}")

    def finish(self, seconds=120):
        assert self.process.wait(seconds) == 0, self.output.read_text() + self.log.read_text()

    def delete(self):
        self.process.terminate()
        self.finish(self.spec["terminationGracePeriodSeconds"])


@pytest.fixture
def world(make_world):
    return make_world("servers", services=(), shards=8)


def publish(world, batch):
    """One increment in each of 40 partitions, which between them lie on every shard."""
    names = [f"p{number}" for number in range(40)]
    assert {world.store.layout.shard_of(name) for name in names} == set(range(8))
    world.swarm.publish([action(f"{batch}-{name}", name, ("incr", "n", 1)) for name in names])


def test_every_pod_passes_its_probes_and_a_deleted_journal_hands_its_shards_over(world):
    pods = {name: Pod(world, name) for name in (*SERVICES, "console")}
    second = Pod(world, "journal")
    for pod in [*pods.values(), second]:
        pod.wait_for_probes()
    admin = AdminClient({"bootstrap.servers": world.env["UNPOISON_KAFKA"]})

    def shares():
        (group,) = admin.describe_consumer_groups([f"{world.name}.journal"]).values()
        return sorted(len(member.assignment.topic_partitions) for member in group.result().members)

    eventually(lambda: shares() == [4, 4], what="each journal to own half of the shards")
    publish(world, "before")
    second.delete()
    # Kafka would keep a member that had only died for the rest of its session.
    assert len(shares()) == 1
    publish(world, "after")
    assert shares() == [8]
    assert [world.swarm.state(f"p{number}") for number in range(40)] == [{"n": 2}] * 40
    assert "still busy" not in second.log.read_text()

    drill = Pod(world, "drill")
    drill.finish()
    assert json.loads(drill.output.read_text())["ok"]

    def committed(group):
        (found,) = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]).values()
        return any(
            each.topic == f"{world.name}.actions" and each.offset > 0 for each in found.result().topic_partitions
        )

    # KEDA sees lag only through committed offsets.
    for scaled in kube.of_kind(kube.render("production"), "ScaledObject").values():
        group = scaled["spec"]["triggers"][0]["metadata"]["consumerGroup"].replace("unpoison", world.name)
        eventually(lambda group=group: committed(group), what=f"offsets of {group}")
    for pod in pods.values():
        pod.process.terminate()
    for name, pod in pods.items():
        pod.finish(pod.spec["terminationGracePeriodSeconds"])
        assert TOKEN not in pod.output.read_text() + pod.log.read_text()
        if name in SERVICES:
            assert {json.loads(line)["service"] for line in pod.log.read_text().splitlines()} == {name}


def test_the_bucket_job_makes_the_bucket_and_can_run_again(world):
    import boto3

    for _ in range(2):
        Pod(world, "bucket", UNPOISON_S3=f"s3://{world.name}/trial").finish()
    with closing(boto3.client("s3")) as s3:
        assert world.name in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
