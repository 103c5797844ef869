"""The operator's side of the admin topic: send a command, and follow it to its end."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Literal

import msgspec
from msgspec import Struct

from unpoison.core.errors import Refused, Unavailable
from unpoison.core.progress import Progress
from unpoison.history import sealed
from unpoison.history.store import Store

REPAIRED = "repaired"
"""The stage that is announced as soon as the view shows a round."""
_SILENCE_SECONDS = 120


class Result(Struct, kw_only=True):
    """How a command ended. It is stored, so that a repeated id gets the same answer."""

    v: int = 1
    status: Literal["done", "failed"]
    fields: dict[str, Any]


def result_name(command: str) -> str:
    return f"results/{sealed.digest(command.encode())}"


def started_name(command: str) -> str:
    """A replayer writes this before it begins a command that can expire."""
    return result_name(command) + ".started"


def send(store: Store, command: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """Return the fields of the `done` event, with `seconds` as the sender saw them."""
    clock, identity = store.clock, command["id"]
    with closing(store.log.reader("events")) as events:
        events.seek(0, store.log.ends("events")[0])
        sent = heard = clock.ticks()
        # A command that its sender gave up on must not surprise anyone hours later.
        record = msgspec.json.encode({**command, "expires": clock.now() + store.timeout_seconds})
        store.log.append("admin", [(0, None, record)])
        started, seconds = False, None
        while True:
            for batch in events.poll(0.05, 100):
                for event in (event for _, data in batch.records if (event := _decode(data)).get("id") == identity):
                    started, heard = True, clock.ticks()
                    if event.get("stage") == REPAIRED:
                        seconds = heard - sent
                    if event.get("status") == "running":
                        progress(event.get("stage", ""), event.get("done", 0), event.get("total", 0))
                    else:
                        fields = _ending(store, event)
                        return fields | ({"seconds": seconds} if seconds else {})
            silence = clock.ticks() - heard
            if not started and silence > store.timeout_seconds + 1:
                _require_started(store, identity)
                started = True
            if silence > max(_SILENCE_SECONDS, store.timeout_seconds + 1):
                raise Unavailable(
                    f"the replayer has said nothing of the command {identity} for {silence:.0f} s. It goes on when a "
                    "replayer is back; `unpoison history` shows whether it took effect."
                )


def send_unheard(store: Store, commands: Iterable[Mapping[str, Any]]) -> None:
    """For many small commands. They have run once a command that is sent after them has."""
    if records := [(0, None, msgspec.json.encode(command)) for command in commands]:
        store.log.append("admin", records)


def _require_started(store: Store, command: str) -> None:
    """Silence proves nothing: a replayer may have taken the command up, and then lost Kafka or its life."""
    try:
        if store.objects.get(started_name(command)) is not None:
            return
    except Unavailable as error:
        raise Unavailable(
            f"nothing was heard of the command {command} for {store.timeout_seconds:g} s, and {error} "
            "`unpoison history` will show whether it took effect."
        ) from error
    raise Unavailable(
        f"no replayer took up the command within {store.timeout_seconds:g} s, so it has expired and will "
        "not run. Check that a replayer runs and is not busy, and send it again."
    )


def _decode(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}


def _ending(store: Store, event: dict[str, Any]) -> dict[str, Any]:
    if event.get("status") != "done":
        raise (Unavailable if event.get("retry") else Refused)(event.get("reason", "the command failed"))
    if event.get("truncated") and (result := sealed.load(store.objects, result_name(event["id"]), Result)):
        return result.fields
    return event
