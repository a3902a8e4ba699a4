"""Frame predictors that are right or broken in known ways, to set how frames look against what they control."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wamprobe_gym import __version__
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.models.baselines import Imagination, best_future_for_all, reversed_futures, true_futures
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import PrivilegedModel


def _standing_still(scene: Scene, actions: Array, seeds: Array) -> Futures:
    shape = actions.shape[:3]
    states = np.broadcast_to(scene.starts.state[:, None, None], (*shape, len(scene.task.fields)))
    return Futures(states, np.zeros(shape), np.zeros(shape, dtype=bool))


@dataclass
class _PixelModel(PrivilegedModel):
    """Draws the futures that it imagines, and scores them by the task, as a model with a value head would."""

    capabilities: ModelCapabilities
    futures: Imagination
    inverts: bool
    is_baseline = True

    def imagine(self, scene: Scene, actions: Array, seeds: Array) -> Iterator[Prediction]:
        for column in seeds.T:
            futures = self.futures(scene, actions, column)
            frames = scene.draw(futures.states, view_of(self.capabilities))
            scores = futures.returns(scene.task, scene.starts.goal)
            yield Prediction(frames=255 - frames if self.inverts else frames, scores=scores)


_MODELS: dict[str, tuple[Imagination, bool]] = {
    "oracle-pixels": (true_futures, False),
    "oracle-inverted": (true_futures, True),
    "copy-last-frame": (_standing_still, False),
    "action-agnostic": (best_future_for_all, False),
    "wrong-direction": (reversed_futures, False),
}


def pixel_baselines() -> list[WAMAdapter]:
    return [
        _PixelModel(
            ModelCapabilities(name, ("frames", "scores"), scores_are_returns=True, revision=__version__),
            *parts,
        )
        for name, parts in _MODELS.items()
    ]
