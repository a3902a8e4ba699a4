"""StarWAM from the files of manifest.json, for `wamprobe-gym serve`."""

import os
from pathlib import Path

from wamprobe_gym.models.starwam import StarWAM


def load() -> StarWAM:
    store = Path(os.environ.get("STARWAM_STORE", "checkpoints"))
    weights = store / "starwam-weights" / "starwam-libero"
    return StarWAM(
        weights / "mot" / "starwam_wan225b_mot.pt",
        weights / "action_stats.json",
        store / "Wan2.2-TI2V-5B",
        device=os.environ.get("STARWAM_DEVICE", "cuda"),
    )
