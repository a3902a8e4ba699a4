"""A planar world as a `TaskSpec`, as spaces and as observations: shared by the single and the vector env."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import MAX_IMAGE_SIDE
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.planar.suites import constant_candidates, suites_of
from wamprobe_gym.envs.planar.world import ARRAYS, World, assemble, columns

RENDER_SIDE = 480


@dataclass(frozen=True)
class _OnArrays:
    """A world's functions of columns, as the functions of arrays that a `TaskSpec` holds."""

    world: World

    def score(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.world.score(ARRAYS, *_split(states, goal)))

    def success(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.world.success(ARRAYS, *_split(states, goal)))

    def guidance(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.world.guidance(*_split(states, goal)))

    def solved(self, states: Array, goal: Array) -> Array:
        return assemble(self.world.solved(*_split(states, goal)), states.shape[:-1])

    def visible(self, states: Array) -> Array:
        return assemble(self.world.visible(columns(states)), states.shape[:-1]).astype(bool)

    def candidates(self, horizon: int) -> Array:
        return constant_candidates(self.world, horizon)


def _split(states: Array, goal: Array) -> tuple[Any, Any]:
    return columns(np.asarray(states)), columns(np.asarray(goal))


def task_spec_of(world: World) -> TaskSpec:
    functions = _OnArrays(world)
    hides_fields = world.visible([0.0] * len(world.fields)) is not None
    return TaskSpec(
        world.fields,
        groups=world.groups,
        secondary=world.secondary,
        visible=functions.visible if hides_fields else None,
        noop=np.zeros(world.action_size),
        horizon=world.horizon,
        history=world.history,
        candidates=functions.candidates,
        score=functions.score,
        success=functions.success,
        guidance=functions.guidance,
        solved=functions.solved,
        instruction=world.instruction,
        suites=suites_of(world),
    )


def action_space_of(world: World) -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (world.action_size,), np.float32)


class Observer:
    """Turns states and goals into observations of one `obs_type`."""

    def __init__(self, world: World, obs_type: str, image_size: int) -> None:
        require_choice("obs_type", obs_type, ("state", "pixels", "pixels_state"))
        side = require_count("image_size", image_size, MAX_IMAGE_SIDE, 8)
        self.world, self.obs_type, self.size = world, obs_type, (side, side)
        goal_bounds = np.repeat([[-world.arena], [world.arena]], world.goal_size, axis=1)
        low, high = np.concatenate([world.bounds(), goal_bounds], axis=1)
        flat, pixels = spaces.Box(low, high, dtype=np.float64), spaces.Box(0, 255, (side, side, 3), np.uint8)
        choices: dict[str, spaces.Space[Any]] = {
            "state": flat,
            "pixels": pixels,
            "pixels_state": spaces.Dict(pixels=pixels, state=flat),
        }
        self.space = choices[obs_type]

    def __call__(self, states: Array, goal: Array) -> Nest:
        flat = assemble(self.world.observe(ARRAYS, columns(states), columns(goal)), states.shape[:-1])
        if self.obs_type == "state":
            return flat
        from wamprobe_gym.envs.planar.canvas import draw

        pixels = draw(self.world, states, goal, self.size)
        return pixels if self.obs_type == "pixels" else {"pixels": pixels, "state": flat}


def chosen_starts(world: World, uniform: Array, options: Mapping[str, Any] | None) -> tuple[Array, Array]:
    """Random states `[N, D]` and goals `[N, G]`, replaced by those that `options` gives."""
    state, goal = world.random_starts(uniform)
    limits = {"state": (state, *world.bounds()), "goal": (goal, -world.arena, world.arena)}
    for name, given in (options or {}).items():
        require_choice("reset option", name, limits)
        target, low, high = limits[name]
        try:
            values = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise WamprobeError(f"the {name} must be {target.shape[1]} numbers: {error}") from error
        if values.shape not in (target.shape, target.shape[1:]):
            raise WamprobeError(f"the {name} must have shape {target.shape[1:]}, not {values.shape}")
        if not ((low <= values) & (values <= high)).all():
            raise WamprobeError(
                f"the {name} must be finite, with positions within the arena (±{world.arena:g}) and flags from 0 to 1"
            )
        target[...] = values
    return state, goal
