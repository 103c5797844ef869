"""Asks a language model on an OpenAI-compatible endpoint."""

import json
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from unpoison.client.http import NoReply, post_json
from unpoison.core.errors import Unavailable

T = TypeVar("T")

_REPLY_BYTES = 1 << 20


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class ChatModel:
    """No error repeats what the server said: some echo the key."""

    def __init__(self, url: str, name: str, key: str, seconds: float) -> None:
        self._url, self._name, self._key, self._seconds = url.rstrip("/") + "/chat/completions", name, key, seconds

    def ask(self, instructions: str, data: object, answer_type: type[T]) -> T | None:
        """The JSON object in the model's answer, or None if it holds none of `answer_type`.

        `data` goes as JSON in a message of its own, apart from the instructions. Raises `Unavailable` if no model answers.
        """
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": json.dumps(data)}]
        text = self._complete(json.dumps({"model": self._name, "messages": messages}).encode())
        try:
            return msgspec.json.decode(text[text.index("{") : text.rindex("}") + 1], type=answer_type)
        except (ValueError, RecursionError):
            return None

    def without_key(self, text: str) -> str:
        """For a part of an answer that is to be shown or stored."""
        return text.replace(self._key, "***") if self._key else text

    def _complete(self, request: bytes) -> str:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            reply = post_json(
                self._url, request, headers, seconds=self._seconds, reply_bytes=_REPLY_BYTES, use_proxy=True
            )
        except NoReply as error:
            raise Unavailable(f"the model's endpoint gave no answer: {error}") from None
        if not 200 <= reply.status < 300:
            raise Unavailable(f"the model's endpoint answered with status {reply.status}")
        try:
            return msgspec.json.decode(reply.body, type=_Completion).choices[0].message.content or ""
        except (ValueError, RecursionError):
            raise Unavailable("the model's endpoint answered, but not with a chat completion") from None
