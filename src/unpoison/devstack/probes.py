"""Whether a server really answers a client. An open port does not show that."""

import logging
from contextlib import closing, suppress

from unpoison.devstack.ports import HOST
from unpoison.devstack.state import BUCKET, State

_ANSWER_SECONDS = 2


def answers(server: str, state: State) -> bool:
    """Asks once. MinIO is asked to create the bucket, so it has one by the time this is true."""
    if server == "redis":
        return _redis_answers(state)
    if server == "minio":
        return _bucket_exists(state)
    return _broker_answers(server, state)


def _broker_answers(name: str, state: State) -> bool:
    from confluent_kafka import KafkaException
    from confluent_kafka.admin import AdminClient

    # Failed connections are expected here; a logger keeps librdkafka from printing them.
    client = AdminClient({"bootstrap.servers": state.address(name)}, logger=logging.Logger("probe", logging.CRITICAL))
    try:
        cluster = client.list_topics(timeout=_ANSWER_SECONDS)
    except KafkaException:
        return False
    # A broker is listed once the controller has let it serve.
    return any(broker.port == state.ports[name] for broker in cluster.brokers.values())


def _redis_answers(state: State) -> bool:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    with redis.Redis(HOST, state.ports["redis"], socket_timeout=_ANSWER_SECONDS, retry=Retry(NoBackoff(), 0)) as client:
        try:
            return bool(client.ping())
        except redis.AuthenticationError:
            return True  # It is up, and was configured to ask for a password.
        except redis.RedisError:
            return False


def _bucket_exists(state: State) -> bool:
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    env = state.env()
    # The user's AWS profile has nothing to say about this server, and may not even exist.
    no_profile = botocore.session.Session(session_vars={"profile": (None, None, None, None)})
    no_profile.set_config_variable("defaults_mode", "standard")
    client = boto3.Session(botocore_session=no_profile).client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        region_name=env["AWS_DEFAULT_REGION"],
        aws_access_key_id=state.access_key,
        aws_secret_access_key=state.secret_key,
        config=Config(
            connect_timeout=_ANSWER_SECONDS,
            read_timeout=_ANSWER_SECONDS,
            retries={"total_max_attempts": 1},
            proxies={},
        ),
    )
    with closing(client):
        try:
            with suppress(client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket=BUCKET)
        except (BotoCoreError, ClientError):
            return False
    return True
