"""The errors and warnings that `w4s` shows to users without a traceback."""

from tokenize import TokenError

# What NumPy raises on a damaged .npy file. It reads the header as Python.
NPY_ERRORS = (ValueError, TypeError, EOFError, SyntaxError, TokenError)


class InputError(ValueError):
    """A file or argument cannot be used. The message says what came, what was expected and what to do."""


class PlanWarning(UserWarning):
    """Plans can be scored, but look as if they follow other conventions."""
