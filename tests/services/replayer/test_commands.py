"""Commands as another language's client may send them."""

import json

import pytest

from support.worlds import eventually
from unpoison.history.segments import fetch


@pytest.mark.parametrize(
    "command",
    [{"id": "x" * 600_000, "command": "snapshot"}, {"id": "c", "command": "recover", "actions": ["\x7f" * 600_000]}],
    ids=["id", "action"],
)
def test_the_answer_to_a_huge_command_fits_in_a_record(embedded, command):
    log = embedded.store.log
    log.append("admin", [(0, None, json.dumps(command, ensure_ascii=False).encode())])

    def failures():
        batches = fetch(embedded.store, "events", 0, 0, log.ends("events")[0])
        return [data for batch in batches for _, data in batch.records if b'"failed"' in data]

    (event,) = eventually(failures)
    assert len(event) < 10_000
