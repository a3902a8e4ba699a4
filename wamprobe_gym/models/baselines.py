"""The baselines: an oracle, and models broken in known ways, which show what each metric can see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from wamprobe_gym import __version__
from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import bounds, branch_keys
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import Futures, Simulator
from wamprobe_gym.core.task import TaskSpec, conceal, position_groups, whole_state
from wamprobe_gym.models.privileged import PrivilegedModel

Imagination = Callable[[Scene, Array, Array], Futures]
"""`(scene, actions[B, K, H, A], seeds[B])` to the futures that a model would predict."""


@dataclass
class SimulatingModel(PrivilegedModel):
    capabilities: ModelCapabilities
    futures: Imagination
    simulator: Simulator | None = None
    is_baseline = True

    def imagine(self, scene: Scene, actions: Array, seeds: Array) -> Iterator[Prediction]:
        for column in seeds.T:
            futures = self.futures(scene, actions, column)
            yield Prediction(states=futures.states, rewards=futures.rewards, terminated=futures.terminated)


@dataclass(frozen=True)
class _CopyLastFrame:
    capabilities: ModelCapabilities
    is_baseline = True

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        shape = actions.shape[:3]
        states = np.broadcast_to(context.state[:, None, None], (*shape, context.state.shape[-1]))
        return Prediction(states=states, rewards=np.zeros(shape), terminated=np.zeros(shape))


def true_futures(scene: Scene, actions: Array, seeds: Array) -> Futures:
    return scene.simulate(actions, seeds)


def reversed_futures(scene: Scene, actions: Array, seeds: Array) -> Futures:
    """The future of the negated action; where the space isn't centred on zero, of its mirror image there."""
    space = scene.action_space
    ends = 2 * space.start + space.n - 1 if isinstance(space, spaces.Discrete) else sum(bounds(space))
    return scene.simulate(ends - actions, seeds)


def best_future_for_all(scene: Scene, actions: Array, seeds: Array) -> Futures:
    futures = scene.simulate(actions, seeds)
    # Equal returns are settled by content, so that the order of the candidates doesn't matter.
    best = np.lexsort((branch_keys(actions), futures.returns(scene.task, scene.starts.goal)))[:, -1:]
    chosen = np.arange(len(actions))[:, None], best.repeat(actions.shape[1], axis=1)
    return Futures(futures.states[chosen], futures.rewards[chosen], futures.terminated[chosen])


@dataclass(frozen=True)
class _NoisyMoves:
    deviation: float

    def __call__(self, scene: Scene, actions: Array, seeds: Array) -> Futures:
        futures, task = scene.simulate(actions, seeds), scene.task
        states = futures.states.copy()
        parts = {name: task.groups[name] for name in position_groups(task)} or {"state": whole_state(task)}
        before = np.concatenate(
            [np.broadcast_to(scene.starts.state[:, None, None], states[:, :, :1].shape), states[:, :, :-1]], axis=2
        )
        moves = states - before
        for name, group in parts.items():
            moving = np.sqrt(sum(moves[..., index] ** 2 for index in group)) > task.resolution[name]
            noise = self.deviation * seeding.normal(seeding.derive(seeds, name), 1, states.shape[2], len(group))
            for column, index in enumerate(group):
                states[..., index] += np.cumsum(noise[..., column] * moving, axis=2)
        return futures._replace(states=states)


@dataclass(frozen=True)
class _Misremembering:
    """Simulates from the visible fields, and the hidden ones times `factor`."""

    factor: float

    def __call__(self, scene: Scene, actions: Array, seeds: Array) -> Futures:
        states = scene.starts.states
        visible = conceal(scene.task, states)
        believed = replace(scene.starts, states=visible + self.factor * (states - visible))
        return replace(scene, starts=believed).simulate(actions, seeds)


def oracle_id(env_id: str | None) -> str:
    return "oracle-pointmass" if env_id == "wamprobe/PointMass-v0" else "oracle-simulator"


def make_baselines(
    task: TaskSpec, env_id: str | None, *, is_random: bool, arrays: Simulator | None = None
) -> list[WAMAdapter]:
    """The oracle comes first. `arrays` is the env's simulator, if that is vectorised."""
    # WAMProbe 0.1 gave PointMass names and a noise level of its own.
    noisy_id, deviation = ("noisy-linear", 0.04) if env_id == "wamprobe/PointMass-v0" else ("noisy-dynamics", 0.01)
    outputs = ("states",) if task.score is not None else ("states", "rewards", "terminated")

    def declared(model_id: str, stochastic: bool) -> ModelCapabilities:
        return ModelCapabilities(model_id, outputs, history=1, stochastic=stochastic, revision=__version__)

    def simulating(model_id: str, futures: Imagination, stochastic: bool = is_random) -> WAMAdapter:
        return SimulatingModel(declared(model_id, stochastic), futures, arrays if task.visible is None else None)

    models = [
        simulating(oracle_id(env_id), true_futures),
        simulating(noisy_id, _NoisyMoves(deviation), stochastic=True),
        _CopyLastFrame(declared("copy-last-frame", stochastic=False)),
        simulating("wrong-direction", reversed_futures),
        simulating("action-agnostic", best_future_for_all),
    ]
    if task.visible is not None and arrays is not None:
        models += [
            simulating("memoryless", _Misremembering(0.0)),
            simulating("wrong-memory", _Misremembering(-1.0)),
        ]
    return models
