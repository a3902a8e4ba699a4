"""A model that is declared deterministic must answer one question in one way."""

import warnings

import numpy as np

from wamprobe_gym.core.arrays import Array


def unrepeatable_warning(model_id: str) -> str:
    return (
        f"model {model_id!r} is declared deterministic, but answered one query in two ways, so its noise can pass "
        "for a response: turn off its dropout or other noise, or declare stochastic=True and draw the noise from seeds"
    )


def warn_of_unrepeatable(model_id: str) -> None:
    warnings.warn(unrepeatable_warning(model_id), stacklevel=4)


def agree(first: dict[str, Array], second: dict[str, Array]) -> bool:
    """Up to the rounding in which two runs on a GPU differ."""
    return all(
        ours.shape == second[name].shape
        and np.allclose(ours, second[name], rtol=1e-4, atol=1 if name == "frames" else 1e-6)
        for name, ours in first.items()
    )
