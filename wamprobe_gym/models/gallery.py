"""Models broken in one known way each, to show that the findings name faults and that nothing else raises them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from wamprobe_gym import __version__
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.task import judge, whole_state
from wamprobe_gym.models.privileged import PrivilegedModel

Fault = Callable[[Scene, Array, Array], Array]
"""`(scene, actions, seeds)` to predicted states."""


def _true_states(scene: Scene, actions: Array, seeds: Array) -> Array:
    return scene.simulate(actions, seeds).states.copy()


def _present(scene: Scene) -> Array:
    return scene.starts.state[:, None, None]


def _group(scene: Scene, name: str) -> list[int]:
    return list(scene.task.groups[name])


def _no_contact_physics(scene: Scene, actions: Array, seeds: Array) -> Array:
    """The object follows the effector whenever that heads toward the goal, touching or not."""
    states, effector, thing = (
        _true_states(scene, actions, seeds),
        _group(scene, "effector"),
        _group(scene, "object"),
    )
    travelled = states[..., effector] - _present(scene)[..., effector]
    moves = np.diff(travelled, axis=2, prepend=0.0)
    wanted = scene.starts.goal[:, None, None] - _present(scene)[..., thing]
    states[..., thing] = _present(scene)[..., thing] + np.cumsum(
        moves * ((moves * wanted).sum(-1, keepdims=True) > 0), axis=2
    )
    return states


def _frozen_object(scene: Scene, actions: Array, seeds: Array) -> Array:
    states, thing = _true_states(scene, actions, seeds), _group(scene, "object")
    states[..., thing] = _present(scene)[..., thing]
    return states


def _scaled_effect(factor: float, scene: Scene, actions: Array, seeds: Array) -> Array:
    idle = _true_states(scene, np.broadcast_to(scene.task.noop, actions[:, :1].shape), seeds)
    return np.asarray(idle + factor * (_true_states(scene, actions, seeds) - idle))


def _one_step_lag(scene: Scene, actions: Array, seeds: Array) -> Array:
    idle = np.broadcast_to(scene.task.noop, actions[:, :, :1].shape)
    return _true_states(scene, np.concatenate([idle, actions[:, :, :-1]], axis=2), seeds)


def _first_action_only(scene: Scene, actions: Array, seeds: Array) -> Array:
    return _true_states(scene, actions[:, :, :1].repeat(actions.shape[2], axis=2), seeds)


def _swapped_axes(scene: Scene, actions: Array, seeds: Array) -> Array:
    return _true_states(scene, actions[..., [1, 0, *range(2, actions.shape[-1])]], seeds)


def _pure_noise(scene: Scene, actions: Array, seeds: Array) -> Array:
    steps = seeding.normal(seeding.derive(seeds, "pure noise"), *actions.shape[1:3], len(scene.task.fields))
    return np.asarray(_present(scene) + 0.1 * steps.cumsum(axis=2))


def _drifting(scene: Scene, actions: Array, seeds: Array) -> Array:
    """Everything slides along the first axis at half the effector's top speed."""
    states, effector = _true_states(scene, actions, seeds), _group(scene, "effector")
    full_speed = _true_states(scene, np.ones_like(actions[:, :1, :1]), seeds)
    slide = 0.5 * length((full_speed - _present(scene))[..., effector]) * np.arange(1, actions.shape[2] + 1)
    states[..., list(whole_state(scene.task, flags=False))[::2]] += slide[..., None]
    return states


def _wishful(scene: Scene, actions: Array, seeds: Array) -> Array:
    """The better half of the branches end in success, whether or not they would."""
    states, task, goal = _true_states(scene, actions, seeds), scene.task, scene.starts.goal
    assert task.score is not None
    assert task.solved is not None
    scores = judge(task.score, states[:, :, -1], goal)
    near = scores > np.median(scores, axis=1, keepdims=True)
    states[:, :, -1] = np.where(near[..., None], task.solved(states[:, :, -1], goal[:, None]), states[:, :, -1])
    return states


_FAULTS: dict[str, Fault] = {
    "no-contact-physics": _no_contact_physics,
    "frozen-object": _frozen_object,
    "shrunken-effect": partial(_scaled_effect, 0.5),
    "exaggerated-effect": partial(_scaled_effect, 2.0),
    "one-step-lag": _one_step_lag,
    "first-action-only": _first_action_only,
    "swapped-axes": _swapped_axes,
    "pure-noise": _pure_noise,
    "noop-drift": _drifting,
    "near-miss-success": _wishful,
}


@dataclass
class _BrokenModel(PrivilegedModel):
    capabilities: ModelCapabilities
    fault: Fault
    is_baseline = True

    def imagine(self, scene: Scene, actions: Array, seeds: Array) -> Iterator[Prediction]:
        return (Prediction(states=self.fault(scene, actions, column)) for column in seeds.T)


def broken_models(has_object: bool) -> list[WAMAdapter]:
    """For the planar tasks with a goal."""
    return [
        _BrokenModel(ModelCapabilities(name, stochastic=fault is _pure_noise, revision=__version__), fault)
        for name, fault in _FAULTS.items()
        if has_object or fault not in (_no_contact_physics, _frozen_object)
    ]
