"""The bits that each regression carries: its public status, and the core's own notes."""

import enum

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(enum.IntFlag):
    """Why a regression is not `ok`. Test a bit with `fit.status & Status.RANK_DEFICIENT`."""

    RANK_DEFICIENT = 1
    """A column is a combination of earlier ones. Its coefficient is NaN; the others are right."""
    NO_DEGREES_OF_FREEDOM = 2
    """There are no more rows than the rank, so the fit is exact and has no standard errors."""
    NON_FINITE = 4
    """A used row holds NaN or infinity, or a coefficient overflows. All estimates are NaN."""
    BAD_WEIGHT = 8
    """A weight, count or ridge is negative or not finite, or a count is fractional."""
    EMPTY = 16
    """No row is left to use."""
    ILL_CONDITIONED = 32
    """The columns are so nearly collinear that under three digits can be trusted."""


class Note(enum.IntEnum):
    """Facts about a regression that its statistics depend on."""

    PENALISED = 1 << 8
    CENTRED = 1 << 9
    DUAL = 1 << 10
    """A wide problem that was solved in the dimension of its rows."""
    DISCOUNTED = 1 << 11
    """Its weights fade with age. They are not precisions, so classical errors do not hold."""


class Todo(enum.IntEnum):
    """Work that a regression still needs before its answer keeps the accuracy promise."""

    FACTOR_DESIGN = 1 << 16
    FACTOR_OUTCOME = 1 << 17
    REFINE = 1 << 18
    POLISH = 1 << 19
    SOLVE_DUAL = 1 << 20
    MINIMISE_NORM = 1 << 21
    FIND_CONSTANT = 1 << 22


PUBLIC = int(~Status(0))
TODO = sum(Todo)
DESIGN_WORK = Todo.FACTOR_DESIGN | Todo.SOLVE_DUAL
"""A failed outcome keeps these, so that all who share a design arrive at the same one."""
FAILED = int(Status.NON_FINITE | Status.BAD_WEIGHT | Status.EMPTY)


def bit(flag: int, where: ArrayLike) -> Array:
    """`flag` where the condition holds, else zero."""
    return jnp.where(where, jnp.int32(flag), jnp.int32(0))


def has(flags: Array, flag: int) -> Array:
    """Whether any bit of `flag` is set. Takes NumPy arrays too."""
    return flags & int(flag) != 0
