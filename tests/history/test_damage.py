"""Damage to snapshots, blobs and the view is noticed."""

import pytest

import unpoison
from support.histories import counts
from support.worlds import action
from unpoison.client import admin
from unpoison.core.errors import HistoryGap
from unpoison.core.progress import quiet
from unpoison.history import snapshots
from unpoison.history.verify import Difference, verify


def damage(objects, name, change):
    data = objects.get(name)
    objects.delete(name)
    objects.put_once(name, change(data))


@pytest.mark.parametrize(
    ("part", "change"),
    [("manifest", lambda data: data[:-9]), ("chunk", lambda data: data[:20] + bytes([data[20] ^ 4]) + data[21:])],
)
def test_a_damaged_snapshot_gives_way_to_an_older_one(make_world, part, change):
    world = make_world("embedded", shards=1)
    swarm, objects = world.swarm, world.store.objects
    for first in (0, 10):
        swarm.publish(counts(first, first + 10))
        world.command("snapshot")
    older, newest = snapshots.listed(objects, 0)
    chunk = snapshots.manifest(objects, newest).layers[-1].chunks[0]
    damage(objects, newest.name if part == "manifest" else f"chunks/{chunk.digest}", change)
    assert newest.name in world.verify().warnings[0]
    swarm.publish([action("p", "p", ("incr", "n", 1000))])
    report = swarm.recover(["p"], strategy="replay")
    assert (report.replayed[0].snapshot, swarm.state()) == (older.name, {"p": {"n": 20}})
    assert newest.name in report.warnings[0]
    world.command("snapshot")
    assert world.verify().warnings == []


def test_a_rebuild_names_a_lost_blob_and_keeps_its_verdict(tmp_path):
    with unpoison.connect(dir=tmp_path) as swarm:
        swarm.publish([action("large", "p", ("set", "k", "x" * 300_000))])
        admin.send(swarm._store, {"id": "s", "command": "snapshot"}, quiet)
    (blob,) = tmp_path.glob("**/blobs/*")
    data = blob.read_bytes()
    for file in [blob, *tmp_path.glob("view*")]:
        file.unlink()
    with pytest.raises(HistoryGap, match=blob.name), unpoison.connect(dir=tmp_path) as swarm:
        swarm.state()
    assert not blob.exists()
    blob.write_bytes(data)
    with unpoison.connect(dir=tmp_path) as swarm:
        assert swarm.state() == {"p": {"k": "x" * 300_000}}


def test_verify_notices_a_key_that_prefix_reads_would_miss(embedded, monkeypatch):
    swarm = embedded.swarm
    swarm.publish([action("a", "p", ("set", "hidden", 1), ("set", "shown", 2))])
    view = swarm._store.view
    scan = view.scan

    def without_hidden(*arguments):
        head, values = scan(*arguments)
        return head, {key_ref: data for key_ref, data in values.items() if key_ref[1] != "hidden"}

    monkeypatch.setattr(view, "scan", without_hidden)
    assert verify(swarm._store).differences == [Difference("p", "hidden", history=1)]
