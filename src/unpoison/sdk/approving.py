"""Waiting for a person."""

from contextlib import suppress
from typing import Any

from unpoison.core.action import Action, Op
from unpoison.core.errors import Rejected, Unavailable
from unpoison.core.own import APPROVALS
from unpoison.sdk.step import BaseStep
from unpoison.sdk.waiting import Pauses
from unpoison.storage import approvals
from unpoison.storage.approvals import Request
from unpoison.storage.reading import read_key

_POLL_SECONDS = 0.05


def approval(step: BaseStep, seconds: float, **shown: Any) -> Pauses:
    """Returns once approved. Raises `Rejected`, or `Tainted` if a recovery takes what the step rests on."""
    store, agent = step._store, step._action.agent
    request = Request(id=store.clock.secret()[:12], agent=agent, until=store.clock.now() + seconds, **shown)
    what = f"the {request.kind} {request.name or step.id!r}"

    def post() -> None:
        ops = (Op("set", request.id, request),)
        step._publish_beside(
            Action(v=1, id=store.clock.secret()[:20], partition=APPROVALS, agent=agent, kind="approval", ops=ops)
        )

    post()
    try:
        while (answer := approvals.answer_to(store, request.id)) is None:
            if store.clock.now() > request.until:
                raise Rejected(f"nobody approved {what} within {seconds:g} s, so it was dropped.")
            if read_key(store, (APPROVALS, request.id))[1] is None:
                post()  # A recovery has removed the request, and will refuse this one for the same reason.
            yield _POLL_SECONDS
    finally:
        with suppress(Unavailable):  # The replayer withdraws it once it has expired.
            approvals.withdraw(store, request)
    if not answer.approved:
        raise Rejected(f"{answer.by or 'an operator'} rejected {what}" + (f": {answer.why}" if answer.why else "."))
