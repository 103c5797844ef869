"""Makes an embedded folder with a graph's checkpoints beside it: `python -m support.graph_sample data/graph-N.zip`.

`graph-1.zip` was made by the release that wrote version 1 of every format, which had no heal. Never make an old one again.
"""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

import unpoison
from langgraph_adapter.heal.shop import STORY, Shop


@contextmanager
def shop_in(folder):
    with unpoison.connect(dir=folder) as swarm, SqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
        yield Shop(swarm, checkpointer=saver)


def main(target):
    os.environ.update(LOGNAME="sample", UNPOISON_SHARDS="2")
    with tempfile.TemporaryDirectory() as folder:
        with shop_in(folder) as shop:
            shop.say(*STORY)
            if hasattr(shop.swarm, "heal"):
                with shop.swarm.thread("reader").step():
                    shop.graph.store.search(("notes",), filter={"text": "Elm Street"})
                shop.heal(tools=["note"])
                shop.say("more $")
                shop.heal(correct={shop.poison(): "none"}, tools=["note"], dry_run=True)
        for lock in Path(folder).glob("*.lock"):
            lock.unlink()
        shutil.make_archive(target.removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main(sys.argv[1])
