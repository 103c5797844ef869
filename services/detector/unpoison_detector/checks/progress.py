"""Threads that go round in circles, learn nothing new, or retry without end. Each run is flagged once."""

import zlib
from typing import Any

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.threads import Threads

_LONGEST_CYCLE = 4
_ANSWERS_KEPT = 16
_TOOLS_KEPT = 16


def _checksum(value: Any) -> int:
    return zlib.crc32(repr(value).encode(errors="replace"))


def check_loop(threads: Threads, repeats: int, subject: Subject) -> Suspicion | None:
    action = subject.action
    if action.thread is None or not action.name or action.kind == "tool_call":
        return None
    if action.input is None and action.output is None:
        return None
    thread = threads.of(subject)
    steps = thread.steps
    steps.append(_checksum((action.name, action.input, action.output, None if subject.message else action.ops)))
    del steps[: -repeats * _LONGEST_CYCLE]
    was_looping, thread.looping = thread.looping, False
    for cycle in range(1, _LONGEST_CYCLE + 1) if steps.count(steps[-1]) >= repeats else ():
        if steps[-cycle * repeats :] == steps[-cycle:] * repeats:
            thread.looping = True
            what = clip(action.name) if cycle == 1 else f"a cycle of {cycle} steps that ends in {clip(action.name)}"
            reason = f"the thread has run {what} {repeats} times in a row, with the same input and the same result"
            return None if was_looping else Suspicion(0.7, reason)
    return None


def check_stall(threads: Threads, steps: int, subject: Subject) -> Suspicion | None:
    if subject.action.thread is None or subject.tool is None:
        return None
    thread, answer = threads.of(subject), _checksum(subject.action.output)
    # A step that writes state makes progress, even if its tool only ever says "ok".
    writes = subject.message is None and bool(subject.action.ops)
    thread.stalled = thread.stalled + 1 if subject.failed or (answer in thread.answers and not writes) else 0
    if answer not in thread.answers:
        thread.answers = [*thread.answers[1 - _ANSWERS_KEPT :], answer]
    if thread.stalled != steps or thread.looping:
        return None
    return Suspicion(0.5, f"the thread's last {steps} tool results were errors, or answers that it already had")


def check_retries(threads: Threads, budget: int, subject: Subject) -> Suspicion | None:
    if subject.action.thread is None or (tool := subject.tool) is None:
        return None
    failures = threads.of(subject).failures
    count = failures.pop(tool, 0) + 1
    if not subject.failed:
        return None
    failures[tool] = count
    if len(failures) > _TOOLS_KEPT:
        del failures[next(iter(failures))]
    if count != budget + 2:
        return None
    last = clip(str(subject.content), 120)
    return Suspicion(0.6, f"{tool} has failed {count} times in a row, past the budget of {budget} retries: {last}")
