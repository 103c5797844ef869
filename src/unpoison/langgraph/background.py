"""Work that a node or a tool starts, and that goes on after it has ended, as with langmem's `ReflectionExecutor`."""

import threading
from uuid import UUID

from unpoison.langgraph.tasks import Task
from unpoison.sdk.recorder.access import has_ended


class Background:
    """Such work still has the config of the task that started it. What it does is recorded as a part of that task."""

    def __init__(self) -> None:
        self._ended: dict[UUID | str | None, Task] = {}
        self._sequels: dict[str, Task] = {}
        self._lock = threading.Lock()

    def note_end(self, run_id: UUID, task: Task) -> None:
        self._ended[run_id] = self._ended[task.namespace] = task

    def find(self, run_id: UUID | None, namespace: str) -> Task | None:
        """A runnable that is begun in the background has an id that nobody has heard of, but its task's namespace."""
        task = self._ended.get(run_id)
        while task is None and namespace:
            task, namespace = self._ended.get(namespace), namespace.rpartition("|")[0]
        return task and self.step_of(task)

    def step_of(self, task: Task) -> Task:
        if not has_ended(task):
            return task
        with self._lock:
            if task.id not in self._sequels:
                self._sequels[task.id] = task.sequel()
            return self._sequels[task.id]
