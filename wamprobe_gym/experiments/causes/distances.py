"""Would a model of frames do better under another distance to the goal image?"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.harness.declaring import name_of
from wamprobe_gym.models.distances import DISTANCES, NamedDistance
from wamprobe_gym.models.valuation import FrameDistance

# A few contexts leave some points of noise in a share, and a network is slow to plan with.
_CLEARLY_MORE, _GOOD_ENOUGH = 0.08, 0.9


class RankedDistances(NamedTuple):
    present: str
    shares: dict[str, float]  # of pairs of its futures that each orders right
    better: str | None
    untried: list[str]


def ranked_distances(present: FrameDistance | None, share: Callable[[FrameDistance | None], float]) -> RankedDistances:
    shares, untried = {(own := name_of(present) or DISTANCES[0]): share(present)}, []
    for name in (name for name in DISTANCES if name != own):
        if max(shares.values()) >= _GOOD_ENOUGH:
            break
        with suppress(WamprobeError):
            shares[name] = share(NamedDistance.ready(name))
        untried += [name] * (name not in shares)
    best = max(shares, key=shares.__getitem__)
    return RankedDistances(own, shares, best if shares[best] >= shares[own] + _CLEARLY_MORE else None, untried)
