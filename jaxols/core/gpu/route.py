"""`solve_normal` in one or two kernels."""

import jax
from jax import Array

from jaxols.core.gpu.products import warp_products
from jaxols.core.gpu.warp import in_threads
from jaxols.core.loops import take
from jaxols.core.moments import Moments, rounding_error
from jaxols.core.normal import first_frame, solve_moments, solve_normal
from jaxols.core.problem import Problem
from jaxols.core.solution import Solution
from jaxols.core.survey import survey


def solve_in_threads(problem: Problem, items: Array) -> Solution:
    """A thread solves each regression. It adds up the rows too, unless they take a warp."""
    spec, alone = problem.spec, problem.for_one_thread()
    if problem.plan.thread_reads(spec.n, spec.p + 1):
        return in_threads(lambda slot: solve_normal(alone, take(items, slot)), len(items))
    found = survey(problem, items)
    packed, chain = warp_products(problem, items, first_frame(problem, found).shift)

    def solve(slot: Array) -> Solution:
        own, products = jax.tree.map(lambda leaf: take(leaf, slot), (found, packed))
        summed = Moments.of_triangle(spec.p, products.T, rounding_error(problem, chain))
        return solve_moments(alone, own, summed, spec.n)

    return in_threads(solve, len(items))
