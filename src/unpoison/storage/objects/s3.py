"""Objects in S3, or in anything that speaks its protocol and honours `If-None-Match`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from unpoison.core.errors import Unavailable
from unpoison.storage.credentials import Denied

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_DELETES_AT_ONCE = 1000
_RACES = 5
_DENIALS = {
    "AccessDenied": "does not give these credentials a right that this needs",
    "InvalidAccessKeyId": "does not accept the AWS access key",
    "SignatureDoesNotMatch": "does not accept the AWS secret key",
}


def _code(error: Exception) -> str:
    return str((getattr(error, "response", None) or {}).get("Error", {}).get("Code", ""))


class S3Objects:
    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._client: S3Client | None = None
        self._lock = threading.Lock()

    @contextmanager
    def _using(self) -> Iterator["S3Client"]:
        # Most agents never touch an object, and need not wait for boto3 to load.
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._lock:
                if self._client is None:
                    config = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "max_attempts": 2})
                    self._client = boto3.session.Session().client("s3", config=config)
            yield self._client
        except (BotoCoreError, ClientError) as error:
            if problem := _DENIALS.get(_code(error)):
                raise Denied(f"the object store {self._url} {problem} ({error}).") from None
            raise Unavailable(
                f"the object store {self._url} did not serve the request ({error}). "
                "Check that it runs, UNPOISON_S3 and the AWS_* variables."
            ) from error

    def put_once(self, name: str, data: bytes) -> bool:
        for _ in range(_RACES):
            with self._using() as client:
                try:
                    client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data, IfNoneMatch="*")
                    return True
                except client.exceptions.ClientError as error:
                    if _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                        raise
            # The winner may be this very write, sent again after a lost reply.
            if (stored := self.get(name)) is not None:
                return stored == data
        raise Unavailable(f"the object store {self._url} refuses to write {name}, and does not hold it either.")

    def get(self, name: str) -> bytes | None:
        with self._using() as client:
            try:
                return client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()
            except client.exceptions.NoSuchKey:
                return None

    def names(self, folder: str, after: str = "") -> list[str]:
        prefix = f"{self._prefix}{folder}/"
        with self._using() as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, Delimiter="/", StartAfter=prefix + after
            )
            return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", ())]

    def delete(self, name: str) -> None:
        with self._using() as client:
            client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def delete_all(self, folder: str) -> None:
        keys = [f"{self._prefix}{folder}/{name}" for name in self.names(folder)]
        for first in range(0, len(keys), _DELETES_AT_ONCE):
            with self._using() as client:
                answer = client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": key} for key in keys[first : first + _DELETES_AT_ONCE]], "Quiet": True},
                )
                # The request succeeds as a whole, and lists the objects that it could not delete.
                for error in answer.get("Errors", ()):
                    code, message = error.get("Code", ""), error.get("Message", "")
                    raise client.exceptions.ClientError({"Error": {"Code": code, "Message": message}}, "DeleteObjects")
