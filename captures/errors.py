"""Expected failures in reading and recording captures."""


class CaptureError(ValueError):
    """A file or a request that cannot be used: exit status 2."""


class RecordingError(RuntimeError):
    """A recording could not start or broke off: exit status 1."""
