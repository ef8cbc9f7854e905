"""The options of a call, checked once."""

from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np

Method = Literal["auto", "qr", "cholesky"]
Missing = Literal["propagate", "drop"]

MOST_VALUES = 1 << 32
"""In one result on one device."""


class Options(NamedTuple):
    intercept: bool
    drop_missing: bool
    method: Method
    statistics: bool
    """True for `ols`. Otherwise only the coefficients count, and they have the least norm."""


def check_options(intercept: bool, missing: Missing, method: Method, statistics: bool) -> Options:
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, got {intercept!r}")
    check_choice("missing", missing, _MISSING)
    check_choice("method", method, _METHODS)
    return Options(bool(intercept), missing == "drop", method, statistics)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a Python integer, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def check_size(what: str, values: int, most: int = MOST_VALUES) -> None:
    if values > most:
        raise ValueError(
            f"{what} would hold {values:,} values, and the limit is {most:,}. Check the shapes, "
            "or ask for a part at a time."
        )


def check_level(level: Any) -> Any:
    """One minus a confidence level. A JAX scalar is not read, so out of range it gives NaN."""
    if isinstance(level, jax.Array) and not level.ndim:
        return 1 - level
    if np.ndim(level) or np.asarray(level).dtype.kind not in "fiu":
        raise TypeError(f"level must be one number between 0 and 1, got {level!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
    return 1 - np.float64(level)


_METHODS, _MISSING = get_args(Method), get_args(Missing)


def check_broadcast(batch_shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The broadcast of the batch shapes of these arguments."""
    try:
        return np.broadcast_shapes(*batch_shapes.values())
    except ValueError:
        listed = ", ".join(
            f"{name} {shape}" for name, shape in batch_shapes.items() if set(shape) - {1}
        )
        raise ValueError(
            f"The batch axes do not broadcast: {listed}. Each must match the others or be 1."
        ) from None
