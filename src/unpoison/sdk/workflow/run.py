"""One run of a workflow. An attempt's durable order: open its saga, note it, work, checkpoint, close the saga."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict

from msgspec.structs import replace

from unpoison.client.reader import read_key
from unpoison.core import sagas
from unpoison.core.action import Op
from unpoison.core.errors import Escalated, Refused, Unavailable
from unpoison.core.fold import same
from unpoison.core.values import from_plain, to_plain
from unpoison.sdk.current import find_step
from unpoison.sdk.names import name_of
from unpoison.sdk.saga import Saga, ending_of
from unpoison.sdk.step import BaseStep
from unpoison.sdk.thread import BaseThread
from unpoison.sdk.workflow.attempts import Choice, Tried, choose
from unpoison.sdk.workflow.changes import applied
from unpoison.sdk.workflow.checkpoints import Checkpoints, Earlier, checkpoint_id, decoded
from unpoison.sdk.workflow.driver import Misuse, Work
from unpoison.sdk.workflow.stages import Attempt, Failure, Invalid, Stage, WorkflowOutcome

Stages = Iterable[Stage | Callable[[Attempt], Any]]


class Settings(TypedDict, total=False):
    goal: Any
    max_attempts: int | None
    keep: int | None
    lease: float


class Workflow:
    def __init__(
        self,
        thread: Callable[[str], BaseThread],
        name: str,
        stages: Stages,
        *,
        goal: Any = None,
        max_attempts: int | None = None,
        keep: int | None = None,
        lease: float = 30,
    ) -> None:
        for what, count in (("max_attempts", max_attempts), ("keep", keep)):
            if count is not None and (not isinstance(count, int) or count < 1):
                raise Refused(f"`{what}` is a whole number from 1 up, and {count!r:.80} is none.")
        self._name = name_of(name, "workflow's name")
        self._thread, self._partition = partial(thread, name), f"workflow/{self._name}"
        self._stages = [stage if isinstance(stage, Stage) else Stage(stage) for stage in stages]
        self._goal, self._max_attempts, self._keep, self._lease = goal, max_attempts, keep, lease
        self._store = self._thread()._store

    def run(self) -> Work[WorkflowOutcome]:
        chain = yield from self._load()
        while chain.done < len(self._stages):
            stage = self._stages[chain.done]
            tried = self._tried(chain)
            if unended := [one for one in tried if one.end is None]:
                yield from self._bury(chain, unended[0])
            elif (choice := choose(stage, tried, self._max_attempts)) is None:
                failures = self._failures(chain, tried)
                raise Escalated(
                    f"the workflow {self._name!r} has no attempt left at its stage {stage._title!r}, and stands after "
                    f"{chain.done} of {len(self._stages)} stages. The last failure: {failures[-1].reason}",
                    self._outcome(chain, failures),
                )
            elif (yield from self._attempt(chain, stage, choice, self._failures(chain, tried))):
                continue
            chain = yield from self._load()
        return self._outcome(chain, [])

    def _outcome(self, chain: Checkpoints, failures: list[Failure]) -> WorkflowOutcome:
        if chain.saga and (caller := find_step()) and caller._store is self._store:
            caller.uses(checkpoint_id(chain.saga))
        completed = [stage._title for stage in self._stages[: chain.done]]
        return WorkflowOutcome(from_plain(chain.state), completed, chain.degraded, failures)

    def _load(self) -> Work[Checkpoints]:
        self._store.catch_up()
        chain = Checkpoints(self._store, self._partition)
        if chain.saga and self._lease_of(chain.saga) is not None:
            # Its process may have died between the checkpoint and the close, and then it will not stand.
            yield from self._outwait(chain.saga)
            chain = Checkpoints(self._store, self._partition)
        for stored in chain.kept:
            if [stage._title for stage in self._stages[stored.number - 1 : stored.number]] != [stored.stage]:
                raise Refused(
                    f"stage {stored.number} of the workflow {self._name!r} was {stored.stage!r}, and now is not. "
                    "Give it the same stages, or another name."
                )
        return chain

    def _lease_of(self, saga: str) -> bytes | None:
        return read_key(self._store, (sagas.SAGAS, saga))[1]

    def _elsewhere(self) -> Misuse:
        return Misuse(f"the workflow {self._name!r} is running elsewhere. Let that end, or use another name.")

    def _outwait(self, saga: str) -> Work[sagas.Ending]:
        store, lease = self._store, self._lease_of(saga)
        deadline = max(sagas.until_of(lease) if lease else 0, store.clock.now()) + store.timeout_seconds

        def check() -> None:
            if self._lease_of(saga) not in (lease, None):
                raise self._elsewhere()
            if store.clock.now() > deadline:
                raise Unavailable(f"no replayer has cleaned up the last run of {self._name!r}. Check that one runs.")

        return (yield from ending_of(self._thread()._context, saga, check))

    def _bury(self, chain: Checkpoints, tried: Tried) -> Work[None]:
        """End the record of an attempt whose process did not."""
        ending = yield from self._outwait(tried.saga)
        if not chain.overtaken() and tried in self._tried(chain):
            died = ending.recovery == tried.saga
            self._note(
                chain.done + 1, replace(tried, end="interrupted" if died else "void", reason="it was interrupted")
            )

    def _tried(self, chain: Checkpoints) -> list[Tried]:
        data = read_key(self._store, (self._partition, f"attempts/{chain.done + 1}"))[1]
        latest = {one.saga: one for one in decoded(data or b"[]", list[Tried], self._partition)}
        return [one for one in latest.values() if one.after == chain.saga and one.end != "void"]

    def _failures(self, chain: Checkpoints, tried: list[Tried]) -> list[Failure]:
        title = self._stages[chain.done]._title
        return [
            Failure(title, from_plain(one.strategy), one.reason, from_plain(applied(chain.state, one.partial)))
            for one in tried
        ]

    def _write(self, thread: BaseThread, kind: str, name: str, id: str | None, uses: list[str], ops: list[Op]) -> None:
        step = thread._begin(BaseStep, name, self._partition, kind, None, id)
        step.uses(*uses)
        step._ops += ops
        thread._commit(step)

    def _note(self, number: int, tried: Tried) -> None:
        """It has no links: `after` says whether it still counts."""
        op = Op("append", f"attempts/{number}", tried)
        self._write(self._thread(), "attempt", self._stages[number - 1]._title, None, [], [op])

    def _attempt(self, chain: Checkpoints, stage: Stage, choice: Choice, failures: list[Failure]) -> Work[bool]:
        """Returns whether `chain` has gained a checkpoint. If not, it must be loaded again."""
        thread, before = self._thread(), chain.state
        saga = Saga(thread, f"{self._name}: {stage._title}", self._lease)
        saga.basis = (checkpoint_id(chain.saga),) if chain.saga else ()
        attempt = Attempt(thread, self._goal, from_plain(before), from_plain(choice.strategy), failures)
        tried = Tried(v=1, saga=saga.id, after=chain.saga, strategy=choice.strategy, degraded=choice.degraded)
        number = chain.done + 1
        # The stage is part of its checkpoint, so a recovery that takes the one leaves no half of the other.
        saga.open(part_of=checkpoint_id(saga.id))
        try:
            self._note(number, tried)
            if self._tried(chain)[len(failures) :][:1] != [tried] or chain.overtaken():
                self._note(number, replace(tried, end="void"))
                raise self._elsewhere()
            state = yield from self._work(chain, stage, attempt, choice.degraded)
            ops = chain.add(stage._title, saga.id, state, choice.degraded, self._keep)
            ops.append(Op("delete", f"attempts/{number}"))
            self._write(thread, "checkpoint", stage._title, checkpoint_id(saga.id), list(saga.steps), ops)
        except BaseException as error:
            if isinstance(error, GeneratorExit):
                saga.abandon()
                raise
            yield from saga.take_back(error)
            if isinstance(error, Misuse | Unavailable) or not isinstance(error, Exception):
                raise
            self._note(number, tried.ended_by(error, before, attempt.state))
            return False
        with suppress(Refused):  # It was taken back, and the next turn finds out by whom.
            yield from saga.close()
            return True
        return False

    def _work(self, chain: Checkpoints, stage: Stage, attempt: Attempt, degraded: bool) -> Work[dict[str, Any]]:
        if (result := (yield partial(stage.degrade if degraded and stage.degrade else stage.run, attempt))) is not None:
            attempt.state = result
        if not isinstance(state := to_plain(attempt.state, "the state"), dict):
            raise Invalid(f"the state must be a mapping or a model, and is a {type(attempt.state).__qualname__}")
        if not degraded and same(state, chain.state):
            raise Invalid("it made no progress: the state is that of the last checkpoint")
        yield from stage._validate(state, self._goal, Earlier(chain, self._keep), degraded)
        return state
