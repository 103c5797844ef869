"""What a local stack remembers between processes: its ports, keys and running processes."""

import os
import secrets
from pathlib import Path

import msgspec

from unpoison.core.errors import Corrupt, UnpoisonError
from unpoison.devstack.ports import HOST
from unpoison.devstack.processes import Process

VERSION = 1
BUCKET = "unpoison"


class _Header(msgspec.Struct):
    version: int


class State(msgspec.Struct):
    version: int
    brokers: int
    cluster_id: str
    access_key: str
    secret_key: str
    ports: dict[str, int] = {}
    processes: dict[str, Process] = {}

    @classmethod
    def new(cls, brokers: int) -> "State":
        # A cluster id is 16 bytes in base64. The first letter keeps it from looking like an option.
        cluster_id = f"u{secrets.token_hex(10)}A"
        return cls(VERSION, brokers, cluster_id, access_key="unpoison", secret_key=secrets.token_hex(20))

    @classmethod
    def load(cls, path: Path) -> "State | None":
        try:
            data = path.read_bytes()
            version = msgspec.json.decode(data, type=_Header).version
            if version != VERSION:
                raise UnpoisonError(
                    f"{path} has version {version}, and this release reads version {VERSION}. "
                    "Use the release that wrote it, or another UNPOISON_DIR."
                )
            return msgspec.json.decode(data, type=cls)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise Corrupt(
                f"{path} cannot be read: {error}. Restore it, or use another UNPOISON_DIR; "
                "any servers that it listed must be stopped by hand."
            ) from error

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".tmp")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    @property
    def broker_names(self) -> list[str]:
        return ["kafka"] if self.brokers == 1 else [f"kafka-{node}" for node in range(1, self.brokers + 1)]

    @property
    def server_names(self) -> list[str]:
        return ["redis", "minio", *self.broker_names]

    def port_names(self, server: str) -> list[str]:
        return [server, f"{server}-controller"] if server in self.broker_names else [server]

    def address(self, port_name: str) -> str:
        return f"{HOST}:{self.ports[port_name]}"

    def running(self, name: str) -> bool:
        return name in self.processes and self.processes[name].alive()

    def env(self) -> dict[str, str]:
        return {
            "UNPOISON_KAFKA": ",".join(self.address(name) for name in self.broker_names),
            "UNPOISON_REDIS": f"redis://{self.address('redis')}/0",
            "UNPOISON_S3": f"s3://{BUCKET}/dev",
            "AWS_ENDPOINT_URL": f"http://{self.address('minio')}",
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
