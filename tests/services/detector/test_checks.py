"""The detector's checks and its config, with no store."""

import json
import math
import random
import re
import struct
from datetime import date

import pytest

from support.checks import Checks, result, taught, write
from support.paths import manual_page
from unpoison.core.errors import UnpoisonError
from unpoison_detector import load_config
from unpoison_detector.checks.outlier import MAX_FIELDS, WINDOW
from unpoison_detector.checks.threads import MAX_THREADS
from unpoison_detector.checks.windows import WARM_UP


def configured(tmp_path, text):
    (path := tmp_path / "unpoison.toml").write_text(text)
    return load_config(path)


@pytest.mark.parametrize(
    ("draw", "wrong"),
    [
        (lambda rng, n: rng.gauss(100, 10), [1000, 10, 0, -100]),
        (lambda rng, n: rng.gauss(0, 1), [50, -50]),
        (lambda rng, n: rng.lognormvariate(3, 1.5), [1e8]),
        (lambda rng, n: rng.expovariate(1), [1e4]),
        (lambda rng, n: rng.randint(0, 3), [99, 10**400]),
        (lambda rng, n: 1.09, [10.9, 0.109]),
        (lambda rng, n: 0, [500]),
        (lambda rng, n: n, [1e6]),
        (lambda rng, n: 1_700_000_000 + n * 60, [0, 1.7e12]),
    ],
    ids=["normal", "signed", "lognormal", "exponential", "count", "constant", "zero", "rising", "clock"],
)
def test_outliers_stand_out_from_many_kinds_of_history(draw, wrong):
    rng, runner = random.Random(1), Checks()
    assert sum(bool(runner.run_checks(result({"x": draw(rng, n)}))) for n in range(2000)) <= 10
    for value in wrong:
        assert 0.5 <= runner.run_checks(result({"x": value}))["outlier"].score <= 1


def test_little_is_judged_in_the_warm_up_and_nothing_against_another_tool():
    assert taught([5] * (WARM_UP - 1)).run_checks(result(100)) == {}
    runner = taught([5] * WARM_UP)
    assert runner.run_checks(result(5000, name="other")) == runner.run_checks(result(5000, kind="tool_call")) == {}
    assert runner.run_checks(result(6)) == {}
    assert list(runner.run_checks(result(5000))) == ["outlier"]


def test_a_reason_names_the_field_and_its_range():
    runner = taught({"items": [{"price": 10 + n % 3}]} for n in range(WARM_UP))
    assert runner.run_checks(result(json.dumps({"items": [{"price": 11}, {"price": 1100}]})))["outlier"].reason == (
        "quote returned 1100 at output.items[].price; its recent results lie between 10 and 12, with a median of 11"
    )


def test_flagged_results_teach_nothing():
    checks = taught([{"x": 5}] * WARM_UP)
    before = checks.runner.dump()
    assert all(checks.run_checks(result(value)) for value in [{"x": 5000}, {"x": 6, "y": 1}] * WINDOW)
    after = checks.runner.dump()
    assert (after.outlier, after.shape) == (before.outlier, before.shape)


def test_one_off_names_neither_fill_memory_nor_evict_a_baseline():
    runner = taught([5] * 500 + [{f"id{n:_}": n} for n in range(3 * MAX_FIELDS)], off=("shape",))
    stored = runner.runner.dump().outlier
    assert len(stored) == MAX_FIELDS + 1 and max(len(samples) for *_, samples in stored) <= WINDOW
    assert list(runner.run_checks(result(5000))) == ["outlier"]


def test_old_threads_are_forgotten():
    checks = Checks()
    assert checks.flagged(result(None, thread=str(n)) for n in range(MAX_THREADS + 50)) == []
    assert len(checks.runner.dump().threads) == MAX_THREADS


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ({"id": "x", "stock": {}}, "no output.price"),
        ({"id": "x", "price": "5", "stock": {}}, "text at output.price"),
        ({"id": "x", "price": 5, "stock": {}, "admin": True}, "a new field output.admin"),
        ("<html>Sign in</html>", "text at output,"),
        ({"id": "x", "price": 5.5, "stock": {"new depot": 1}}, None),
        ("Error: no such item", None),
        ({"error": "no such item"}, None),
    ],
)
def test_shapes(output, reason):
    found = taught({"id": "x", "price": 5, "stock": {f"depot{n}": 1}} for n in range(WARM_UP)).run_checks(
        result(output)
    )
    assert reason in found["shape"].reason if reason else found == {}


def near(rng, centre=1.0, width=64):
    return [rng.gauss(centre if n % 2 else 1, 0.7) for n in range(width)]


def memory(text, vector):
    return write("memory/" + text, {"text": text, "embedding": vector})


@pytest.mark.parametrize(
    ("text", "spoil", "reason"),
    [
        ("new", lambda old, v: [0] * 64, "all zeros"),
        ("new", lambda old, v: [*v[1:], math.nan], "not finite"),
        ("new", lambda old, v: [*v[1:], None], "not finite"),
        ("new", lambda old, v: v[:32], "width of 32"),
        ("new", lambda old, v: [10**400, *v[1:]], "norm"),
        ("new", lambda old, v: [3 * x for x in v], "norm"),
        ("new", lambda old, v: [-x for x in v], "far from"),
        ("new", lambda old, v: old, "different text"),
        ("t29", lambda old, v: v, "for the same text"),
        ("T29 ", lambda old, v: old, None),
        ("new", lambda old, v: v, None),
    ],
)
def test_embeddings(text, spoil, reason):
    rng, checks = random.Random(1), Checks()
    vectors = [near(rng) for _ in range(30)]
    assert checks.flagged(memory(f"t{n}", vector) for n, vector in enumerate(vectors)) == []
    found = checks.run_checks(memory(text, spoil(vectors[-1], near(rng))))
    assert reason in found["embedding"].reason if reason else found == {}


def test_a_drift_is_flagged_where_no_single_vector_is():
    rng, checks = random.Random(2), Checks()
    assert checks.flagged(memory(f"t{n}", near(rng)) for n in range(64)) == []
    moved = [[x if n % 2 == 0 else 0.72 * x for n, x in enumerate(near(rng, -0.05))] for _ in range(12)]
    reasons = [found.reason for n, v in enumerate(moved) for found in checks.run_checks(memory(f"m{n}", v)).values()]
    assert any("in a row that have drifted" in reason for reason in reasons)


def test_vectors_are_found_by_name_only():
    checks = Checks()
    assert checks.flagged([write("origin", {"vector": [0, 0, 0]}), write("sales", [0] * 64)]) == []
    batch = result([[1.0, 2.0], [1.0, 2.0]], name="embed", input=["one", "two"])
    assert checks.flagged([write("doc/1/embedding", [0, 0]), batch]) == [(0, "embedding"), (1, "embedding")]


def safetensors(weights, dtype="F32", rank=2, **changed):
    body = struct.pack(f"<{len(weights)}{'e' if dtype == 'F16' else 'f'}", *weights)
    if dtype == "BF16":
        body = b"".join(body[n + 2 : n + 4] for n in range(0, len(body), 4))
    tensor = {"dtype": dtype, "shape": [rank, len(weights) // rank], "data_offsets": [0, len(body)], **changed}
    header = json.dumps({"__metadata__": {"format": "pt"}, "q.lora_A.weight": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + body


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_adapters(dtype):
    rng, checks = random.Random(1), Checks()
    assert checks.flagged(write("adapter", safetensors(near(rng), dtype)) for _ in range(10)) == []
    weights = near(rng)
    for data, reason in [
        (safetensors([0] * 64, dtype), "all zeros"),
        (safetensors([*weights[1:], math.inf], dtype), "not finite"),
        (safetensors(weights, dtype, rank=4), "layout"),
        (safetensors([9 * x for x in weights], dtype), "norm"),
        (safetensors([-x for x in weights], dtype), "far from"),
        (safetensors(weights, dtype)[:-1], "past its end"),
        (safetensors(weights, dtype, shape=[2**40, 2**40]), "size of its shape"),
        (safetensors(weights, dtype, data_offsets=[-1, 4]), "not a table"),
        (b"\x80\x04cos\nsystem\n", "length is impossible"),
    ]:
        assert reason in checks.run_checks(write("adapter", data))["adapter"].reason
    assert checks.flagged([write("photo", b"\x89PNG"), write("adapter", safetensors(weights, dtype))]) == []


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("a", 1, "x")] * 20, [(3, "loop")]),
        ([("a", 1, "x"), ("b", 1, "y")] * 5, [(7, "loop")]),
        ([("a", n, "nothing") for n in range(20)], [(10, "stall")]),
        ([("a", n, f"Error: busy {n}") for n in range(9)], [(6, "retries")]),
        ([("a", n, "Error: busy" if n % 4 else f"page-{n}") for n in range(30)], []),
        ([("a", 1, f"{n}%") for n in range(30)], []),
    ],
    ids=["loop", "cycle", "stall", "retries", "flaky", "polling"],
)
def test_progress(steps, expected):
    assert Checks().flagged(result(output, name, thread="t", input=given) for name, given, output in steps) == expected


def test_the_same_call_in_many_threads_is_no_loop():
    assert Checks().flagged(result("x", thread=str(n), input=1) for n in range(30)) == []


def test_counters():
    checks = Checks(counters={"spend/*": 10})
    assert checks.flagged([write("job/retries", 1, "incr")] * 50) == [(25, "counter")]
    assert checks.flagged([write("job/retries", 0), write("job/retries", 25, "incr")]) == []
    assert checks.flagged([write("spend/a", 4, "incr")] * 4) == [(2, "counter")]
    assert checks.flagged([write("views", 1, "incr")] * 99 + [write("views", 10**400, "incr")]) == [(99, "counter")]
    assert checks.flagged([write("revenue", 20, "incr")] * 99 + [write("revenue", 5000, "incr")]) == []


def test_the_documented_config(tmp_path):
    page = manual_page("detector.md")
    run_checks = Checks(configured(tmp_path, re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])).run_checks
    assert run_checks(result({"price": 3, "until": date(2030, 1, 1)})) == run_checks(result("any", name="other")) == {}
    assert run_checks(result('{"price": -3}'))["schema"].reason in page
    assert list(run_checks(result("Error: no such item"))) == ["schema"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tools", "not valid.*Expected"),
        ("v = 2", "not valid"),
        ("detector.off = ['lop']", "'lop' is no check"),
        ("detector.loop_repeats = 1", "loop_repeats"),
        ("judge = {url = 'file:///x', model = 'm'}", "judge.url"),
        ("judge = {url = 'http://127.0.0.1', model = 'm', key_variable = 'UNPOISON_UNSET'}", "key_variable"),
        ("[tool.quote]", "unknown field `tool`"),
        ("tools.quote.schema.type = 'numbr'", "'quote'.*numbr"),
        ("tools.quote.schema.pattern = '('", "'quote'.*regex"),
        ("tools.quote.schema.items.'$ref' = '#/$defs/absent'", "absent.*not inside"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, cause):
    with pytest.raises(UnpoisonError, match=cause):
        configured(tmp_path, text)


def test_a_reference_outside_the_schema_is_not_fetched(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(UnpoisonError, match="none is fetched"):
        configured(tmp_path, f"tools.quote.schema.'$ref' = '{other.as_uri()}'")
