"""What a practised user would write in NumPy or JAX: the normal equations, with no checks.

Each function takes the array module, a `Sample` whose `X` starts with the ones, and its `Settings`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
import scipy.special

from harness.samples import Sample, Settings


class Solved(NamedTuple):
    A: Any
    y: Any
    nobs: Any
    gram: Any
    coef: Any

    @property
    def residual(self) -> Any:
        return self.y - (self.A @ self.coef[..., None])[..., 0]

    @property
    def df(self) -> Any:
        return self.nobs - self.A.shape[-1]

    @property
    def sigma2(self) -> Any:
        return (self.residual**2).sum(-1) / self.df


def complete(xp: Any, d: Sample, s: Settings) -> tuple[Any, Any, Any]:
    """With zeros in the rows that are dropped, and the number of the others."""
    if s.missing != "drop":
        return d.X, d.y, xp.asarray(d.X.shape[-2])
    used = ~xp.isnan(d.X).any(-1)
    by_row = used[..., None] if d.y.ndim == d.X.ndim else used
    return xp.where(used[..., None], d.X, 0), xp.where(by_row, d.y, 0), used.sum(-1)


def solve(xp: Any, d: Sample, s: Settings, weights: Any = None, ridge: float = 0) -> Solved:
    A, y, nobs = complete(xp, d, s)
    left = (A if weights is None else A * weights[..., None].astype(A.dtype)).mT
    gram = left @ A
    if ridge:
        gram += xp.diag(ridge * (xp.arange(A.shape[-1]) > 0)).astype(A.dtype)
    return Solved(A, y, nobs, gram, xp.linalg.solve(gram, left @ y[..., None])[..., 0])


def by_qr(xp: Any, d: Sample, s: Settings) -> Any:
    A, y, _ = complete(xp, d, s)
    R = xp.linalg.qr(xp.concatenate([A, y[..., None]], -1), mode="r")
    return xp.linalg.solve(R[..., :-1, :-1], R[..., :-1, -1:])[..., 0]


def many_outcomes(xp: Any, d: Sample, s: Settings) -> Any:
    A, Y, _ = complete(xp, d, s)
    return (xp.linalg.solve(A.T @ A, A.T) @ Y).T


def wide_ridge(xp: Any, d: Sample, s: Settings) -> Any:
    A, y, _ = complete(xp, d, s)
    kernel = A @ A.mT + xp.eye(A.shape[-2], dtype=A.dtype)
    return (xp.linalg.solve(kernel, y[..., None]).mT @ A)[..., 0, :]


def stderr(xp: Any, fit: Solved) -> Any:
    return xp.sqrt(xp.linalg.inv(fit.gram).diagonal(0, -2, -1) * fit.sigma2[..., None])


def pvalues(xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    df, t = fit.df[..., None], fit.coef / stderr(xp, fit)
    if xp is np:
        return 2 * scipy.special.stdtr(df, -abs(t))
    return jax.scipy.special.betainc(df / 2, 0.5, df / (df + t * t))


def conf_int(xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    quantiles = xp.asarray(scipy.special.stdtrit(np.arange(d.X.shape[-2]), 0.975))
    reach = stderr(xp, fit) * quantiles[fit.df][..., None]
    return xp.stack([fit.coef - reach, fit.coef + reach], -1)


def leverage(xp: Any, fit: Solved) -> Any:
    return xp.einsum("...np,...np->...n", fit.A @ xp.linalg.inv(fit.gram), fit.A)


def robust(kind: str, xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    residual, factor = fit.residual, 1.0
    if kind == "HC3":
        residual = residual / (1 - leverage(xp, fit))
    scores = fit.A * residual[..., None]
    if kind == "HC1":
        factor = fit.nobs / fit.df
    elif kind == "cluster":
        scores = (d.codes == xp.arange(s.groups)[:, None]).astype(scores.dtype) @ scores
        factor = s.groups / (s.groups - 1) * (fit.nobs - 1) / fit.df
    middle = scores.mT @ scores
    for lag in range(1, 5) if kind == "HAC" else ():
        cross = (1 - lag / 5) * (scores[..., lag:, :].mT @ scores[..., :-lag, :])
        middle += cross + cross.mT
    inverse = xp.linalg.inv(fit.gram)
    return xp.sqrt(((inverse @ middle) * inverse).sum(-1) * xp.asarray(factor)[..., None])


def jackknife(xp: Any, d: Sample, s: Settings) -> Any:
    fit, n = solve(xp, d, s), len(d.codes)
    rows = xp.pad(xp.argsort(d.codes), (0, 1), constant_values=n)
    sizes = (d.codes == xp.arange(s.groups)[:, None]).sum(1)
    place = xp.arange(-(-n // s.groups))
    rows = rows[xp.where(place < sizes[:, None], (sizes.cumsum() - sizes)[:, None] + place, n)]
    both = xp.concatenate([fit.A, fit.residual[..., None]], -1)
    both = xp.pad(both, [(0, 0), (0, 1), (0, 0)])[:, rows]
    own = both[..., :-1].mT @ both
    moves = xp.linalg.solve(fit.gram[:, None] - own[..., :-1], own[..., -1:])[..., 0]
    return xp.sqrt((moves**2).sum(1) * (s.groups - 1) / s.groups)


def cooks_distance(xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    h = leverage(xp, fit)
    return fit.residual**2 * h / (1 - h) ** 2 / (fit.A.shape[-1] * fit.sigma2[..., None])


def prediction_bounds(xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    quantiles = xp.asarray(scipy.special.stdtrit(np.arange(d.X.shape[-2]), 0.975))
    reach = xp.sqrt(fit.sigma2[..., None] * (1 + leverage(xp, fit))) * quantiles[fit.df][..., None]
    centre = (d.X @ fit.coef[..., None])[..., 0]
    return xp.stack([centre - reach, centre + reach], -1)


def last_f(xp: Any, d: Sample, s: Settings) -> Any:
    fit = solve(xp, d, s)
    return (fit.coef / stderr(xp, fit))[..., -1] ** 2


def _products(xp: Any, d: Sample, s: Settings, add_up: Any) -> Any:
    """Solve the normal equations whose entries `add_up` makes of each product of two columns."""
    A, y, _ = complete(xp, d, s)
    columns = [*(np.ascontiguousarray(A.T) if xp is np else A.T), y]
    p = len(columns) - 1
    sums = {(i, j): add_up(columns[i] * columns[j]) for i in range(p + 1) for j in range(p)
            if j <= i}  # fmt: skip
    rows = [xp.stack([sums[max(i, j), min(i, j)] for j in range(p)], -1) for i in range(p + 1)]
    return xp.linalg.solve(xp.stack(rows[:p], -1), rows[p][..., None])[..., 0]


def grouped(xp: Any, d: Sample, s: Settings) -> Any:
    codes = d.codes.astype(np.intp) if xp is np else d.codes
    length = {"minlength": s.groups} if xp is np else {"length": s.groups}
    return _products(xp, d, s, lambda terms: xp.bincount(codes, terms, **length))


def rolling(kind: str, xp: Any, d: Sample, s: Settings) -> Any:
    """From the first full window on."""

    def add_up(terms: Any) -> Any:
        if kind == "halflife":
            decay = 0.5 ** (1 / s.window)
            if xp is np:
                return scipy.signal.lfilter([1], [1, -decay], terms)[s.window :]
            step = lambda so_far, term: (decay * so_far + term,) * 2  # noqa: E731
            return jax.lax.scan(step, jnp.zeros_like(terms[0]), terms)[1][s.window :]
        sums = terms.cumsum()
        return sums[s.window :] - (sums[: -s.window] if kind == "window" else 0)

    return _products(xp, d, s, add_up)


def _used_rows(d: Sample) -> Sample:
    used = ~np.isnan(d.X).any(-1)
    return d._replace(X=d.X[used], y=d.y[used], codes=d.codes[used])


def _in_chunks(d: Sample, s: Settings, function: Any) -> np.ndarray:
    width = max(2**20 // d.X.size, 1)
    return np.concatenate([function(width) for _ in range(0, s.draws, width)])


def bootstrap(scheme: str, xp: Any, d: Sample, s: Settings) -> Any:
    """The standard errors."""
    d, s, rng = _used_rows(d), s._replace(missing="propagate"), np.random.default_rng(0)
    n, fit = len(d.y), solve(np, d, s)
    residual, inverse = fit.residual, np.linalg.solve(fit.gram, d.X.T).T

    def chunk(draws: int) -> np.ndarray:
        if scheme == "wild":
            return (2 * rng.integers(2, size=(draws, n), dtype=np.int8) - 1) * residual @ inverse
        if scheme == "bayesian":
            return solve(np, d, s, rng.standard_exponential((draws, n))).coef
        length = 5 if scheme == "blocks" else 1
        rows = rng.integers(n - length + 1, size=(draws, -(-n // length), 1)) + np.arange(length)
        rows = rows.reshape(draws, -1)[:, :n]
        if scheme == "residual":
            return residual[rows] @ inverse * (n / fit.df) ** 0.5
        return solve(np, d._replace(X=d.X[rows], y=d.y[rows]), s).coef

    return _in_chunks(d, s, chunk).std(0)


def tested(kind: str, xp: Any, d: Sample, s: Settings) -> Any:
    """One plus the last coefficient's p-value, by permutations or the wild cluster bootstrap."""
    d, s, rng = _used_rows(d), s._replace(missing="propagate"), np.random.default_rng(0)
    residual, Q = solve(np, d._replace(X=d.X[:, :-1]), s).residual, np.linalg.qr(d.X)[0]
    members = (d.codes == np.arange(s.groups)[:, None]).astype(Q.dtype)
    scores, pull = members @ (Q * residual[:, None]), members @ (Q * Q[:, -1:])

    def t_squared(draws: int) -> np.ndarray:
        """Or with no draws, that of the data."""
        if kind == "wild":
            signs = 2 * rng.integers(2, size=(draws, s.groups)) - 1 if draws else np.ones(s.groups)
            step = signs @ scores
            return step[..., -1] ** 2 / ((signs * scores[:, -1] - step @ pull.T) ** 2).sum(-1)
        moved = rng.permuted(np.tile(residual, (draws, 1)), axis=1) if draws else residual
        explained = moved @ Q
        return explained[..., -1] ** 2 / (residual @ residual - (explained**2).sum(-1))

    return 1 + (_in_chunks(d, s, t_squared) >= t_squared(0)).mean()


def cross_validate(folds: Any, grid: np.ndarray, xp: Any, d: Sample, s: Settings) -> Any:
    d = _used_rows(d)
    if folds == "loo":
        X, y = d.X[:, 1:] - d.X[:, 1:].mean(0), d.y - d.y.mean()
        values, vectors = np.linalg.eigh(X.T @ X)
        rotated, shrink = X @ vectors, (1 / (values[:, None] + grid)).astype(X.dtype)
        room = 1 - 1 / len(y) - rotated**2 @ shrink
        return (((y[:, None] - rotated @ (shrink * (y @ rotated)[:, None])) / room) ** 2).mean(0)
    parts = list(zip(np.array_split(d.X, folds), np.array_split(d.y, folds), strict=True))
    grams, moments = (np.array([A.T @ part[i] for part in parts for A in part[:1]]) for i in (0, 1))
    penalties = grid[:, None, None] * np.diag(np.arange(d.X.shape[1]) > 0)
    total = 0
    for (A, y), gram, moment in zip(parts, grams, moments, strict=True):
        coef = np.linalg.solve(grams.sum(0) - gram + penalties, moments.sum(0) - moment)
        total += ((y - coef.astype(A.dtype) @ A.T) ** 2).sum(1)
    return total / len(d.y)
