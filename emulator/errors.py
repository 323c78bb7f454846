"""The two kinds of expected failure. The command line prints either as one message, with no traceback."""


class InputError(ValueError):
    """Bad input, and nothing was changed: exit status 2."""


class RunError(RuntimeError):
    """It ran and something failed: exit status 1."""
