"""The fold, decoding, spans and routing, each on its own."""

import copy
import json

import pytest
from aiokafka.partitioner import murmur2 as their_murmur2
from hypothesis import given, settings
from hypothesis import strategies as st

from support import model
from unpoison.core import decoder, fold, spans
from unpoison.core.action import MAX_LINKS, MAX_OPS, Op, Read
from unpoison.core.decoder import Invalid, decode, decode_accepted, salvage
from unpoison.core.fold import ABSENT
from unpoison.core.layout import Layout, murmur2, position_of

seeded = settings(derandomize=True, deadline=None, database=None)
SLOT = ("p", "k")
LAYOUT = Layout("log", 4)
AT = LAYOUT.token(LAYOUT.shard_of("p"), 7)


def applied(before, op, value):
    """The key's next value, and why the op did not fit, if it did not."""
    state = {SLOT: copy.deepcopy(before)}
    misfit = fold.apply(state, SLOT, Op(op, "k", value))
    return state[SLOT], misfit


@pytest.mark.parametrize(
    ("before", "op", "value", "after"),
    [
        (1, "set", None, None),
        (1, "delete", ABSENT, ABSENT),
        (ABSENT, "incr", 2, 2),
        (2**63 - 1, "incr", 1, 2**63),
        (10**40, "incr", -1, int("9" * 40)),
        (1, "incr", 1.0, 2.0),
        (2**53 + 1, "incr", 0.0, 2.0**53),
        (0.1, "incr", 0.2, 0.30000000000000004),
        (ABSENT, "append", None, [None]),
        ([1], "append", [2], [1, [2]]),
        (ABSENT, "merge", {"tax": None}, {}),
        (ABSENT, "merge", None, None),
        ({"tax": 1}, "merge", None, None),
        ({"tax": 1}, "merge", {}, {"tax": 1}),
        ({"tax": 1, "fee": None}, "merge", {"tax": None, "net": 2}, {"fee": None, "net": 2}),
        ({"to": {"city": "Oslo", "zip": 1}}, "merge", {"to": {"zip": None}}, {"to": {"city": "Oslo"}}),
        ({"to": "Oslo"}, "merge", {"to": {"zip": {"old": None}}}, {"to": {"zip": {}}}),
        ({"tags": [1, 2]}, "merge", {"tags": [None, {"x": None}]}, {"tags": [None, {"x": None}]}),
        ([1], "merge", {"tax": 1}, {"tax": 1}),
        ({"tax": 1}, "merge", "text", "text"),
    ],
)
def test_an_op_gives_the_promised_value(before, op, value, after):
    result, misfit = applied(before, op, value)
    assert (model.exact(result), misfit) == (model.exact(after), None)


@pytest.mark.parametrize(
    ("before", "op", "value", "cause"),
    [
        ("1", "incr", 1, "met a string"),
        (True, "incr", 1, "met a boolean"),
        (None, "incr", 1, "met null"),
        ([], "incr", 1, "met a list"),
        (ABSENT, "incr", True, "was given a boolean"),
        (1.5e308, "incr", 1.5e308, "no finite result"),
        (-1.5e308, "incr", -1.5e308, "no finite result"),
        pytest.param(10**400, "incr", 0.5, "no finite result", id="integer past any float"),
        ({}, "append", 1, "met an object"),
        (None, "append", 1, "met null"),
        (3, "append", 1, "met a number"),
    ],
)
def test_a_misfit_changes_nothing_and_says_why(before, op, value, cause):
    result, misfit = applied(before, op, value)
    assert model.exact(result) == model.exact(before)
    assert cause in misfit


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**400, 10**4200], ids=lambda number: number.bit_length())
def test_a_big_integer_is_exact_from_the_record_to_the_stored_value(number):
    (op,) = decode(record(ops=[{"op": "incr", "key": "k", "value": number}]), LAYOUT).ops
    result, misfit = applied(1, op.op, op.value)
    assert (fold.from_json(fold.to_json(result)), misfit) == (number + 1, None)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_that_could_not_be_read_back_is_a_misfit(sign):
    result, misfit = applied(sign * (10**4300 - 1), "incr", sign)
    assert result == sign * (10**4300 - 1)
    assert "no finite result" in misfit


JSON = st.recursive(
    st.sampled_from([None, True, 0, 1.0, 2**70, 1e308, "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["set", "delete", "incr", "append", "merge"]), JSON), max_size=8))
def test_the_fold_matches_the_model_and_leaves_its_ops_alone(ops):
    pristine, state, expected = copy.deepcopy(ops), {}, model.ABSENT
    for op, value in ops:
        misfit = fold.apply(state, SLOT, Op(op, "k", value))
        if misfit:
            with pytest.raises(model.MisfitError):
                model.after_op(expected, op, value)
        else:
            expected = model.after_op(expected, op, value)
        assert model.exact(state.get(SLOT, ABSENT)) == model.exact(ABSENT if expected is model.ABSENT else expected)
    assert ops == pristine


def test_same_tells_kinds_of_number_apart_but_not_orders_of_keys():
    assert fold.same({"a": 1, "b": [2]}, {"b": [2], "a": 1})
    assert not any(fold.same(*pair) for pair in [([1], [1.0]), (1, True), (None, ABSENT)])


def record(raw=b"0", **fields):
    """A record with links. `raw` takes the place of any string "RAW"."""
    links = {"follows": "f", "parents": ["x"], "reads": [{"key": "k", "at": AT}]}
    return json.dumps({"id": "a", "partition": "p", "agent": "g", **links, **fields}).encode().replace(b'"RAW"', raw)


def nested(levels):
    return b"[" * levels + b"]" * levels


LONG = "é" * 512 + "x"
LINKS_READABLE = {
    "unknown op": (record(ops=[{"op": "halve", "key": "k"}]), "unknown op"),
    "no value": (record(ops=[{"op": "set", "key": "k"}]), "has no value"),
    "NaN": (record(b"NaN", output="RAW"), "malformed"),
    "infinity": (record(b"-Infinity", output="RAW"), "malformed"),
    "float out of range": (record(b"1e999", ops=[{"op": "set", "key": "k", "value": "RAW"}]), "out of range"),
    "integer out of range": (record(b"9" * 5000, output="RAW"), "out of range"),
    "bad UTF-8": (record(b'"\xff"', output="RAW"), "not UTF-8"),
    "bad UTF-8 in an unknown field": (record(b'"\xff"', extra="RAW"), "not UTF-8"),
    "half a surrogate pair": (record(output="\ud800 and more"), "malformed"),
    "101 levels": (record(nested(100), output="RAW"), "deeper than 100"),
    "20,000 levels": (record(nested(20_000), extra="RAW"), "deeper than 100"),
    "long key": (record(ops=[{"op": "delete", "key": LONG}]), "the key .* longer than 1,024"),
    "version": (record(v=2), "version is 2"),
    "agent": (record(agent=None), "agent"),
    "effect": (record(effect={"name": "n", "key": "k", "status": "maybe"}), "unknown op or status"),
    "blob": (record(**{"$blob": "../x"}), "not a SHA-256"),
    "too many ops": (record(ops=[{"op": "delete", "key": "k"}] * (MAX_OPS + 1)), "100,001 ops"),
}
OTHER_SHARD = LAYOUT.token((LAYOUT.shard_of("p") + 1) % 4, 7)
BAD_READS = {
    "no token": ({"key": "k"}, "`at`"),
    "malformed token": ({"key": "k", "at": AT + "x"}, "`at` token"),
    "negative position": ({"key": "k", "at": LAYOUT.token(LAYOUT.shard_of("p"), -1)}, "`at` token"),
    "foreign log": ({"key": "k", "at": AT.replace("log", "other")}, "`at` token"),
    "foreign shard": ({"key": "k", "at": OTHER_SHARD}, "`at` token"),
    "key and prefix": ({"key": "k", "prefix": "k", "at": AT}, "either a key or a prefix"),
    "neither": ({"at": AT}, "either a key or a prefix"),
    "long prefix": ({"prefix": LONG, "at": AT}, "longer than 1,024"),
}
LINKS_READABLE |= {
    name: (record(reads=[read, {"key": "k", "at": AT}]), cause) for name, (read, cause) in BAD_READS.items()
}
UNREADABLE = {
    "empty": (b"", "empty"),
    "cut short": (record()[:-1], "truncated"),
    "text": (b"hello", "malformed"),
    "list": (b"[]", "object"),
    "no id": (b'{"partition": "p", "agent": "g"}', "`id`"),
    "empty id": (record(id=""), "empty"),
    "numeric id": (record(id=1), "id"),
    "long id": (record(id=LONG), "the id .* longer than 1,024"),
}


@pytest.mark.parametrize("name", LINKS_READABLE)
def test_an_invalid_record_names_its_cause_and_keeps_its_links(name):
    data, cause = LINKS_READABLE[name]
    with pytest.raises(Invalid, match=cause):
        decode(data, LAYOUT)
    left = salvage(data, LAYOUT)
    assert (left.id, left.partition, left.follows, left.parents) == ("a", "p", "f", ("x",))
    assert (left.reads, left.ops) == ((Read(AT, "k"),), ())


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_record_without_a_readable_id_leaves_nothing(name):
    data, cause = UNREADABLE[name]
    with pytest.raises(Invalid, match=cause):
        decode(data, LAYOUT)
    assert salvage(data, LAYOUT) is None


@pytest.mark.parametrize("partition", ["", LONG, 5], ids=["empty", "long", "number"])
def test_a_bad_partition_does_not_hide_the_links(partition):
    with pytest.raises(Invalid, match="partition"):
        decode(data := record(partition=partition, reads=[]), LAYOUT)
    assert salvage(data, LAYOUT).parents == ("x",)


def test_too_many_links_or_bytes_are_invalid(monkeypatch):
    with pytest.raises(Invalid, match="reads and parents"):
        decode(record(parents=["x"] * MAX_LINKS), LAYOUT)
    monkeypatch.setattr(decoder, "MAX_ACTION_BYTES", 2000)
    with pytest.raises(Invalid, match="the limit is 2,000"):
        decode(record(output="x" * 2000), LAYOUT)


@pytest.mark.parametrize(
    "data",
    [
        record(nested(99), output="RAW"),
        record(output='\\"' + "[{" * 200),
        record(follows=LONG[:-1]),
        record(v=1, extra={"any": "thing"}),
        record(ops=None, parents=None, reads=None),
        record(ops=[{"op": "set", "key": "", "value": None}], reads=[{"prefix": "", "at": AT}]),
    ],
    ids=["100 levels", "brackets in text", "1,024 bytes", "unknown field", "null lists", "empty key"],
)
def test_a_record_at_the_edge_is_valid(data):
    action = decode(data, LAYOUT)
    assert action.id == "a"
    assert action == decode_accepted(data)


@settings(seeded, max_examples=300)
@given(
    st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from([b"null", b"{", b"]", b'"', b"\\"])
)
def test_a_damaged_record_is_decoded_or_invalid_and_never_anything_else(start, length, noise):
    whole = record(ops=[{"op": "set", "key": "k", "value": [1.5, {"a": "b"}]}])
    data = whole[:start] + noise + whole[start + length :]
    try:
        assert decode(data, LAYOUT) == decode_accepted(data)
    except Invalid:
        left = salvage(data, LAYOUT)
        assert left is None or (left.id and not left.ops)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)).map(lambda at: (at[0], sum(at))), max_size=6)


def view_positions(some):
    return [position for first, last in some for position in range(first, last + 1)]


@seeded
@given(SPANS, SPANS)
def test_spans_behave_as_sets_of_positions(left, right):
    whole, holes = spans.union(left), spans.union(right)
    assert view_positions(whole) == sorted(set(view_positions(left)))
    assert not any(last + 1 in view_positions(whole) for _, last in whole)
    assert view_positions(spans.subtract(whole, holes)) == sorted(
        set(view_positions(left)) - set(view_positions(right))
    )
    for position in range(37):
        assert spans.find(whole, position) == next((span for span in whole if position in view_positions([span])), None)


@seeded
@given(st.binary(max_size=40))
def test_murmur2_matches_another_client(data):
    assert murmur2(data) == their_murmur2(data) & 0xFFFFFFFF


def test_a_partition_goes_to_the_shard_that_java_clients_choose():
    assert Layout("log", 15).shard_of("TT0124") == 10


def test_a_token_gives_back_its_position():
    assert LAYOUT.issued(AT, "p")
    assert position_of(AT) == 7
