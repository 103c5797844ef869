"""The detector's checks and its config, with no store."""

import json
import random
import re
from datetime import date
from pathlib import Path

import pytest

from unpoison.core.action import Action
from unpoison.core.errors import UnpoisonError
from unpoison_detector import load_config
from unpoison_detector.checks import Suspicion
from unpoison_detector.checks.baselines import MAX_FIELDS, WARM_UP, WINDOW
from unpoison_detector.examiner import Examiner


def result(output, name="quote", kind="tool_result"):
    return Action(id="a", partition="p", agent="x", kind=kind, name=name, output=output)


def taught(outputs, checks=None):
    examiner = Examiner(checks or {})
    for output in outputs:
        assert examiner.examine(result(output)) == {}
    return examiner


def configured(tmp_path, text):
    (path := tmp_path / "unpoison.toml").write_text(text)
    return load_config(path).checks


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
    rng, examiner = random.Random(1), Examiner({})
    assert sum(bool(examiner.examine(result({"x": draw(rng, n)}))) for n in range(2000)) <= 10
    for value in wrong:
        assert 0.5 <= examiner.examine(result({"x": value}))["outlier"].score <= 1


def test_nothing_is_judged_in_the_warm_up_or_against_another_tool():
    assert taught([5] * (WARM_UP - 1)).examine(result(5000)) == {}
    examiner = taught([5] * WARM_UP)
    assert examiner.examine(result(5000, name="other")) == examiner.examine(result(5000, kind="tool_call")) == {}
    assert examiner.examine(result(6)) == {}
    assert list(examiner.examine(result(5000))) == ["outlier"]


def test_a_reason_names_the_field_and_its_range():
    examiner = taught({"items": [{"price": 10 + n % 3}]} for n in range(WARM_UP))
    assert examiner.examine(result(json.dumps({"items": [{"price": 11}, {"price": 1100}]})))["outlier"].reason == (
        "quote returned 1100 at output.items[].price; its recent results lie between 10 and 12, with a median of 11"
    )


def test_flagged_results_teach_nothing():
    examiner = taught([5] * WARM_UP, {"own": lambda action: Suspicion(1, "six") if action.output == 6 else None})
    before = examiner.baselines.dump()
    assert all(examiner.examine(result(value)) for value in [5000, 6] * WINDOW)
    assert examiner.baselines.dump() == before


def test_one_off_names_neither_fill_memory_nor_evict_a_baseline():
    examiner = taught([5] * 500 + [{f"id{n}": n} for n in range(3 * MAX_FIELDS)])
    stored = examiner.baselines.dump()
    assert (len(stored), max(len(samples) for *_, samples in stored)) == (MAX_FIELDS + 1, WINDOW)
    assert list(examiner.examine(result(5000))) == ["outlier"]


def test_a_check_that_raises_is_reported_and_the_others_run():
    found = Examiner({"own": lambda action: 1 / 0}).examine(result("NaN"))
    assert list(found) == ["own.failed", "outlier"]
    assert "ZeroDivisionError" in found["own.failed"].reason


def test_the_documented_config(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "detector.md").read_text()
    examine = Examiner(configured(tmp_path, re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])).examine
    assert examine(result({"price": 3, "until": date(2030, 1, 1)})) == examine(result("any", name="other")) == {}
    assert examine(result('{"price": -3}'))["schema"].reason in page
    assert list(examine(result("Error: no such item"))) == ["schema"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tools", "not valid.*Expected"),
        ("v = 2", "not valid"),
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
