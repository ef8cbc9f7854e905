"""The accuracy promise and NumPy's answers, over method x dtype x shape x conditioning."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxols import ols
from jaxols.core import eager
from jaxols.core.plan import PLANS
from tests.support import (
    assert_close,
    assert_promise,
    conditioned,
    numpy_fits,
    promise_ratios,
    with_ones,
)

BATCH = 13


class Shape(NamedTuple):
    n: int
    k: int
    outcomes: int | None = None
    intercept: bool = True
    weighted: bool = False


# One for each cross-product kernel. No row count divides into tiles or vectors.
SHAPES = {
    "few columns": Shape(37, 3),
    "more columns, no intercept": Shape(139, 8, intercept=False),
    "many outcomes, weights": Shape(45, 4, outcomes=2, weighted=True),
}
DIGITS = {np.float64: 12, np.float32: 5}


@cache
def following(device):
    return eager._Stepwise(PLANS[device])


class Cell(NamedTuple):
    method: str
    dtype: type
    shape: Shape
    device: str | None = None
    """An accelerator whose plan the CPU is to follow. A TPU's has no float64."""

    def fit(self, rng, X, y):
        """The fit of X and y (batch, outcomes, n), and its data in the layout of its batch."""
        X, y = X.astype(self.dtype), y.astype(self.dtype)
        weights = None
        if self.shape.weighted:
            weights = (10 ** rng.uniform(-2, 2, X.shape[:2])).astype(self.dtype)
        given = np.ascontiguousarray(y.mT) if self.shape.outcomes else y[:, 0]
        with pytest.MonkeyPatch.context() as patch:
            if self.device:
                patch.setattr(eager, "_ONE_CORE", following(self.device))
            intercept = self.shape.intercept
            fit = ols(X, given, intercept=intercept, weights=weights, method=self.method)
        assert fit.coef.dtype == fit.stderr.dtype == fit.rss.dtype == self.dtype
        if self.shape.outcomes:
            return fit, X[:, None], y, None if weights is None else weights[:, None]
        return fit, X, given, weights

    def check(self, rng, members):
        labels, X, y = zip(*members, strict=True)
        fit, X, y, weights = self.fit(rng, np.array(X), np.array(y))
        assert_promise(fit, X, y, intercept=self.shape.intercept, weights=weights, labels=labels)

    def draw(self, rng, condition=1.0, noise=1.0):
        X = conditioned(rng, self.shape.n, self.shape.k, condition)
        return X, self.respond(rng, X, noise)

    def respond(self, rng, X, noise):
        m = self.shape.outcomes or 1
        signal = rng.normal(size=(m, self.shape.k)) @ X.T + self.shape.intercept
        return signal + noise * rng.normal(size=signal.shape)


def grid(*methods, devices=("tpu", "gpu")):
    cells = {
        f"{method}-{dtype.__name__}-{name}": Cell(method, dtype, shape)
        for method in methods
        for dtype in DIGITS
        for name, shape in SHAPES.items()
    }
    for device, dtype, names in (
        ("tpu", np.float32, list(SHAPES)),
        ("gpu", np.float64, ["few columns"]),
    ):
        for name in names if device in devices else ():
            cells[f"{device}-{name}"] = Cell("auto", dtype, SHAPES[name], device)
    return pytest.mark.parametrize("cell", cells.values(), ids=cells, scope="module")


seeds = st.integers(0, 2**32 - 1)


@grid("auto", "qr")
class TestPromise:
    @settings(max_examples=3)
    @given(seed=seeds, quiet=st.floats(0, 1))
    def test_every_condition_number(self, cell, seed, quiet):
        rng, digits = np.random.default_rng(seed), DIGITS[cell.dtype]
        noise = 10 ** (-quiet * digits)
        conditions = np.logspace(0, digits, BATCH)
        cell.check(rng, [(c, *cell.draw(rng, c, noise)) for c in conditions])

    @settings(max_examples=3)
    @given(seed=seeds, hardness=st.floats(0, 1))
    def test_near_perfect_fits(self, cell, seed, hardness):
        rng, digits = np.random.default_rng(seed), DIGITS[cell.dtype]
        noises = [*np.logspace(0, -digits - 4, BATCH - 1), 0]
        cell.check(rng, [(s, *cell.draw(rng, 10 ** (hardness * digits), s)) for s in noises])

    def test_outcomes_that_are_nearly_all_noise(self, cell, rng):
        members = []
        for size in np.logspace(0, DIGITS[cell.dtype], BATCH):
            X, y = cell.draw(rng, condition=10)
            A = with_ones(X) if cell.shape.intercept else X
            noise = y - (A @ np.linalg.lstsq(A, y.T)[0]).T
            members.append((size, X, y + size * noise))
        cell.check(rng, members)

    @pytest.mark.parametrize("shifted", ["X", "y", "both"])
    def test_large_offsets(self, cell, rng, shifted):
        members = []
        for offset in np.logspace(1, DIGITS[cell.dtype] - 1, BATCH):
            X, y = cell.draw(rng, noise=0.1)
            members.append((offset, X + offset * (shifted != "y"), y + offset * (shifted != "X")))
        cell.check(rng, members)

    @pytest.mark.parametrize(("condition", "noise"), [(1, 1e-4), (1e4, 1)])
    def test_squares_that_overflow_or_underflow(self, cell, rng, condition, noise):
        reach = 0.8 * np.log10(np.finfo(cell.dtype).max)
        members = []
        for power in np.linspace(-reach, reach, BATCH):
            X, y = cell.draw(rng, condition, noise)
            # The outcome stays close enough to each column that the coefficients are in range.
            units = 10 ** (power * rng.uniform(0, 1, cell.shape.k))
            units[0] = 10**power
            members.append((power, X * units, y * 10 ** (power * rng.uniform(0, 1))))
        cell.check(rng, members)

    @pytest.mark.parametrize("row", [0, -1])
    def test_one_row_far_from_the_others(self, cell, rng, row):
        # The fast route centres on the first row, so that is where an outlier hurts most.
        members = []
        for size in np.logspace(0, DIGITS[cell.dtype] - 1, BATCH):
            X, _ = cell.draw(rng)
            X[row] *= size
            members.append((size, X, cell.respond(rng, X, 1.0)))
        cell.check(rng, members)

    def test_columns_of_few_distinct_values(self, cell, rng):
        # Equal terms all round the same way, so their errors do not average out.
        members = []
        for offset in np.logspace(-1, 3, BATCH):
            X = offset + 0.1 * (rng.random((cell.shape.n, cell.shape.k)) < 0.4)
            members.append((offset, X, cell.respond(rng, X, 0.01)))
        cell.check(rng, members)


def test_the_measure_rejects_the_normal_equations_and_accepts_qr(rng):
    X = conditioned(rng, 37, 3, 1e5)
    y = X.sum(-1) + 1e-6 * rng.normal(size=37)
    A = with_ones(X)
    coef = np.linalg.solve(A.T @ A, A.T @ y)
    rss = y @ y - coef @ (A.T @ y)
    stderr = np.sqrt(abs(rss) / 33 * np.diag(np.linalg.inv(A.T @ A)))
    assert min(promise_ratios(X, y, coef, stderr, rss).values()) > 10
    by_qr = numpy_fits(X, y)
    assert max(promise_ratios(X, y, by_qr.coef, by_qr.stderr, by_qr.rss).values()) < 1


# This asks more of float32 than the promise does, which takes the float64 sums that a TPU lacks.
@grid("auto", "qr", "cholesky", devices=("gpu",))
@given(seed=seeds, condition=st.floats(1, 100))
def test_agrees_with_numpy_lstsq(cell, seed, condition):
    rng = np.random.default_rng(seed)
    X, y = map(np.array, zip(*(cell.draw(rng, condition) for _ in range(BATCH)), strict=True))
    fit, X, y, weights = cell.fit(rng, X, y)
    root = np.ones_like(y, float) if weights is None else np.sqrt(weights, dtype=float)
    A = (with_ones(X) if cell.shape.intercept else X) * root[..., None]
    A, y = np.broadcast_to(A, y.shape + A.shape[-1:]), y * root
    coef, rss = fit.coef, fit.rss
    for i in np.ndindex(fit.batch_shape):
        wanted, (squares,), _, singular = np.linalg.lstsq(A[i], y[i])
        # Both sides may err by eps times the square of the condition number.
        growth = 100 * np.finfo(float).eps * (singular[0] / singular[-1]) ** 2
        tolerance = max(10.0 ** -DIGITS[cell.dtype], growth)
        assert_close(coef[i], wanted, tolerance, axes=1)
        assert_close(rss[i], squares, tolerance)
    assert fit.ok.all()
