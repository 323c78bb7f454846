import itertools

import pytest
from report.generated_runs import store_run


@pytest.fixture
def make_run(tmp_path):
    """Call with the arguments of `store_run`, less the folder."""
    numbers = itertools.count(1)

    def make(play=None, *, seed=None, **options):
        number = next(numbers)
        return store_run(tmp_path / f"run{number}", play, seed=seed or number, **options)

    return make
