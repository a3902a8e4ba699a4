"""Episodes that are one trial played again: the same start, and nothing random after it."""

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.control import Totals


def first_of_each(totals: Totals) -> Array:
    """For each episode, the first that is identical to it.

    If any two from one start differ, chance is at work, and each from there is a draw of its own.
    """
    _, first, start = np.unique(totals["start"], return_index=True, return_inverse=True)
    differs = ~np.isclose(totals["course"], totals["course"][first[start]], rtol=1e-7, atol=0)
    varies = np.bincount(start, differs, len(first)) > 0
    return np.where(varies[start], np.arange(len(start)), first[start])
