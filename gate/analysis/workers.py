"""Spreads the detector's work over several cores, in order and in bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack

from gate.analysis.judging import Judgement
from gate.analysis.outputs import Output

DEFAULT_JOBS = min(4, os.cpu_count() or 1)
"""One process reads, and cannot keep many more than this busy."""
START_AFTER_CHARS = 10_000_000
"""A smaller input is done before the workers would have started."""
MIN_CHARS = 4_000
"""A shorter output is quicker to judge than to send."""
MAX_WAITING = 64


def judged(
    outputs: Iterable[Output], judge: Callable[[Output], Judgement], jobs: int
) -> Iterator[tuple[Output, Judgement]]:
    """`judge` must be picklable."""
    waiting: deque[tuple[Output, Judgement | Future[Judgement]]] = deque()
    pool, seen = None, 0
    with ExitStack() as stack:
        for output in outputs:
            seen += (chars := output.chars)
            if jobs > 1 and chars >= MIN_CHARS and seen >= START_AFTER_CHARS:
                pool = pool or stack.enter_context(_pool(jobs))
                waiting.append((output, pool.submit(judge, output)))
            else:
                waiting.append((output, judge(output)))
            while waiting and (len(waiting) > MAX_WAITING or isinstance(waiting[0][1], Judgement)):
                yield _settled(*waiting.popleft())
        yield from (_settled(*item) for item in waiting)


def _settled(output: Output, result: Judgement | Future[Judgement]) -> tuple[Output, Judgement]:
    return output, result if isinstance(result, Judgement) else result.result()


def _pool(jobs: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
