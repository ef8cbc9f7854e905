"""Timing a call that pytest-benchmark does not, by the same rule: the median of warm rounds."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from harness.checks import check_coefficients
from harness.peers import Peer
from harness.problems import Problem

Check = Callable[[Problem, Any], None]

# A slow peer is tried on one regression in this many, and on all only if that would be quick.
_SAMPLE_ONE_IN = 16
_QUICK_SECONDS = 1.0


class Timing(NamedTuple):
    seconds: float
    scaled: bool = False
    """Whether it was measured on part of the batch and scaled up."""


@dataclass(frozen=True)
class Stopwatch:
    min_rounds: int
    min_seconds: float

    def time(self, call: Callable[[], Any], check: Callable[[Any], None] | None = None) -> Timing:
        """The first call compiles, so it is checked and not timed."""
        answer = call()
        if check:
            check(answer)
        del answer
        rounds: list[float] = []
        deadline = time.perf_counter() + self.min_seconds
        while len(rounds) < self.min_rounds or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            rounds.append(time.perf_counter() - start)
        return Timing(statistics.median(rounds))

    def time_peer(self, peer: Peer, problem: Problem, check: Check = check_coefficients) -> Timing:
        size = len(problem) // _SAMPLE_ONE_IN
        if peer.slow and size > 1:
            sample = replace(problem, X=problem.X[:size], y=problem.y[:size])
            estimate = self._time_whole(peer, sample, check).seconds * len(problem) / size
            if estimate > _QUICK_SECONDS:
                return Timing(estimate, scaled=True)
        return self._time_whole(peer, problem, check)

    def _time_whole(self, peer: Peer, problem: Problem, check: Check) -> Timing:
        call = peer.library.bind(peer.solve, problem.X, problem.y)
        try:
            return self.time(call, lambda answer: check(problem, peer.library.fetch(answer)))
        except Exception as error:
            error.add_note(f"The peer was {peer.name}.")
            raise


ONCE = Stopwatch(min_rounds=1, min_seconds=0)
"""For a peer that takes many seconds a call."""
