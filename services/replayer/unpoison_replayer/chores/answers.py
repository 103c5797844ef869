"""Keeps operators' answers to requests for approval, and shows them to the agents that wait."""

import msgspec

from unpoison.core.commands import AnswerRequest
from unpoison.core.errors import Refused
from unpoison.history import sealed
from unpoison.history.store import Store
from unpoison.records import approvals
from unpoison.records.approvals import Answer, answer_name
from unpoison.storage.board import notes

_GRACE_SECONDS = 60
_RECHECK_SECONDS = 5


class Answers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._checked: dict[str, float] = {}

    def answer(self, command: AnswerRequest) -> dict[str, object]:
        store = self._store
        store.catch_up()
        request = next((found for found in approvals.requests(store) if found.id == command.request), None)
        if request is None or request.until < store.clock.now():
            raise Refused(
                f"no request {command.request!r} is waiting: it may have expired. `unpoison approvals` lists them."
            )
        if request.gate and command.command == "approve":
            raise Refused(
                f"the request {request.id!r} waits on a quarantine, which no approval lifts. `unpoison findings` shows "
                "how to dismiss the finding or to recover its action."
            )
        mine = Answer(approved=command.command == "approve", by=command.by, why=command.why, time=store.clock.now())
        answer = sealed.decide(store.objects, answer_name(request.id), mine)
        if answer.approved != mine.approved:
            raise Refused(f"the request was {'approved' if answer.approved else 'rejected'} already, by {answer.by!r}.")
        self._checked[request.id] = store.clock.ticks()
        store.board.post(notes.answer(request.id), msgspec.json.encode(answer))
        return {"request": request.id, "approved": answer.approved}

    def step(self) -> None:
        """Posts answers again that the board has lost, and clears away what nobody waits for."""
        store, now = self._store, self._store.clock.ticks()
        requests = {request.id: request for request in approvals.requests(store)}
        for gone in self._checked.keys() - requests.keys():
            store.board.post(notes.answer(gone), None)
            del self._checked[gone]
        for request in requests.values():
            if request.until + _GRACE_SECONDS < store.clock.now():
                approvals.withdraw(store, request)
            elif request.id not in self._checked or now - self._checked[request.id] > _RECHECK_SECONDS:
                self._checked[request.id] = now
                if answer := sealed.load(store.objects, answer_name(request.id), Answer):
                    store.board.post(notes.answer(request.id), msgspec.json.encode(answer))
