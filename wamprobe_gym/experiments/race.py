"""A race on paired episodes: those who fall behind stop playing, and leave their episodes to the rest."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.control import Totals

FEWEST_EPISODES = 2
_STANDARD_ERRORS = 2.0
_FEWEST_DEGREES = 8
_FINALISTS = 3
_TIE_BREAK = 0.2
Play: TypeAlias = Callable[[Sequence[int], int], Mapping[int, Totals]]
"""Has these entrants play up to so many episodes. Returns all episodes so far of those that didn't fail."""


class Finish(NamedTuple):
    order: list[int]  # best first
    clear_losers: set[int]


def merits(totals: Sequence[Totals]) -> Array:
    """`[entrants, episodes]`: success, with ties broken by return; or the return, where success has no test."""
    from scipy.stats import rankdata

    success, returns = (np.stack([each[name] for each in totals]) for name in ("success", "returns"))
    if np.isnan(success).all():
        return returns
    return np.asarray(np.nan_to_num(success) + _TIE_BREAK * rankdata(returns).reshape(returns.shape) / returns.size)


def _trailing(merit: Array) -> tuple[Array, Array]:
    """Which rows are far enough behind the best to stop, and which so far that luck is no explanation.

    The noise is pooled over all rows, since each has too few episodes to show its own.
    """
    from scipy.special import stdtrit

    means, (entrants, episodes) = merit.mean(axis=1), merit.shape
    if (freedom := (entrants - 1) * (episodes - 1)) < _FEWEST_DEGREES:
        return np.zeros(entrants, dtype=bool), np.zeros(entrants, dtype=bool)
    residuals = merit - means[:, None] - merit.mean(axis=0) + means.mean()
    gaps, error = means.max() - means - 1e-12, math.sqrt(2 * (residuals**2).sum() / freedom / episodes)
    # The best is partly the luckiest of many, which Bonferroni's correction allows for.
    return gaps > _STANDARD_ERRORS * error, gaps > stdtrit(freedom, 1 - 0.025 / (entrants - 1)) * error


def race(play: Play, entrants: int, budget: int, most: int = sys.maxsize) -> Finish:
    """Half the budget goes to all alike. Then each round drops those who trail, and at least the worse half.

    No entrant plays more than `most` episodes.
    """
    running, finish, left = list(range(entrants)), Finish([], set()), budget
    played, more = 0, max(budget // (2 * entrants), FEWEST_EPISODES)
    while len(running) > 1 and (more := min(more, left // len(running), most - played)):
        left, played = left - more * len(running), played + more
        if not (totals := play(running, played)):
            running = []
            break
        merit = merits(list(totals.values()))
        places = np.argsort(-merit.mean(axis=1), kind="stable")
        ordered, behind, beaten = (each[places] for each in (np.array(list(totals)), *_trailing(merit)))
        stays = ~behind & (np.arange(len(ordered)) < max(-(-len(ordered) // 2), _FINALISTS))
        finish.order[:0], running = ordered[~stays].tolist(), ordered[stays].tolist()
        finish.clear_losers.update(ordered[beaten].tolist())
        more = max(budget // (7 * len(running)), 1)
    return finish._replace(order=running + finish.order)
