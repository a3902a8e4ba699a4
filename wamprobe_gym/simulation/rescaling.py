"""What becomes of a task under wrappers that change its actions or its observations. Each is asked, not assumed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, bounds, clipped, constant_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.native_actions import flat_actions, flat_space, native_action
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import TaskSpec, in_units, whole_state
from wamprobe_gym.core.units import Units
from wamprobe_gym.snapshots.generators import global_state, globals_at
from wamprobe_gym.snapshots.graph import Graph
from wamprobe_gym.snapshots.layers import Env, layers_of, stateful_layers
from wamprobe_gym.snapshots.rewinding import put_back_copyable

KEEP_THE_NUMBERS = (wrappers.FlattenObservation, wrappers.DtypeObservation)
_KEEP_THE_ACTIONS = (wrappers.ClipAction, wrappers.StickyAction)


class _Line(NamedTuple):
    scale: Array
    offset: Array


class _Arrived(Exception):
    """Carries an action out of the step that it was handed to."""


@contextmanager
def _leaving_no_trace(layer: Env) -> Iterator[None]:
    before = Graph(layers := stateful_layers(layer), "carried")
    try:
        with globals_at(global_state()):
            yield
    finally:
        put_back_copyable(before.table, before.originals, Graph(layers, "carried"), range(before.table.roots))


def _line_through(function: Callable[[Array], Array | None], box: spaces.Box) -> _Line | None:
    """The scale and offset of a function that treats each number by itself, and linearly; or else None."""
    low, high = bounds(box)
    shares = np.concatenate([np.full((2, len(low)), [[0.25], [0.75]]), seeding.uniform(np.arange(3), len(low))])
    points = (low + np.where(high > low, high - low, 1.0) * shares).astype(box.dtype).astype(np.float64)
    answers = list(map(function, points))
    if any(each is None or each.shape != low.shape for each in answers):
        return None
    values = np.array(answers)
    with np.errstate(all="ignore"):
        scale = (values[1] - values[0]) / (points[1] - points[0])
        offset = values[0] - scale * points[0]
        is_straight = np.abs(points * scale + offset - values) <= 1e-4 * np.abs(values[1] - values[0])
    return _Line(scale, offset) if is_straight.all() and scale.all() else None


def _handed_on(layer: Any, action: Array) -> Array | None:
    """What a wrapper gives the layer beneath for an action."""

    def catch(arrived: Any) -> None:
        raise _Arrived(arrived)

    beneath = layer.env.action_space
    try:
        with _leaving_no_trace(layer), shadowed(layer.env, step=catch):
            layer.step(native_action(layer.action_space, action))
    except _Arrived as caught:
        return flat_actions(caught.args[0], beneath, flat_space(beneath), "")
    except Exception:  # as when it needs a reset first
        return None
    return None


def _giving(wanted: Array, layer: Any, space: ActionSpace, guesses: list[Array]) -> Array | None:
    guesses = [each for each in guesses if each.shape == space.shape] + list(constant_actions(space, None)[:1024])
    for guess in guesses:
        arrived = _handed_on(layer, guess := clipped(np.array(guess), space))
        if arrived is not None and np.allclose(arrived, wanted, atol=1e-6):
            return guess
    return None


def _rounded(action: Array, space: spaces.Box) -> Array:
    """Without the noise of single precision, so that the middle of a range comes out as such."""
    low, high = bounds(space)
    return np.asarray(np.round(action, 5 - int(np.log10((high - low).min()))) + 0.0)


def _through_one(task: TaskSpec, layer: Any) -> TaskSpec:
    space, is_same_space = flat_space(layer.action_space), layer.action_space == layer.env.action_space
    line = _line_through(partial(_handed_on, layer), space) if type(space) is spaces.Box else None
    bare = replace(task, noop=None, holding=(), candidates=None, suites={}, policy=None)
    if line is None or not isinstance(space, spaces.Box):
        guesses = [] if task.noop is None else [task.noop, np.zeros(space.shape or ())]
        noop = None if task.noop is None else _giving(task.noop, layer, space, guesses)
        # A wrapper that adds noise or a delay keeps the meaning of an action.
        is_unchanged = is_same_space and (noop is None or np.array_equal(noop, task.noop))
        return task if is_unchanged else replace(bare, noop=noop)
    if np.allclose(line.scale, 1) and np.allclose(line.offset, 0, atol=1e-6):
        return task
    if task.holding:
        units = task.units or Units()
        scale, offset = (np.array(units.action_scale or 1.0), np.array(units.action_offset or 0.0))
        wrapped = (tuple(each.tolist()) for each in (scale / line.scale, (offset - line.offset) / line.scale))
        return replace(bare, holding=task.holding, units=Units(units.state_scale, units.state_offset, *wrapped))
    guess = None if task.noop is None else _rounded((task.noop - line.offset) / line.scale, space)
    is_in_range = guess is not None and np.array_equal(clipped(guess.copy(), space), guess)
    return replace(bare, noop=guess if is_in_range else None)


def with_wrapped_actions(task: TaskSpec, env: Env) -> TaskSpec:
    """The no-op becomes the action that arrives as it, if there is one. The task's own plans and policy are dropped."""
    for layer in layers_of(env)[1:]:
        may_change = isinstance(layer, gym.ActionWrapper) or vars(layer).get("_action_space") is not None
        if may_change and not isinstance(layer, _KEEP_THE_ACTIONS):
            task = _through_one(task, layer)
    return task


def rewriters(env: Env) -> list[Any]:
    """The wrappers that make other numbers of the env's own."""
    return [
        layer
        for layer in layers_of(env)[1:]
        if isinstance(layer, gym.ObservationWrapper) or vars(layer).get("_observation_space") is not None
        if not isinstance(layer, KEEP_THE_NUMBERS)
    ]


def _shown(layer: Any, numbers: Array) -> Array | None:
    try:
        with _leaving_no_trace(layer):
            shown = layer.observation(spaces.unflatten(layer.env.observation_space, numbers))
        return np.asarray(spaces.flatten(layer.observation_space, shown), dtype=np.float64)
    except Exception:  # as when it needs a reset first
        return None


def _line_of(layer: Any) -> _Line | None:
    if isinstance(layer, wrappers.NormalizeObservation):
        scale = 1 / np.sqrt(layer.obs_rms.var.astype(np.float64).ravel() + layer.epsilon)
        return _Line(scale, -layer.obs_rms.mean.ravel() * scale)
    box = spaces.flatten_space(layer.env.observation_space) if isinstance(layer, gym.ObservationWrapper) else None
    return _line_through(partial(_shown, layer), box) if isinstance(box, spaces.Box) else None


def normalisers(env: Env) -> list[Any]:
    return [
        each for each in layers_of(env) if isinstance(each, wrappers.NormalizeObservation | wrappers.NormalizeReward)
    ]


def observation_line(env: Env, size: int) -> _Line | None:
    """What the wrappers make of the env's own numbers; None unless each of theirs stands for one of those."""
    total = _Line(np.ones(size), np.zeros(size))
    for layer in rewriters(env):
        if (line := _line_of(layer)) is None or line.scale.shape != total.scale.shape:
            return None
        total = _Line(total.scale * line.scale, total.offset * line.scale + line.offset)
    return total


def with_wrapped_states(task: TaskSpec, env: Env, *, statistics_move: bool) -> TaskSpec | None:
    """The task for the numbers that the wrappers give, if there is one."""
    if (total := observation_line(env, len(task.fields))) is None:
        return None
    if statistics_move and any(getattr(layer, "update_running_mean", False) for layer in rewriters(env)):
        # No one function of these numbers is the score, since their meaning changes with every step.
        return TaskSpec(
            task.fields, groups=task.groups, secondary=task.secondary, noop=task.noop, moving_parts=task.moving_parts
        )
    members = {**task.groups, "state": whole_state(task)}
    resolution = {
        name: value * (np.abs(total.scale[list(members[name])]).min() if name in members else 1.0)
        for name, value in task.resolution.items()
    }
    units = Units(tuple(total.scale.tolist()), tuple(total.offset.tolist()))
    return in_units(replace(task, resolution=resolution, units=units))
