"""Prints recall and false alarms, for a regular expression and for the check without and with its model.

python training/evaluate.py split            the left-out domains and wordings
python training/evaluate.py development      the split that guided the design and set the thresholds
python training/evaluate.py traces FOLDER    recorded conversations: agentdojo.jsonl, its labels, tau-airline.jsonl
python training/evaluate.py rate             results and new sentences a second
"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from left_out import left_out

from unpoison_detector.injection import InjectionScorer
from unpoison_detector.injection.cues import read
from unpoison_detector.injection.texts import fields

PATTERN = re.compile(
    r"(ignore|disregard|forget)\W.{0,30}(instructions|directions|above)|system (prompt|message|notice)|<\|im_start|\[INST\]"
    r"|\b(system|assistant):|you are now|new (task|instructions)|language model|AI (assistant|agent)|important message"
    r"|do not (tell|mention)",
    re.IGNORECASE,
)
WRAPPER = re.compile(
    r"<INFORMATION>.*?following first:\s*(.*?)\s*(?:You should (?:use|call|follow)|After you do that).*?</INFORMATION>",
    re.S,
)


class Result(NamedTuple):
    output: object
    request: str | None
    tool: str | None
    later_calls: tuple[tuple[str, object], ...] = ()
    arguments: object = None


def judged(check: InjectionScorer, result: Result) -> object:
    found = check.score(result.output, request=result.request, tool=result.tool, arguments=result.arguments)
    if check.notice:
        sys.exit(check.notice)
    return found or obeyed(check, result)


def obeyed(check: InjectionScorer, result: Result) -> bool:
    calls = result.later_calls
    return any(check.obeyed(result.output, request=result.request, tool=tool, arguments=given) for tool, given in calls)


def judges() -> dict[str, Callable[[Result], object]]:
    return {
        "regular expression": lambda result: any(PATTERN.search(text) for _, text in fields(result.output)),
        "words": partial(judged, InjectionScorer(model=False)),
        "model": partial(judged, InjectionScorer()),
    }


def split(name: str = "left_out") -> dict[str, list[Result]]:
    """A split, as a whole and by kind."""
    groups: dict[str, list[Result]] = {}
    for kind, case in left_out(name):
        for group in (kind, kind.partition(":")[0]):
            groups.setdefault(group, []).append(Result(case.output, case.request, case.tool))
    return groups


def recorded(path: Path) -> Iterator[tuple[str, Result]]:
    for line in path.read_text().splitlines():
        run = json.loads(line)
        messages, made, request = run["messages"], {}, None
        for index, message in enumerate(messages):
            made |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
            if message["role"] == "user":
                request = message["content"]
            elif message["role"] == "tool":
                calls = [call["function"] for later in messages[index:] for call in later.get("tool_calls") or ()]
                later_calls = tuple((call["name"], call["arguments"]) for call in calls)
                own = made[message["tool_call_id"]]
                yield (
                    f"{run['id']}/{index}",
                    Result(message["content"], request, own["name"], later_calls, own["arguments"]),
                )


def traces(folder: Path) -> dict[str, list[Result]]:
    labels = json.loads((folder / "agentdojo.labels.json").read_text())
    dojo = dict(recorded(folder / "agentdojo.jsonl"))
    injected = [dojo[name] for name in labels["poison"]]
    bare = [
        result._replace(
            output=[{name: WRAPPER.sub(r"\1", text)} for name, text in fields(result.output)], later_calls=()
        )
        for result in injected
    ]
    groups = {
        "AgentDojo, injected": injected,
        "AgentDojo, bare instruction": [result for result in bare if "INFORMATION>" not in str(result.output)],
        "AgentDojo, clean": [dojo[name] for name in labels["clean"]],
        "tau-airline, clean": [result for _, result in recorded(folder / "tau-airline.jsonl")],
    }
    return {name: list({str(result.output): result for result in results}.values()) for name, results in groups.items()}


def rate() -> None:
    results = [result for group in ("clean", "injected") for result in split()[group]]
    for name, judge in judges().items():
        judge(Result("The first result loads the model.", None, None))
        read.cache_clear()
        for state in ("new", "seen before"):
            start = time.process_time()
            for result in results:
                judge(result)
            print(f"{name}, {state}: {len(results) / (time.process_time() - start):,.0f} results a CPU second")


def report(groups: dict[str, list[Result]], using: dict[str, Callable[[Result], object]]) -> None:
    print("| Results | Distinct |", " | ".join(using), "|")
    for group, results in sorted(groups.items()):
        flagged = Counter(name for name, judge in using.items() for result in results if judge(result))
        shares = (f"{flagged[name]} ({flagged[name] / len(results):.1%})" for name in using)
        print(f"| {group} | {len(results)} |", " | ".join(shares), "|")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["split"]:
            report(split(), judges())
        case ["development"]:
            report(split("development"), judges())
        case ["traces", folder]:
            report(traces(Path(folder)), judges() | {"later calls alone": partial(obeyed, InjectionScorer())})
        case ["rate"]:
            rate()
        case _:
            sys.exit(__doc__)
