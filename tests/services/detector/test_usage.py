"""The checks on data as users have it: the usual ways to store a vector, to record a call, and to vary."""

import json
import math
import random

import pytest

from support.checks import Checks, result, taught, write
from support.scans import pairs, scanned
from support.worlds import action
from unpoison_detector.checks.windows import WARM_UP


def unit(rng, width=64):
    vector = [rng.gauss(0.5 if n % 2 else -0.5, 1) for n in range(width)]
    return [value / math.hypot(*vector) for value in vector]


STORES = {
    "colon": lambda n, text, v: write(f"memory:{n}", {"text": text, "embedding": v}),
    "dash": lambda n, text, v: write(f"doc-{n}", {"text": text, "embedding": v}),
    "slug": lambda n, text, v: write(chr(97 + n % 26) * (1 + n // 26), {"text": text, "embedding": v}),
    "camel": lambda n, text, v: write(f"doc/{n}", {"content": text, "contentVector": v}),
    "emb": lambda n, text, v: write(f"doc/{n}", {"text": text, "emb": v}),
    "payload": lambda n, text, v: write(f"point/{n}", {"vector": v, "payload": {"text": text}}),
    "values": lambda n, text, v: write(f"doc/{n}", {"values": v, "metadata": {"text": text}}),
    "documents": lambda n, text, v: write(f"batch/{n}", {"documents": [text], "embeddings": [v]}),
    "data": lambda n, text, v: result(
        {"data": [{"embedding": v, "index": 0}], "model": "m"}, "embed", input={"input": text}
    ),
    "wrapped": lambda n, text, v: result({"embedding": {"values": v}}, "encode", input={"text": text}),
    "bare": lambda n, text, v: result(v, "encode", input=text),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_bad_vectors_however_they_are_stored(store):
    rng, checks = random.Random(1), Checks()
    good = [unit(rng) for _ in range(30)]
    assert checks.flagged(store(n, f"text {n}", vector) for n, vector in enumerate(good)) == []
    bad = [[0.0] * 64, [math.nan, *unit(rng)[1:]], unit(rng, 48), [9 * x for x in unit(rng)], good[-1]]
    found = checks.flagged(store(n, f"text {n}", vector) for n, vector in enumerate(bad, 30))
    assert [number for number, check in found if check == "embedding"] == list(range(len(bad)))


def test_an_empty_embedding_among_others():
    rng, store = random.Random(1), STORES["colon"]
    actions = [store(n, f"text {n}", vector) for n, vector in enumerate([[], unit(rng), unit(rng), unit(rng), []])]
    assert Checks().flagged(actions) == [(4, "embedding")]


def test_a_hit_is_no_embedding_of_the_query():
    hits = [{"id": 7, "score": 0.8, "embedding": unit(random.Random(1))}]
    assert Checks().flagged(result(hits, "search", input=query) for query in ("cats", "dogs", "pets")) == []


def test_series_and_searches_without_a_hit_are_no_bad_vectors():
    rng = random.Random(1)
    series = [[rng.gauss(0, 5) for _ in range(rng.randint(40, 90))] for _ in range(30)]
    actions = [write(f"returns/{n}", values) for n, values in enumerate([*series, [0.0] * 64])]
    actions += [write(f"class/{n}", [1.0] + [0.0] * (40 + n)) for n in range(9)]
    actions += [result({"embeddings": hits}, "search") for hits in [*([unit(rng)] for _ in range(5)), []]]
    assert Checks().flagged(actions) == []


def test_a_model_named_above_the_vectors_is_their_collection():
    rng = random.Random(1)
    answers = [{"data": [{"embedding": unit(rng, width)}], "model": f"m{width}"} for width in [64] * 5 + [48] * 5]
    assert Checks().flagged(result(answer, "embed") for answer in answers) == []


def exchange(number, output, thread="t", linked=True):
    call = action(f"c{number}", "p", kind="tool_call", name="send", input={"to": number}, thread=thread)
    links = {"parents": [call["id"]]} if linked else {"follows": call["id"]}
    return [call, action(f"r{number}", "p", kind="tool_result", name="send", output=output, thread=thread, **links)]


@pytest.mark.parametrize("linked", [True, False])
def test_a_result_more_than_there_were_calls_is_an_orphan(linked):
    extra = action("extra", "p", kind="tool_result", name="send", output=7, thread="t")
    actions = [*exchange(1, 1, linked=linked), extra, *exchange(2, 2, linked=linked)]
    assert pairs(scanned(*actions)) == [("extra", "orphan")]


def test_a_lone_result_of_a_tool_whose_calls_are_recorded_is_an_orphan():
    lone = action("lone", "q", kind="tool_result", name="send", output=7, thread="other")
    assert pairs(scanned(*exchange(1, 1), lone)) == [("lone", "orphan")]


def test_a_result_whose_call_came_late_is_not_blamed_for_the_next():
    checks, call, answer = Checks(), result(None, kind="tool_call", thread="t"), result(1, thread="t")
    assert checks.flagged([call, answer, answer, call, answer]) == []
    late, last = checks.runner.orphans.waiting.values()
    assert checks.runner.resolve([late], {}) == []
    assert [finding.offset for finding in checks.runner.resolve([last], {})] == [5]


def test_many_calls_at_once_leave_no_orphan():
    calls, results = zip(*(exchange(n, n) for n in range(40)), strict=True)
    assert scanned(*calls, *({**one, "parents": []} for one in results)) == []


@pytest.mark.parametrize("output", ["OK", {"status": "sent"}, {"success": True}, True])
def test_different_calls_that_all_succeed_are_no_loop_and_no_stall(output):
    assert scanned(*(one for n in range(15) for one in exchange(n, output))) == []


def test_the_same_call_recorded_apart_is_a_loop():
    actions = [one for n in range(6) for one in exchange(n, "OK")]
    same = [{**one, "input": {"to": 1}} if "input" in one else one for one in actions]
    assert pairs(scanned(*same)) == [("r3", "loop")]


def test_few_answers_to_many_questions_are_no_stall():
    assert Checks().flagged(result({"left": n % 3}, thread="t", input=n) for n in range(30)) == []


def test_a_thread_that_saves_what_its_tool_returns_has_not_stalled():
    actions = []
    for n in range(15):
        actions.append(action(f"r{n}", "p", kind="tool_result", name="stock", input=n, output=0, thread="t"))
        actions.append(action(f"s{n}", "p", ("set", f"stock/{n}", 0), thread="t", parents=[f"r{n}"]))
    assert scanned(*actions) == []


@pytest.mark.parametrize(
    "failure",
    [{"ok": False}, {"success": False}, {"isError": True}, {"status_code": 503}, "HTTP 429 Too Many Requests"],
)
def test_the_usual_ways_to_fail_use_up_retries(failure):
    assert Checks().flagged(result(failure, thread="t", input=n) for n in range(8)) == [(6, "retries")]


def test_a_counter_of_any_pace_can_leap():
    steps = [write("tokens", 300 + n, "incr") for n in range(WARM_UP)]
    assert Checks().flagged([*steps, write("tokens", 90_000, "incr"), write("tokens", 10**9, "incr")]) == [
        (WARM_UP + 1, "counter")
    ]


def test_what_is_rare_and_was_seen_never_becomes_a_fault():
    rng = random.Random(3)

    def order(rare):
        return {"total": rng.uniform(900, 1100) if rare else rng.uniform(9, 11), "coupon": "X" if rare else None}

    checks = taught(order(n < 3) for n in range(WARM_UP))
    assert checks.flagged(result(order(rng.random() < 0.02)) for _ in range(1500)) == []
    assert list(checks.run_checks(result({"total": 100_000, "coupon": None}))) == ["outlier"]


def test_a_slipped_decimal_point_among_cheap_and_dear_prices():
    rng = random.Random(1)
    checks = taught(rng.randint(1000, 2000) if n % 3 == 0 else rng.randint(80, 200) for n in range(100))
    assert list(checks.run_checks(result(9000))) == ["outlier"]


def test_a_price_written_as_text_is_still_a_number():
    checks = taught({"price": f"{10 + n % 5}.50"} for n in range(WARM_UP))
    assert list(checks.run_checks(result({"price": "1250.00"}))) == ["outlier"]


@pytest.mark.parametrize(
    ("output", "check"),
    [({"price": 1200}, "outlier"), ({"price": "12"}, "shape"), ('{"price": 1', "shape"), ({"price": None}, None)],
)
def test_gross_faults_need_only_a_few_results(output, check):
    found = taught(json.dumps({"price": 10 + n}) for n in range(5)).run_checks(result(output))
    assert list(found) == ([check] if check else [])


def test_no_result_at_all_is_another_shape():
    assert "null at output," in taught([{"price": 5}] * WARM_UP).run_checks(result(None))["shape"].reason


def test_a_result_with_hundreds_of_fields_has_a_shape_too():
    wide = {f"a_field_with_the_number_{n}": "x" for n in range(300)}
    assert list(taught([wide] * WARM_UP).run_checks(result({**wide, "a_field_with_the_number_7": 7}))) == ["shape"]
