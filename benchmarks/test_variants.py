"""What options and harder data cost, beside the plain call on the same shape."""

import pytest

from harness import problems
from harness.subject import ols_call

VARIANTS = {
    "intercept": (problems.with_intercept, 1.3),
    "weights": (problems.with_weights, 1.3),
    "ill_conditioned": (problems.with_ill_conditioned, 1.5),
    "correlated": (problems.with_correlated_columns, None),
}


@pytest.mark.shapes(*problems.CPU_SHAPES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(measure, stopwatch, problem, library, variant):
    vary, target = VARIANTS[variant]
    varied = vary(problem)
    row = measure(varied, ols_call(varied, library))
    row.cost("plain", stopwatch.time(ols_call(problem, library)), at_most=target)
