import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import psutil
import pytest
import redis
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from support.worlds import PATIENCE
from unpoison.core.errors import Corrupt, Unavailable, UnpoisonError
from unpoison.devstack import processes, programs
from unpoison.devstack.stack import LocalStack
from unpoison.devstack.state import State

SERVERS = ("kafka", "redis", "minio")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local stack, é")
    yield folder
    LocalStack(folder).down()


@pytest.fixture
def stack(folder):
    stack = LocalStack(folder)
    stack.start_servers()
    return stack


def s3_client(env):
    return boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name=env["AWS_DEFAULT_REGION"],
    )


def write_record(env, topic, value):
    config = {"bootstrap.servers": env["UNPOISON_KAFKA"]}
    admin = AdminClient(config)
    admin.create_topics([NewTopic(topic, 1)])[topic].result(PATIENCE)
    producer = Producer(config)
    producer.produce(topic, value)
    assert producer.flush(30) == 0


def first_record(env, topic):
    consumer = Consumer({"bootstrap.servers": env["UNPOISON_KAFKA"], "group.id": "test", "enable.auto.commit": False})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(30).value()
    finally:
        consumer.close()


@pytest.mark.servers
def test_servers_listen_on_loopback_only(stack):
    for name in SERVERS:
        sockets = psutil.Process(stack.pid(name)).net_connections("inet")
        listening = [each for each in sockets if each.status == psutil.CONN_LISTEN or each.type == socket.SOCK_DGRAM]
        assert {each.laddr.ip for each in listening} - {"::1"} == {"127.0.0.1"}, name


@pytest.mark.servers
def test_starting_again_restarts_only_what_is_dead(stack):
    env = stack.start_servers()
    before = {name: stack.pid(name) for name in SERVERS}
    stack.stop("redis", kill=True)
    assert stack.pid("redis") is None

    assert stack.start_servers() == env
    assert [name for name in SERVERS if stack.pid(name) != before[name]] == ["redis"]
    with redis.Redis.from_url(env["UNPOISON_REDIS"]) as client:
        assert client.ping()


@pytest.mark.servers
def test_down_leaves_no_process_and_data_survives_even_a_change_of_port(stack, folder):
    env = stack.start_servers()
    write_record(env, "kept", b"record")
    s3_client(env).put_object(Bucket="unpoison", Key="kept", Body=b"object")
    running = [psutil.Process(stack.pid(name)) for name in SERVERS]

    assert LocalStack(folder).down() == env
    assert [process for process in running if process.is_running()] == []
    assert stack.down() == {}

    host, port = env["UNPOISON_KAFKA"].split(":")
    with socket.create_server((host, int(port))):
        moved = stack.start_servers()
    assert [name for name in env if moved[name] != env[name]] == ["UNPOISON_KAFKA"]
    assert first_record(moved, "kept") == b"record"
    assert s3_client(moved).get_object(Bucket="unpoison", Key="kept")["Body"].read() == b"object"


@pytest.mark.servers
def test_a_failed_start_quotes_the_log_and_stops_only_what_it_started(stack, folder):
    kafka = stack.pid("kafka")
    stack.stop("redis")
    stack.stop("minio")

    with pytest.raises(Unavailable, match=r"(?s)redis exited.*no-such-setting"):
        LocalStack(folder, redis_config=["no-such-setting 1"]).start_servers()
    assert [stack.pid(name) for name in SERVERS] == [kafka, None, None]
    assert [child.name() for child in psutil.Process().children() if is_in(child, folder)] == ["java"]


def is_in(process, folder):
    try:
        return process.cwd().startswith(str(folder.resolve()))
    except psutil.Error:
        return False


def test_a_reused_pid_is_not_killed(tmp_path):
    sleep = processes.Launch([sys.executable, "-c", "import time; time.sleep(60)"], {})
    ours, stranger = (processes.spawn(sleep, tmp_path / "sleep.log") for _ in range(2))
    try:
        state = State.new(brokers=1)
        state.ports = dict.fromkeys(SERVERS, 0)
        state.processes = {"redis": ours, "kafka": processes.Process(stranger.pid, stranger.started - 1)}
        (tmp_path / "dev").mkdir()
        state.save(tmp_path / "dev" / "stack.json")

        LocalStack(tmp_path).down()
        assert (ours.alive(), stranger.alive()) == (False, True)
    finally:
        processes.end([ours, stranger], grace_seconds=0)


def test_a_process_that_ignores_sigterm_is_killed(tmp_path):
    process = processes.spawn(
        processes.Launch([sys.executable, "-c", "import time; time.sleep(60)"], {}), tmp_path / "l"
    )
    psutil.Process(process.pid).suspend()
    processes.end([process], grace_seconds=0.1)
    assert not psutil.pid_exists(process.pid)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [("{", Corrupt, "cannot be read"), (json.dumps({"version": 2}), UnpoisonError, "has version 2")],
)
def test_a_state_file_that_is_not_understood_is_left_alone(tmp_path, text, error, words):
    state_file = tmp_path / "dev" / "stack.json"
    state_file.parent.mkdir()
    state_file.write_text(text)
    with pytest.raises(error, match=words):
        LocalStack(tmp_path).start_servers()
    assert state_file.read_text() == text


def test_a_broken_download_is_redone_once_however_many_ask(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)

    def break_off(folder):
        (folder / "half").touch()
        raise Unavailable("the network went away")

    with pytest.raises(Unavailable):
        programs.cached("program", break_off)

    fills = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: programs.cached("program", fills.append), range(4)))
    assert fills == list(folders) == [tmp_path / "program"]
    assert not (tmp_path / "program" / "half").exists()


def test_a_missing_extra_is_named(tmp_path):
    script = (
        "import pathlib, sys; sys.modules['psutil'] = None;"
        "from unpoison.devstack.stack import LocalStack; LocalStack(pathlib.Path()).up()"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "not installed: psutil. Install `unpoison[all]`" in result.stderr
