"""The baselines, the gallery and the frame predictors, which show what each metric can see."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.registry import EnvEntry
from wamprobe_gym.models.baselines import faults
from wamprobe_gym.models.baselines.faults import Fault
from wamprobe_gym.models.baselines.faulty import FaultyModel, declared


@dataclass(frozen=True)
class _CopyLastFrame:
    """An ordinary model, so that a log has one baseline even where its simulator can't be had."""

    capabilities: ModelCapabilities
    is_baseline = True

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        shape = actions.shape[:3]
        states = np.broadcast_to(context.state[:, None, None], (*shape, context.state.shape[-1]))
        return Prediction(states=states, rewards=np.zeros(shape), terminated=np.zeros(shape))


def make_baselines(
    task: TaskSpec, entry: EnvEntry | None, *, is_random: bool, arrays: Simulator | None = None
) -> list[WAMAdapter]:
    """The oracle comes first. `arrays` is the env's simulator, if that is vectorised."""
    named = entry or EnvEntry("", "", "", 0)
    outputs = ("states",) if task.score is not None else ("states", "rewards", "terminated")

    def model(model_id: str, fault: Fault, stochastic: bool = is_random) -> WAMAdapter:
        capabilities = declared(model_id, outputs, history=1, stochastic=stochastic)
        return FaultyModel(capabilities, fault, arrays if task.visible is None else None)

    models = [
        model(named.oracle_id, faults.true_futures),
        model(named.noisy_id, faults.NoisyMoves(named.noise), stochastic=True),
        _CopyLastFrame(declared("copy-last-frame", outputs, history=1)),
        model("wrong-direction", faults.reversed_futures),
        model("action-agnostic", faults.best_future_for_all),
    ]
    if task.visible is not None and arrays is not None:
        models += [model("memoryless", faults.Misremembering(0.0)), model("wrong-memory", faults.Misremembering(-1.0))]
    return models


def gallery_models(has_object: bool) -> list[WAMAdapter]:
    """One fault each, to show that the findings name them. For the planar tasks with a goal."""
    of_the_object = {"no-contact-physics": faults.no_contact_physics, "frozen-object": faults.frozen_object}
    listed: dict[str, Fault] = {
        **(of_the_object if has_object else {}),
        "shrunken-effect": partial(faults.scaled_effect, 0.5),
        "exaggerated-effect": partial(faults.scaled_effect, 2.0),
        "one-step-lag": faults.one_step_lag,
        "first-action-only": faults.first_action_only,
        "swapped-axes": faults.swapped_axes,
        "pure-noise": faults.pure_noise,
        "noop-drift": faults.drifting,
        "near-miss-success": faults.wishful,
    }
    return [FaultyModel(declared(name, stochastic=each is faults.pure_noise), each) for name, each in listed.items()]


def pixel_baselines() -> list[WAMAdapter]:
    """Frame predictors, to set how frames look against what they control."""

    def model(model_id: str, fault: Fault, *, inverts: bool = False) -> WAMAdapter:
        return FaultyModel(declared(model_id, ("frames", "scores"), scores_are_returns=True), fault, None, inverts)

    return [
        model("oracle-pixels", faults.true_futures),
        model("oracle-inverted", faults.true_futures, inverts=True),
        model("copy-last-frame", faults.standing_still),
        model("action-agnostic", faults.best_future_for_all),
        model("wrong-direction", faults.reversed_futures),
    ]
