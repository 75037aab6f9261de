"""The one error that users see."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class WafertoolError(Exception):
    """The job cannot be done. The message names the file, the cause and the way out."""


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Blame `path` for whatever a decoder raises: each library has its own exceptions for a damaged file."""
    if not path.exists():
        raise WafertoolError(f"{path}: no such file. Check the path.")
    try:
        yield
    except (WafertoolError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise WafertoolError(f"{path}: cannot be read as {what} ({cause}). Copy or export it again.") from error


def attempt[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | WafertoolError:
    """The result, or the reason why there is none."""
    try:
        return function(item)
    except WafertoolError as error:
        return error
