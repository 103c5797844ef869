"""What the user gives a workflow, and what it hands back."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from unpoison.core.commands import explain
from unpoison.core.errors import Refused
from unpoison.core.fold import same
from unpoison.core.values import from_plain, to_plain

Call = Callable[[], Any]
"""A function of the user's, for the driver to call. Its result is sent back, or its error thrown in."""


class Invalid(Exception):
    """A stage's state may not become a checkpoint."""


@dataclass(frozen=True)
class Failure:
    """An attempt at a stage that did not pass."""

    stage: str
    """The stage's name."""
    strategy: Any
    """The strategy that the attempt was given."""
    reason: str
    """The error, or what the validator said."""
    partial: dict[str, Any]
    """The state as the attempt left it."""


@dataclass
class Attempt:
    """One try at a stage of a workflow. The stage's function is given it."""

    thread: Any
    """A new `Thread`, or `AsyncThread`, for the attempt's steps. They are taken back if the attempt fails."""
    goal: Any
    """The `goal` that the workflow was given."""
    state: dict[str, Any]
    """A copy of the last checkpoint's state. Change it, or return a new one."""
    strategy: Any
    """The one of the stage's `strategies` to try now."""
    failures: list[Failure]
    """The earlier attempts at this stage."""


@dataclass(frozen=True)
class WorkflowOutcome:
    """How far a workflow got."""

    state: dict[str, Any]
    """The state of the last checkpoint."""
    completed: list[str]
    """The names of the stages that passed, in order."""
    degraded: list[str]
    """The names of the stages that passed only by their `degrade`."""
    failures: list[Failure]
    """The attempts at the stage that could not pass. Empty if the workflow finished."""


@dataclass(frozen=True)
class Stage:
    """One stretch of a workflow, with the validators of its checkpoint.

    A validator passes by returning a true value. A string is the reason why it does not.
    """

    run: Callable[[Attempt], Any]
    """Does the work. It is given an `Attempt`, and changes its `state` or returns a new one."""
    _: KW_ONLY
    name: str | None = None
    """The stage's name, by default that of `run`."""
    schema: Any = None
    """What the state must fit: a pydantic model, or any type that pydantic validates."""
    check: Callable[[Any], Any] | None = None
    """A validator that is given the state."""
    consistent: Callable[[Any, Any, Any], Any] | None = None
    """A validator that is given the state, the goal, and the states of the earlier checkpoints."""
    strategies: Sequence[Any] = (None,)
    """Different JSON values, one for each attempt. Without them, a stage that fails is not tried again."""
    degrade: Callable[[Attempt], Any] | None = None
    """Runs when no strategy is left. It is spared `check`, and need not make progress."""

    def __post_init__(self) -> None:
        if not callable(self.run):
            raise Refused(f"a stage is a function or a `Stage` of one, and {self.run!r:.80} is neither.")
        if isinstance(self.strategies, str | Iterator) or not (strategies := self._plain_strategies()):
            raise Refused(f"the stage {self._title!r} needs a list of at least one strategy.")
        if any(same(one, other) for at, one in enumerate(strategies) for other in strategies[:at]):
            raise Refused(f"the stage {self._title!r} lists a strategy twice, and a retry must differ.")

    @property
    def _title(self) -> str:
        return self.name or str(getattr(self.run, "__name__", "stage"))

    def _plain_strategies(self) -> list[Any]:
        return [to_plain(strategy, f"a strategy of {self._title!r}") for strategy in self.strategies]

    def _validate(self, state: Any, goal: Any, earlier: Sequence[Any], degraded: bool) -> Generator[Call, Any, None]:
        """Each validator gets a copy of the plain `state`."""
        if self.schema is not None:
            try:
                TypeAdapter(self.schema).validate_python(from_plain(state))
            except ValidationError as error:
                raise Invalid(f"it does not fit the schema: {explain(error)}") from None
        if self.check and not degraded:
            _raise_if_rejected("the check", (yield partial(self.check, from_plain(state))))
        if self.consistent:
            _raise_if_rejected(
                "the consistency check", (yield partial(self.consistent, from_plain(state), goal, earlier))
            )


def _raise_if_rejected(validator: str, answer: Any) -> None:
    if isinstance(answer, str) or not answer:
        raise Invalid(f"{validator} said: {answer}" if answer else f"{validator} returned {answer!r}")
