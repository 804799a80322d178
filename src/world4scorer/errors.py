"""The errors and warnings that `w4s` shows to users without a traceback."""

from collections.abc import Collection
from tokenize import TokenError

# What NumPy raises on a damaged .npy file. It reads the header as Python.
NPY_ERRORS = (ValueError, TypeError, EOFError, SyntaxError, TokenError)


class InputError(ValueError):
    """A file or argument cannot be used. The message says what came, what was expected and what to do."""


class PlanWarning(UserWarning):
    """Plans can be scored, but look as if they follow other conventions."""


def some(tokens: Collection[str]) -> str:
    """The first few, for a message."""
    first = ", ".join(list(tokens)[:5])
    return f"{first} and {len(tokens) - 5} more" if len(tokens) > 5 else first
