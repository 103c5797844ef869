"""The board as one Redis hash."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any


@dataclass
class RedisBoard:
    client: Any
    key: str
    explaining_errors: Callable[[], AbstractContextManager[None]]

    def post(self, name: str, value: bytes | None) -> None:
        with self.explaining_errors():
            if value is None:
                self.client.hdel(self.key, name)
            else:
                self.client.hset(self.key, name, value)

    def posted(self, name: str) -> bytes | None:
        with self.explaining_errors():
            value: bytes | None = self.client.hget(self.key, name)
        return value
