"""Adapters for outside models. Each loads on first use."""

from typing import TYPE_CHECKING

from wamprobe_gym import _lazy_names

if TYPE_CHECKING:
    from wamprobe_gym.models.remote.client import connect
    from wamprobe_gym.models.stable_worldmodel import StableWorldModel
    from wamprobe_gym.models.starwam import StarWAM
    from wamprobe_gym.models.stored import from_predictions
    from wamprobe_gym.models.wamprobe_bridge import from_wamprobe

__all__ = ["StableWorldModel", "StarWAM", "connect", "from_predictions", "from_wamprobe"]

__getattr__ = _lazy_names(
    __name__,
    {
        "remote.client": ["connect"],
        "stable_worldmodel": ["StableWorldModel"],
        "starwam": ["StarWAM"],
        "stored": ["from_predictions"],
        "wamprobe_bridge": ["from_wamprobe"],
    },
)
