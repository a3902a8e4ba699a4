"""The one way to make an oracle or a broken model: a fault, and the outputs to show it through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_gym import __version__
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import Model, ModelCapabilities, Prediction
from wamprobe_gym.core.simulator import Futures, Simulator, View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.models.baselines.faults import Fault, true_futures
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import PrivilegedModel


def _pictured(situations: Situations, futures: Futures, seeds: Array, view: View) -> Array:
    lead = futures.states.shape[:3]
    if futures.actions is None:
        return np.broadcast_to(situations.present_frames(view)[:, None, None], (*lead, *view.shape))
    return situations.frames_of(view, futures.actions, futures.states, np.arange(lead[2]), seeds)


@dataclass
class FaultyModel(PrivilegedModel):
    capabilities: ModelCapabilities
    fault: Fault
    simulator: Simulator | None = None
    inverts_colours: bool = False
    is_baseline = True

    def imagine(self, situations: Situations, actions: Array, seeds: Array) -> Iterator[Prediction]:
        for column in seeds.T:
            if not isinstance(futures := self.fault(situations, actions, column), Futures):
                yield Prediction(states=futures)
            elif "frames" in self.capabilities.outputs:
                # Scored by the task, as a video model with a value head would be.
                frames = _pictured(situations, futures, column, view_of(self.capabilities))
                scores = futures.returns(situations.task, situations.starts.goal)
                yield Prediction(frames=255 - frames if self.inverts_colours else frames, scores=scores)
            else:
                yield Prediction(states=futures.states, rewards=futures.rewards, terminated=futures.terminated)


def declared(model_id: str, outputs: Sequence[str] = ("states",), **others: Any) -> ModelCapabilities:
    return ModelCapabilities(model_id, outputs, revision=__version__, **others)


def is_oracle(model: Model) -> bool:
    return isinstance(model, FaultyModel) and model.fault is true_futures and "states" in model.capabilities.outputs
