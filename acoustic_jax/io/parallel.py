"""Processing many files in threads, and reporting all the bad ones together."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

from acoustic_jax.errors import UserError, fault


def map_files[T, U](function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yields `function(item)` in order, computed in threads only a few items ahead.

    After a `UserError` nothing more is yielded, but every item is tried, so one error names all.
    """
    workers = min(os.cpu_count() or 1, 16)
    faults: dict[str, None] = {}
    pending: deque[Future[U]] = deque()

    def drain(keep: int) -> Iterator[U]:
        while len(pending) > keep:
            try:
                result = pending.popleft().result()
            except UserError as error:
                faults.update(dict.fromkeys(error.args))
            else:
                if not faults:
                    yield result

    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            yield from drain(2 * workers)
        yield from drain(0)
    if faults:
        raise UserError(*faults)


def try_each[T, U](
    function: Callable[[T], U], items: Iterable[T], label: str
) -> list[U | UserError]:
    """Returns each item's result or `UserError`. `label` is the title of the progress bar."""

    def attempt(item: T) -> U | UserError:
        try:
            return function(item)
        except UserError as error:
            return error

    return list(map_files(attempt, tqdm(items, label, unit="clip", delay=2)))


def map_good_files[T, U](function: Callable[[T], U], items: Iterable[T], label: str) -> list[U]:
    """Returns the successful items' results, and reports each `UserError` through `fault`."""
    results = try_each(function, items, label)
    fault(*(str(result) for result in results if isinstance(result, UserError)))
    return [result for result in results if not isinstance(result, UserError)]
