"""Has a prediction blown up? Each test looks at one context alone, and gives flags `[N, last steps]`."""

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.evaluators.catalog import Terms, mean_terms
from wamprobe_gym.evaluators.paths import Paths

# A reversed model is off by twice the true motion, and one with too much gain by a few times.
_TIMES_THE_MOTION = 20
_TIMES_THE_RETURN = 1e4
_LARGEST_SCORE = 1e15


def states_diverge(errors: Array, true: Paths) -> Array:
    """Where nearly nothing moves, the size of the state itself keeps an ordinary error from counting."""
    parts = true.parts
    error, motion = (
        np.maximum.accumulate(sizes[..., parts.unflagged].max(axis=1), axis=1) for sizes in (errors, true.move_sizes)
    )
    size = length(true.start[:, None, list(whole_state(parts.task, flags=False))])
    limit = np.maximum(_TIMES_THE_MOTION * np.maximum(motion, parts.resolution[0]), size)
    return np.asarray(error > limit)[:, true.layout.steps[0] :]


def latents_diverge(predicted: Array, encoded: Array) -> Array:
    """From latents `[N, S, K, steps, F]`, and the encodings `[N, K, steps, F]` of the true futures."""
    size = length(encoded).max(axis=1)
    return np.asarray((length(predicted).max(axis=(1, 2)) > _TIMES_THE_MOTION * size) & (size > 0))


def values_diverge(values: Array, returns: Array | None) -> Array:
    """From values `[N, steps, K]`, with the true ones if they share a scale. A veto of some candidates is no fault."""
    limit = _LARGEST_SCORE if returns is None else _TIMES_THE_RETURN * np.maximum(np.abs(returns).max(axis=-1), 1.0)
    return np.asarray(np.abs(values.max(axis=-1)) > limit)


def divergence_terms(tests: list[Array], contexts: int, steps: int) -> Terms:
    diverged = np.zeros((contexts, steps))
    for flags in tests:
        diverged[:, -flags.shape[1] :][flags] = 1.0
    return {"divergence": mean_terms(diverged)}
