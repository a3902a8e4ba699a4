"""A race on paired episodes: those who fall behind stop playing, and leave their episodes to the rest."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.control import Totals

FEWEST_EPISODES = 2
_STANDARD_ERRORS = 2.0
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


def clearly_behind(merit: Array) -> Array:
    """Which rows trail the best. The noise is pooled over all rows, since each has too few episodes to show its own."""
    means, (entrants, episodes) = merit.mean(axis=1), merit.shape
    residuals = merit - means[:, None] - merit.mean(axis=0) + means.mean()
    variance = (residuals**2).sum() / (max(entrants - 1, 1) * (episodes - 1))
    return np.asarray(means.max() - means > _STANDARD_ERRORS * math.sqrt(2 * variance / episodes) + 1e-12)


def race(play: Play, entrants: int, budget: int) -> Finish:
    """Half the budget goes to all alike. Then each round drops the clear losers, and at least the worse half."""
    running, finish, left = list(range(entrants)), Finish([], set()), budget
    played, more = 0, max(budget // (2 * entrants), FEWEST_EPISODES)
    while len(running) > 1 and (more := min(more, left // len(running))):
        left, played = left - more * len(running), played + more
        if not (totals := play(running, played)):
            running = []
            break
        merit = merits(list(totals.values()))
        places = np.argsort(-merit.mean(axis=1), kind="stable")
        ordered, behind = np.array(list(totals))[places], clearly_behind(merit)[places]
        # With very few episodes in all, the noise is too poorly known to call anything clear.
        behind &= (len(ordered) - 1) * (played - 1) >= 8
        stays = ~behind & (np.arange(len(ordered)) < max(-(-len(ordered) // 2), _FINALISTS))
        finish.order[:0], running = ordered[~stays].tolist(), ordered[stays].tolist()
        finish.clear_losers.update(ordered[behind].tolist())
        more = max(budget // (7 * len(running)), 1)
    return finish._replace(order=running + finish.order)
