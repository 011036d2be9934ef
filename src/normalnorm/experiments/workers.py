"""Making a list of runs, several at once if asked, behind one progress bar."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from joblib import Parallel, delayed

from normalnorm._progress import progress_bar

T = TypeVar("T")


def run_all(tasks: Sequence[Callable[[], T]], *, workers: int = 1, progress: bool) -> list[T]:
    """Call each task, and return their results in the same order.

    One worker is this process. More are processes of their own, and -1 is one for each core.
    """
    calls = (delayed(_work)(index, task, os.getpid()) for index, task in enumerate(tasks))
    results = {}
    # Arms differ in cost, so the time left comes from the mean over all finished runs.
    with progress_bar(
        total=len(tasks), unit="run", smoothing=0, leave=True, disable=not progress
    ) as bar:
        for index, result in Parallel(workers, batch_size=1, return_as="generator_unordered")(
            calls
        ):
            results[index] = result
            bar.update()
    return [results[index] for index in range(len(tasks))]


def _work(index: int, task: Callable[[], T], caller: int) -> tuple[int, T]:
    parent = multiprocessing.parent_process()
    if parent and parent.pid == caller:
        _end_with(caller)
    return index, task()


@cache
def _end_with(parent: int) -> None:
    """Stop this worker when its parent dies, or it would write beside the command's next try."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # Elsewhere an orphan is given no new parent.
        threading.Thread(target=watch, daemon=True).start()
