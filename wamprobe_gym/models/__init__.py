"""Adapters for outside models. Each loads on first use."""

from typing import TYPE_CHECKING

from wamprobe_gym import _lazy_names

if TYPE_CHECKING:
    from wamprobe_gym.compat.adapters import from_wamprobe
    from wamprobe_gym.models.adapters.stable_worldmodel import StableWorldModel
    from wamprobe_gym.models.adapters.starwam import StarWAM
    from wamprobe_gym.models.adapters.stored import from_predictions
    from wamprobe_gym.models.remote.client import connect

__all__ = ["StableWorldModel", "StarWAM", "connect", "from_predictions", "from_wamprobe"]

__getattr__ = _lazy_names(
    __name__,
    {
        "models.remote.client": ["connect"],
        "models.adapters.stable_worldmodel": ["StableWorldModel"],
        "models.adapters.starwam": ["StarWAM"],
        "models.adapters.stored": ["from_predictions"],
        "compat.adapters": ["from_wamprobe"],
    },
)
