"""The columns in which a run's own tables say what cut a trial off, so that they can be fitted without the run."""

TIMED_OUT = "timed_out_after_s"  # where any trial failed: the timeout, for those that it cut off


def limit_column(outcome: str) -> str:
    """The column of an outcome's stated limit, which is there if any trial reached it."""
    return f"limit_of_{outcome}"
