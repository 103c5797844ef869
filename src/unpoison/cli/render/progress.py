"""Progress, on stderr and only at a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from unpoison.cli.render import output
from unpoison.core.progress import Progress, quiet


@contextmanager
def showing(first_activity: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield quiet
        return
    from rich import progress as bars

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=output.console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        current, task = first_activity, bar.add_task(first_activity, total=None)

        def progress(activity: str, done: int, total: int) -> None:
            nonlocal current, task
            if activity != current:
                bar.remove_task(task)
                current, task = activity, bar.add_task(output.safe(str(activity)), total=None)
            bar.update(task, completed=done, total=total or None)

        yield progress
