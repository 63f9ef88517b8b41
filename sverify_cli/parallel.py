"""Threads for bulk work. Arrow, NumPy, StringZilla and hashlib all release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a batch, so the cap also bounds memory.
THREADS = min(os.cpu_count() or 1, 8)
_AHEAD = THREADS + 2  # The threads go on while the consumer writes a row group.


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on several threads, never more than a few items ahead of the consumer."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:
        yield from map(work, first)
        return

    from concurrent.futures import Future, ThreadPoolExecutor

    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in chain(first, remaining):
            running.append(pool.submit(work, item))
            if len(running) > _AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def for_each(work: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Do the work for its effect, on several threads."""
    deque(ordered_map(work, items), maxlen=0)


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do the work on another thread, beside a block that has no use for all cores. Its error is raised at the end."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        yield
        running.result()
