"""Working through many files in threads, where one bad file does not hide the others."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

from acoustic_jax.errors import UserError, fault


def map_files[T, U](function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Maps in threads, in order and only a few items ahead.

    After a fault nothing more is yielded, but every item is tried, so one message names them all.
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
    """Each item's result, or the `UserError` that it raised."""

    def attempt(item: T) -> U | UserError:
        try:
            return function(item)
        except UserError as error:
            return error

    return list(map_files(attempt, tqdm(items, label, unit="clip", delay=2)))


def map_good_files[T, U](function: Callable[[T], U], items: Iterable[T], label: str) -> list[U]:
    """The results for the items that raise no `UserError`. Each of the others is a `fault`."""
    results = try_each(function, items, label)
    fault(*(str(result) for result in results if isinstance(result, UserError)))
    return [result for result in results if not isinstance(result, UserError)]
