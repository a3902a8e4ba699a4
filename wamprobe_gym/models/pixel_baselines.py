"""Frame predictors that are right or broken in known ways, to set how frames look against what they control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from wamprobe_gym import __version__
from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import branch_keys
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.models.baselines import Imagination, best_future_for_all, reversed_futures, true_futures
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import PrivilegedModel

Retouch = Callable[[Array, Array], Array]
"""`(frames[B, K, H, h, w, 3], keys[B, K])` to what the model shows instead."""
_NOISE_LEVELS = 4


def _standing_still(scene: Scene, actions: Array, seeds: Array) -> Futures:
    shape = actions.shape[:3]
    states = np.broadcast_to(scene.starts.state[:, None, None], (*shape, len(scene.task.fields)))
    return Futures(states, np.zeros(shape), np.zeros(shape, dtype=bool))


def _inverted(frames: Array, keys: Array) -> Array:
    return np.asarray(255 - frames)


def _grainy(frames: Array, keys: Array) -> Array:
    noisy = frames.astype(np.int16)
    for branch, key in zip(noisy.reshape(keys.size, -1), keys.ravel().tolist(), strict=True):
        branch += np.random.default_rng(key).integers(
            -_NOISE_LEVELS, _NOISE_LEVELS + 1, len(branch), dtype=np.int8
        )
    return np.asarray(noisy.clip(0, 255).astype(np.uint8))


def _blurred(frames: Array, keys: Array) -> Array:
    """A Gaussian blur a tenth of the frame wide, which leaves a smear where each thing was."""

    def spreading(size: int) -> Array:
        weights = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / (0.1 * size)) ** 2)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)

    height, width = frames.shape[-3:-1]
    rows = frames.reshape(-1, height, width * 3).astype(np.float32)
    smeared = (spreading(height) @ rows).reshape(-1, width * 3) @ np.kron(
        spreading(width).T, np.eye(3, dtype=np.float32)
    )
    return np.asarray(np.rint(smeared).astype(np.uint8).reshape(frames.shape))


@dataclass
class _PixelModel(PrivilegedModel):
    """Draws the futures that it imagines, and scores them by the task, as a model with a value head would."""

    capabilities: ModelCapabilities
    futures: Imagination
    retouch: Retouch | None
    is_baseline = True

    def imagine(self, scene: Scene, actions: Array, seeds: Array) -> Iterator[Prediction]:
        for column in seeds.T:
            futures = self.futures(scene, actions, column)
            frames = scene.draw(futures.states, view_of(self.capabilities))
            if self.retouch is not None:
                frames = self.retouch(
                    frames, seeding.derive(column, "retouch")[:, None] + branch_keys(actions)
                )
            yield Prediction(frames=frames, scores=futures.returns(scene.task, scene.starts.goal))


_MODELS: dict[str, tuple[Imagination, Retouch | None]] = {
    "oracle-pixels": (true_futures, None),
    "oracle-grainy": (true_futures, _grainy),
    "oracle-inverted": (true_futures, _inverted),
    "blurred": (true_futures, _blurred),
    "copy-last-frame": (_standing_still, None),
    "action-agnostic": (best_future_for_all, None),
    "wrong-direction": (reversed_futures, None),
}


def pixel_baselines() -> list[WAMAdapter]:
    return [
        _PixelModel(
            ModelCapabilities(name, ("frames", "scores"), scores_are_returns=True, revision=__version__),
            *parts,
        )
        for name, parts in _MODELS.items()
    ]
