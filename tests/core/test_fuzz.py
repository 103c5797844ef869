"""Whatever bytes come in, each decoder gives a value or its own error. FUZZ_EXAMPLES makes the run longer."""

import json
import os
from contextlib import suppress

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unpoison.core import effects, fold
from unpoison.core.commands import decode_command, id_of
from unpoison.core.decoder import Invalid, decode, decode_accepted, salvage
from unpoison.core.errors import Corrupt, Refused
from unpoison.core.layout import Layout
from unpoison.core.rounds import Claim, decode_barrier
from unpoison.core.values import TAG, from_plain
from unpoison.history import sealed

LAYOUT = Layout("log", 1)
PIECES = [b"null", b"NaN", b"1e999", b"[" * 3000, b'{"a":' * 3000, b"\\ud83d", b"\xff", b"\0", b'"', b"\\", b"9" * 5000]
PIECES += [b"[]", b"{}", b'"v":2,', b'"x":', b'"ops":null,', b'"$blob":"x",', b'"partition":"",', b"-", b"true", b","]
ACTION = {
    "id": "a",
    "partition": "p",
    "agent": "x",
    "follows": "b",
    "parents": ["c"],
    "extra": {"y": [1.5]},
    "reads": [{"key": "k", "at": LAYOUT.token(0, 3)}, {"partition": "q", "prefix": "", "at": LAYOUT.token(0, 0)}],
    "ops": [
        {"op": name, "key": "k", "value": value}
        for name, value in (("incr", 1), ("merge", {"a": None}), ("append", "é"))
    ],
}
COMMAND = {
    "id": "c",
    "command": "recover",
    "actions": ["a"],
    "select": {"since": "2026-01-01T00:00:00Z"},
    "max_removed": 5,
}
EVENT = {"v": 1, "event": "intended", "id": "i", "intent": "i", "time": 1.5, "until": 2, "value": {"a": 1}}

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def mutated(draw, sample):
    data = sample if isinstance(sample, bytes) else json.dumps(sample, ensure_ascii=False).encode()
    for _ in range(draw(st.integers(0, 3))):
        edges = [at + 1 for at, byte in enumerate(data[:2000]) if byte in b'{[:,"'] or [0]
        start = draw(st.sampled_from(edges) | st.integers(0, len(data)))
        data = (
            data[:start]
            + draw(st.sampled_from(PIECES) | st.binary(max_size=3))
            + data[start + draw(st.integers(0, 4)) :]
        )
    return data


@fuzz
@given(mutated(ACTION))
def test_a_record_is_an_action_that_folds_or_is_refused_with_links_that_can_be_stored(data):
    try:
        action = decode(data, LAYOUT)
    except Invalid as error:
        assert str(error).encode()
        if links := salvage(data, LAYOUT):
            assert decode_accepted(msgspec.json.encode(links)) == links
        return
    assert decode_accepted(data) == action
    state = {}
    for op in action.ops:
        fold.apply(state, ("p", op.key), op)
    assert all(fold.same(fold.from_json(fold.to_json(value)), value) for value in state.values())


@fuzz
@given(mutated(COMMAND))
def test_a_command_is_understood_or_refused_in_words_that_can_be_sent(data):
    try:
        assert decode_command(data).id == id_of(data)
    except Refused as error:
        assert msgspec.json.encode([id_of(data), str(error)])


@fuzz
@given(mutated(msgspec.json.encode(Claim(round=1, secret="s").barrier(0))))
def test_a_barrier_is_one_or_none(data):
    barrier = decode_barrier(data)
    assert barrier is None or json.loads(data)["barrier"] == barrier.barrier


@fuzz
@given(mutated(sealed.seal(b"payload " * 20)))
def test_a_sealed_object_opens_unchanged_or_is_corrupt(data):
    with suppress(Corrupt):
        assert sealed.unseal("name", data, limit=1 << 20) == b"payload " * 20


@fuzz
@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(list(EVENT)), st.sampled_from([None, 1e308, -1, "done", "undo_failed", "i", []])
        )
    )
)
def test_the_ledger_gives_a_key_to_one_run_at_a_time(changes):
    runs = effects.runs("k", json.dumps([EVENT | change for change in changes]).encode())
    assert len([run.record(0) for run in runs if not run.is_over]) <= 1


@fuzz
@given(st.sampled_from(["float", "bytes", "date", "datetime", "other"]), st.text())
@pytest.mark.slow
def test_a_malformed_tag_stays_text(kind, text):
    value = from_plain(f"{TAG}{kind}:{text}")
    assert value == f"{TAG}{kind}:{text}" or type(value).__name__ == kind
