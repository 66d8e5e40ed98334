"""The error for a user's mistake, which the command line prints without a traceback."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class UserError(ValueError):
    """Bad input. The message names the file or key, and the cause."""


def listing(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """Joins the first `limit` items, and says how many more there are."""
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + more)


def choose(options: Mapping[str, T], name: str, what: str) -> T:
    """Looks `name` up, or says which names `what` may take."""
    if name not in options:
        raise UserError(f"{what} is {name!r}; expected one of: {', '.join(options)}")
    return options[name]
