"""A linear probe from encodings to states, by ridge regression."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import TaskSpec

MOST_FEATURES = 512
_RIDGES = 10.0 ** np.arange(2, -11, -1)
# A weaker ridge leans on faint directions, which a predictor needn't get right. So it has to earn its place.
_WORTHWHILE, _NEARLY_EXACT = 1.1, 1e-4


@lru_cache(maxsize=4)
def _shuffle(width: int) -> tuple[Array, Array]:
    order, signs = seeding.uniform(seeding.derive(np.arange(2), "probe"), width)
    return order.argsort(), np.where(signs < 0.5, -1.0, 1.0)


def features_of(encodings: Array) -> Array:
    """Wide encodings are summed at random into fewer features, which keeps their distances nearly as they are."""
    if (width := encodings.shape[-1]) > MOST_FEATURES:
        order, signs = _shuffle(width)
        edges = np.arange(MOST_FEATURES) * width // MOST_FEATURES
        encodings = np.add.reduceat(np.take(encodings, order, axis=-1) * signs, edges, axis=-1)
    return np.asarray(encodings.clip(-1e30, 1e30), dtype=np.float32)


def _targets(task: TaskSpec, states: Array) -> Array:
    """An angle jumps where it wraps, so its sine takes its place and its cosine goes last."""
    states = states if task.units is None else task.units.own_states(states)
    angles, targets = list(task.angles), states.copy()
    targets[..., angles] = np.sin(states[..., angles])
    return np.concatenate([targets, np.cos(states[..., angles])], axis=-1)


class _Regression:
    def __init__(self, features: Array, targets: Array) -> None:
        self.centre, self.mean = features.mean(axis=0), targets.mean(axis=0)
        deviation = features.std(axis=0)
        # A feature that varies only by rounding has nothing to say.
        self._scale = np.where(deviation > 1e-6 * np.abs(self.centre), deviation, np.inf)
        standard = (features - self.centre) / self._scale
        self._sizes, self._directions = np.linalg.eigh(standard.T @ standard / len(standard))
        self._moments = self._directions.T @ (standard.T @ (targets - self.mean)) / len(standard)

    def weights(self, ridge: Array | float) -> Array:
        shrunk = self._moments / (np.maximum(self._sizes, 0.0)[:, None] + ridge)
        return np.asarray(self._directions @ shrunk / self._scale[:, None])


@dataclass(frozen=True)
class Probe:
    task: TaskSpec
    centre: Array
    weights: Array
    mean: Array

    @classmethod
    def fitted(cls, task: TaskSpec, features: Array, states: Array, validates: Array) -> "Probe":
        """On `features[M, F]` of `states[M, D]`. The rows that `validates` marks choose each field's ridge."""
        features, targets = features.astype(np.float64), _targets(task, states)
        trial = _Regression(features[~validates], targets[~validates])
        inputs, wanted = features[validates] - trial.centre, targets[validates] - trial.mean
        errors = np.array([np.sqrt(((inputs @ trial.weights(ridge) - wanted) ** 2).mean(axis=0)) for ridge in _RIDGES])
        good_enough = errors <= np.maximum(_WORTHWHILE * errors.min(axis=0), _NEARLY_EXACT * targets.std(axis=0))
        whole = _Regression(features, targets)
        return cls(task, whole.centre, whole.weights(_RIDGES[good_enough.argmax(axis=0)]), whole.mean)

    def read(self, features: Array) -> Array:
        targets, angles = (features - self.centre) @ self.weights + self.mean, list(self.task.angles)
        states, cosines = np.split(targets, [len(self.task.fields)], axis=-1)
        states[..., angles] = np.arctan2(states[..., angles], cosines)
        return states if self.task.units is None else self.task.units.wrapped_states(states)
