"""The errors and warnings that `w4s` shows to users without a traceback."""


class InputError(ValueError):
    """A file or argument cannot be used. The message says what came, what was expected and what to do."""


class PlanWarning(UserWarning):
    """Plans can be scored, but look as if they follow other conventions."""
