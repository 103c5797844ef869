"""`python -m benchmarks.trace_judge [RUNS]`: how often the `trace` judge is right about real agents' messages.

RUNS is the folder with `group-chat.jsonl`, `retail.jsonl`, `web.jsonl` and their labels. In each run the step that the
data's makers blame for the failure is the poison, the messages before it are clean, and the judge decides on every later
message in order, as in a heal. Its verdicts are compared with the model-labelled sample in `trace_judge_labels.json`.
The judge was adjusted on the `tuning` runs only.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from unpoison.formats.chat import Conversation
from unpoison.recovery.judges.evidence import Evidence, Work
from unpoison.recovery.judges.trace import TraceJudge

HERE = Path(__file__).parent


def work(fields: dict[str, Any]) -> Work:
    writes = [(op["op"], op["key"], op["value"]) for op in fields["ops"]]
    return Work(*map(fields.get, ("id", "agent", "name", "kind", "input", "output")), writes)


def read_runs(folder: Path) -> dict[str, tuple[list[Work], int]]:
    """The messages of each run that has a faulty step, and that step's index."""
    runs = {}
    for name in ("group-chat", "retail", "web"):
        labels = json.loads((folder / f"{name}.labels.json").read_bytes())
        for run in map(json.loads, (folder / f"{name}.jsonl").read_bytes().splitlines()):
            if faulty := labels[run["id"]].get("faulty"):
                chat = Conversation(run["id"])
                works = [work(chat.action(str(index), message)) for index, message in enumerate(run["messages"])]
                runs[run["id"]] = works, int(faulty[0].rpartition("/")[2])
    return runs


def removed_indices(works: list[Work], faulty: int) -> set[int]:
    judge, known, removed = TraceJudge(), [value for earlier in works[:faulty] for _, _, value in earlier.writes], {}
    for index in range(faulty + 1, len(works)):
        if not judge(Evidence(works[index], [works[faulty]], list(removed.values()), [], known)):
            removed[index] = works[index]
    return set(removed)


def main(folder: Path) -> None:
    runs, labels = read_runs(folder), json.loads((HERE / "trace_judge_labels.json").read_bytes())
    print("| Sample | Runs | Carriers removed | Others wrongly removed |\n| --- | --- | --- | --- |")
    for sample in ("tuning", "held_out"):
        labelled, hit = Counter[str](), Counter[str]()
        for identity, groups in labels[sample].items():
            removed = removed_indices(*runs[identity])
            for group, indices in groups.items():
                labelled[group] += len(indices)
                hit[group] += len(removed.intersection(indices))
        shares = (f"{hit[group]} of {count} ({hit[group] / count:.0%})" for group, count in labelled.items())
        print(f"| {sample.replace('_', ' ')} | {len(labels[sample])} | {' | '.join(shares)} |")


if __name__ == "__main__":
    runs_folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parents[1] / "shared" / "traces" / "runs"
    main(runs_folder) if runs_folder.is_dir() else sys.exit(f"There is no folder {runs_folder}.\n\n{__doc__}")
