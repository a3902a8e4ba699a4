"""A planar task as a `TaskSpec`, as spaces and as observations: shared by the single and the vector env."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import MAX_IMAGE_SIDE
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.planar.conditions import Conditions
from wamprobe_gym.envs.planar.rules import ARRAYS, Rules, assemble
from wamprobe_gym.envs.planar.suites import constant_candidates, suites_of
from wamprobe_gym.envs.registry import EnvEntry

RENDER_SIDE = 480


@dataclass(frozen=True)
class _OnArrays:
    """A task's functions of columns, as the functions of arrays that a `TaskSpec` holds."""

    rules: Rules

    def score(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.rules.score(ARRAYS, *self.rules.named(np.asarray(states), np.asarray(goal))))

    def success(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.rules.success(ARRAYS, *self.rules.named(np.asarray(states), np.asarray(goal))))

    def guidance(self, states: Array, goal: Array) -> Array:
        return np.asarray(self.rules.guidance(*self.rules.named(np.asarray(states), np.asarray(goal))))

    def solved(self, states: Array, goal: Array) -> Array:
        return assemble(self.rules.solved(*self.rules.named(np.asarray(states), np.asarray(goal))), states.shape[:-1])

    def visible(self, states: Array) -> Array:
        return assemble(self.rules.visible(self.rules.state_of(states)), states.shape[:-1]).astype(bool)

    def candidates(self, horizon: int) -> Array:
        return constant_candidates(self.rules, horizon)


def task_spec_of(rules: Rules, entry: EnvEntry | None) -> TaskSpec:
    functions = _OnArrays(rules)
    hides_fields = rules.visible(rules.state_of(np.zeros(len(rules.fields)))) is not None
    return TaskSpec(
        rules.fields,
        groups=rules.groups,
        secondary=rules.secondary,
        visible=functions.visible if hides_fields else None,
        noop=np.zeros(rules.action_size),
        horizon=rules.horizon,
        history=rules.history,
        candidates=functions.candidates,
        score=functions.score,
        success=functions.success,
        guidance=functions.guidance,
        solved=functions.solved,
        instruction=rules.instruction,
        suites=suites_of(rules, entry.suites if entry else ["challenge"]),
    )


def action_space_of(rules: Rules) -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (rules.action_size,), np.float32)


class Observer:
    """Turns states and goals into observations of one `obs_type`."""

    def __init__(self, rules: Rules, obs_type: str, image_size: int) -> None:
        require_choice("obs_type", obs_type, ("state", "pixels", "pixels_state"))
        side = require_count("image_size", image_size, MAX_IMAGE_SIDE, 8)
        self.rules, self.obs_type, self.size = rules, obs_type, (side, side)
        goal_bounds = np.repeat([[-rules.physics.arena], [rules.physics.arena]], rules.goal_size, axis=1)
        low, high = np.concatenate([rules.bounds(), goal_bounds], axis=1)
        flat, pixels = spaces.Box(low, high, dtype=np.float64), spaces.Box(0, 255, (side, side, 3), np.uint8)
        choices: dict[str, spaces.Space[Any]] = {
            "state": flat,
            "pixels": pixels,
            "pixels_state": spaces.Dict(pixels=pixels, state=flat),
        }
        self.space = choices[obs_type]

    def __call__(self, states: Array, goal: Array, conditions: Conditions | None = None) -> Nest:
        flat = assemble(self.rules.observe(ARRAYS, *self.rules.named(states, goal)), states.shape[:-1])
        if self.obs_type == "state":
            return flat
        pixels = self.frames(states, goal, self.size, conditions)
        return pixels if self.obs_type == "pixels" else {"pixels": pixels, "state": flat}

    def frames(self, states: Array, goal: Array, size: tuple[int, int], conditions: Conditions | None) -> Array:
        """With `conditions`, each row of `states` looks as its own episode does."""
        from wamprobe_gym.envs.planar.canvas import draw

        if conditions is None:
            return draw(self.rules, states, goal, size)
        rows = enumerate(zip(np.atleast_2d(states), np.atleast_2d(goal), strict=True))
        frames = np.stack([draw(conditions.rules_of(row), *scene, size) for row, scene in rows])
        return frames.reshape(*states.shape[:-1], *size, 3)


def chosen_starts(rules: Rules, uniform: Array, options: Mapping[str, Any] | None) -> tuple[Array, Array]:
    """Random states `[N, D]` and goals `[N, G]`, replaced by those that `options` gives."""
    state, goal = rules.random_starts(uniform)
    arena = rules.physics.arena
    limits = {"state": (state, *rules.bounds()), "goal": (goal, -arena, arena)}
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
                f"the {name} must be finite, with positions within the arena (±{arena:g}) and flags from 0 to 1"
            )
        target[...] = values
    return state, goal
