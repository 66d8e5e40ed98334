"""The error for a user's mistake, which the command line prints without a traceback."""

import contextlib
import contextvars
import os
import re
import signal
from collections.abc import Iterable, Iterator, Mapping

_noted: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("faults", default=None)


class UserError(ValueError):
    """Bad input. Each of its `args` is one message, naming the file or key and the cause."""

    def __str__(self) -> str:
        return self.describe(50)

    def describe(self, limit: int) -> str:
        """Returns the first `limit` messages, one to a line."""
        heading = f"{len(self.args)} faults:\n  " if len(self.args) > 1 else ""
        return heading + listing(self.args, limit, "\n  ")


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal, and has saved. The argument is the signal's number."""


def exit_status(error: BaseException) -> int:
    """Returns the process's exit status for an error: 1, or 128 plus a signal's number."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + (error.args[0] if isinstance(error, Interrupted) else signal.SIGINT)
    return 1


def fault(*messages: str) -> None:
    """Raises the messages, if any, as a `UserError`; inside `all_faults`, only collects them."""
    if (noted := _noted.get()) is not None:
        noted += messages
    elif messages:
        raise UserError(*messages)


@contextlib.contextmanager
def carrying_on() -> Iterator[None]:
    """Passes the block's `UserError` to `fault`, so that inside `all_faults` work continues."""
    try:
        yield
    except UserError as error:
        fault(*error.args)


@contextlib.contextmanager
def all_faults() -> Iterator[list[str]]:
    """Collects the block's `fault` messages in the list it yields, and raises them at the end."""
    noted: list[str] = []
    token = _noted.set(noted)
    try:
        with carrying_on():
            yield noted
    finally:
        _noted.reset(token)
    if noted:
        raise UserError(*dict.fromkeys(noted))


@contextlib.contextmanager
def named_failure(what: str) -> Iterator[None]:
    """Turns any exception into a `UserError` whose message starts with `what`.

    Some libraries report a full disk or an unreadable file by an exception of any type.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        code = re.search(r"os_error_code='(\d+)'", str(error))  # At the end of Orbax's long text.
        cause = os.strerror(int(code[1])) if code else str(error).partition("\n")[0][:300]
        raise UserError(f"{what}: {cause or repr(error)}") from error


def listing(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """Joins the first `limit` items, and says how many more there are."""
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + more)


def choose[T](options: Mapping[str, T], name: str, what: str) -> T:
    """Returns `options[name]`, or raises an error that lists the valid names for `what`."""
    if name not in options:
        raise UserError(f"{what} is {name!r}; expected one of: {', '.join(options)}")
    return options[name]
