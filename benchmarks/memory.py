"""Memory as the work grows."""

import tempfile
from pathlib import Path

import numpy as np
from timing import compared, run_process


def pixel_scoring(contexts):
    """Peak memory of scoring stored frame predictions against a stored log."""
    with tempfile.TemporaryDirectory() as folder:
        run_process(
            "wamprobe-gym",
            f"record --benchmark blockpush --contexts {contexts} --image-size 64 --output {folder}/log",
        )
        Path(folder, "frozen").mkdir()
        for path in Path(folder, "log/inputs").iterdir():
            with np.load(path) as inputs:
                present = inputs["frames"][:, -1, None, None]
                frames = np.broadcast_to(present, (*inputs["actions"].shape[:3], 64, 64, 3))
                np.savez_compressed(Path(folder, "frozen", path.name), ids=inputs["ids"], frames=frames)
        return run_process(
            "wamprobe-gym", f"evaluate --log {folder}/log --predictions {folder}/frozen --output OUT"
        ).megabytes


def measure():
    challenge = run_process(
        "wamprobe-gym", "demo --benchmark blockpush --suite challenge --contexts 10000 --output OUT"
    )
    yield compared(
        "Peak memory for 10,000 contexts × 16 branches × 5 models, against 2 GB",
        challenge.megabytes,
        2000,
        "MB",
        1,
    )
    yield compared(
        "Peak memory for scoring a pixel log of 1,000 contexts, against 100",
        pixel_scoring(1000),
        pixel_scoring(100),
        "MB",
        1 / 1.5,
    )
