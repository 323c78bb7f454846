"""The difference of two conditions whose variances differ."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from laglab.analysis.regression.choice import choose_model
from laglab.analysis.regression.design import build_design
from laglab.analysis.regression.factorial import analyze_factorial
from laglab.analysis.regression.sample import Factor, Sample


@pytest.mark.parametrize("noisy_sd", [8, 500])
def test_a_noisy_condition_against_a_quiet_one_is_welchs_test(noisy_sd):
    values = pd.DataFrame({"a": [9.0, 10.2, 11.1], "b": [12.5, 11.0, 12.9], "c": noisy_sd * np.array([3, 1.2, 2.1])})
    y, condition = values.to_numpy().ravel(), np.tile(values.columns.to_numpy(object), 3)
    sample = Sample(np.zeros(9), y, factors=[Factor("condition", condition)], block=np.repeat(range(3), 3))
    design = build_design(sample, choose_model(sample.measure, y))
    theirs = stats.ttest_ind(values["c"], values["a"], equal_var=False)
    for ours in (design.fit([]).coefficient(2), analyze_factorial(design).contrasts[1].difference):
        assert [ours.df, ours.p, ours.low, ours.high] == pytest.approx(
            [theirs.df, theirs.pvalue, *theirs.confidence_interval()]
        )
