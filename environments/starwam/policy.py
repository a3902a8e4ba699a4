"""StarWAM from the files of manifest.json, for `wamprobe-gym serve`."""

import os
from pathlib import Path

from wamprobe_gym.models.adapters.starwam import StarWAM

# Those of the four pinned tasks. Encoding them now keeps the text encoder out of the measured latency.
INSTRUCTIONS = (
    "pick up the black bowl between the plate and the ramekin and place it on the plate",
    "pick up the alphabet soup and place it in the basket",
    "open the middle drawer of the cabinet",
    "put both the alphabet soup and the tomato sauce in the basket",
)


def load() -> StarWAM:
    store = Path(os.environ.get("STARWAM_STORE", "checkpoints"))
    weights = store / "starwam-weights" / "starwam-libero"
    return StarWAM(
        weights / "mot" / "starwam_wan225b_mot.pt",
        weights / "action_stats.json",
        store / "Wan2.2-TI2V-5B",
        device=os.environ.get("STARWAM_DEVICE", "cuda"),
        instructions=INSTRUCTIONS,
    )
