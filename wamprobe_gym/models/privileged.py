"""The private protocol of models that the studies hand more than a `Context`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities, Prediction
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.state_batch import StateBatch


class PrivilegedModel(ABC):
    capabilities: ModelCapabilities
    needs_simulator = True
    simulator: Simulator | None = None
    """Set where the visible state decides the future, so that the model also works when called directly."""

    @abstractmethod
    def imagine(self, situations: Situations, actions: Array, seeds: Array) -> Iterable[Prediction]:
        """One prediction for each column of `seeds[B, S]`."""

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        simulator = self.simulator
        if simulator is None:
            raise WamprobeError(
                f"{self.capabilities.model_id!r} needs more than a Context holds; "
                "use it through evaluate, evaluate_closed_loop or ClosedLoopWrapper"
            )
        starts = StateBatch(context.states, context.observations, context.actions, context.goal, context.elapsed, None)
        situations = Situations(starts, context.ids, simulator.task, simulator.action_space, simulator)
        return next(iter(self.imagine(situations, np.asarray(actions, dtype=np.float64), np.asarray(seeds)[:, None])))


def needs_simulator(model: object) -> bool:
    return isinstance(model, PrivilegedModel) and model.needs_simulator
