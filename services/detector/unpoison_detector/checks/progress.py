"""Threads that go round in circles, learn nothing new, or retry without end. Each run is flagged once."""

import re

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.threads import Thread, Threads, checksum, put

_LONGEST_CYCLE = 4
_ANSWERS_KEPT = 16
_DONE = re.compile(r"\b(ok|true|success(ful(ly)?)?|done|sent|saved|created|updated|deleted)\b", re.IGNORECASE)
_DONE_LENGTH = 80


def _asked(thread: Thread, subject: Subject) -> object:
    """What a step was given: its input, or that of the call that it answers."""
    action = subject.action
    if action.input is not None:
        return action.input
    # A call that is not at hand may have had any input, so its id stands for it.
    return [thread.asked.get(call, call) for call in action.parents] or thread.asked.get(action.follows or "")


def _acknowledges(output: object) -> bool:
    """Whether a tool only says that it has done its work, which it says alike for any work."""
    text = str(output)
    return output is None or (len(text) <= _DONE_LENGTH and _DONE.search(text) is not None)


def check_loop(threads: Threads, repeats: int, subject: Subject) -> Suspicion | None:
    action = subject.action
    if action.thread is None or not action.name or action.kind == "tool_call":
        return None
    if action.input is None and action.output is None:
        return None
    thread = threads.of(subject)
    steps = thread.steps
    given = _asked(thread, subject) if subject.tool else action.input
    steps.append(checksum((action.name, given, action.output, None if subject.message else action.ops)))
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
    action = subject.action
    if action.thread is None:
        return None
    thread = threads.of(subject)
    # A step that writes state makes progress, whatever its tools have said.
    writes = subject.message is None and bool(action.ops)
    if subject.tool is None:
        # After an error, what it writes may only be the count of its attempts.
        if writes and not thread.failures:
            thread.stalled = 0
        return None
    answer = checksum(action.output)
    exchange = checksum((subject.tool, _asked(thread, subject), answer))
    again = exchange in thread.answers
    unmoved = thread.latest.get(subject.tool) == answer and not _acknowledges(action.output)
    thread.stalled = thread.stalled + 1 if subject.failed or ((again or unmoved) and not writes) else 0
    put(thread.latest, subject.tool, answer)
    if not again:
        thread.answers = [*thread.answers[1 - _ANSWERS_KEPT :], exchange]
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
    put(failures, tool, count)
    if count != budget + 2:
        return None
    last = clip(str(subject.content), 120)
    return Suspicion(0.6, f"{tool} has failed {count} times in a row, past the budget of {budget} retries: {last}")
