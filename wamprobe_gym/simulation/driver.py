"""One step of an env, with the action in the env's own type and the outcome judged by the env's own rules."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.arrays import Array, Nest, map_nest, stack_nests
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.legal_moves import MASK, MaskReader, is_legal
from wamprobe_gym.core.native_actions import flat_space, native_action
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.envs.families import entry_of, family_of
from wamprobe_gym.simulation.description import StateReader
from wamprobe_gym.snapshots.layers import Env, is_bystander, is_transparent, layers_of
from wamprobe_gym.snapshots.packages import is_known


class Conventions(NamedTuple):
    """How a log's, or some goals', actions were played. Those from before these existed have the other values."""

    own_dtype: bool = True  # otherwise a Box gets float64
    keeps_to_mask: bool = True  # forks replace an illegal action


USUAL = Conventions()


class Outcome(NamedTuple):
    observation: Any
    state: Array
    reward: float
    terminated: bool
    truncated: bool
    success: float  # by the env's own word; NaN where it has none
    mask: Array | None
    instruction: str | None


def as_arrays(observation: Any) -> Any:
    """A copy. Some envs observe in torch tensors."""
    return map_nest(lambda leaf: as_numpy(leaf).copy(), observation)


def _is_passive(layer: Env) -> bool:
    return is_transparent(layer) or is_bystander(layer) or type(layer) is gym.Wrapper


def action_converter(env: Env, *, own_dtype: bool = True) -> Callable[[Array], Any]:
    base, *stack = layers_of(env)
    space = env.action_space
    # Our own envs compute in double precision, also where they run as arrays.
    is_ours = entry_of(base) is not None and is_known(type(base).step) and all(map(_is_passive, stack))
    if isinstance(space, spaces.Box) and (is_ours or not own_dtype):
        return np.array
    return lambda action: native_action(space, action)


def _told(info: dict[str, Any]) -> float:
    if (said := info.get("is_success", info.get("success"))) is None:
        return np.nan
    try:
        value = float(as_numpy(said).item())
    except (TypeError, ValueError):
        raise WamprobeError(
            f"the env's info gives {said!r:.60} as its success, where one flag is needed: sum it up in a wrapper"
        ) from None
    return value if np.isnan(value) else float(value >= 1)


class Driver:
    def __init__(self, env: Env, reader: StateReader, conventions: Conventions) -> None:
        self._base, *stack = layers_of(env)
        self._family, self._reader, self._space = family_of(self._base), reader, flat_space(env.action_space)
        self._native, self._mask_in = action_converter(env, own_dtype=conventions.own_dtype), MaskReader(env).read
        # A wrapper may change the reward, drop the info or take several steps, so success is read beneath them all.
        self._listens = not all(map(_is_passive, stack))
        self.any_step_counts = self._family.any_step_counts(self._base)
        self.broke_the_mask = False
        self.is_bare = not self._listens  # so that a branch may step the base env itself
        space = env.action_space
        is_plain = type(space) is spaces.Box and len(space.shape) == 1 and space.dtype.kind == "f"
        self._action_kind = (np.float64 if self._native is np.array else space.dtype) if is_plain else None

    def seen(self, observation: Any, info: dict[str, Any]) -> Outcome:
        """After a reset."""
        told = self._mask_in(observation, info), self._reader.instruction(observation, info)
        return Outcome(as_arrays(observation), self._reader.state(observation), 0.0, False, False, np.nan, *told)

    def _judged(self, outcome: tuple[Any, ...]) -> float:
        own = self._family.success(self._base, outcome)
        return _told(outcome[4]) if own is None else float(own)

    def _taken(self, env: Env, action: Array, mask: Array | None) -> tuple[Any, ...]:
        self.broke_the_mask |= (is_illegal := not is_legal(action, self._space, mask))
        try:
            return env.step(self._native(action))
        except Exception as error:
            if not is_illegal:
                raise
            raise WamprobeError(
                f"the action {action.tolist()} is not legal by the env's {MASK}, and the env refused it "
                f"({one_line(error)}): a policy finds the mask in context.{MASK}"
            ) from error

    def _outcome(self, returned: tuple[Any, ...], success: float = np.nan, instruction: str | None = None) -> Outcome:
        observation, reward, terminated, truncated, info = returned
        truncated = truncated or (not terminated and self._family.has_run_out(self._base))
        seen, state, mask = as_arrays(observation), self._reader.state(observation), self._mask_in(observation, info)
        return Outcome(seen, state, reward, terminated, truncated, success, mask, instruction)

    def step(self, env: Env, action: Array, mask: Array | None) -> Outcome:
        """In a branch, which needs no success and no instruction."""
        return self._outcome(self._taken(env, action, mask))

    def bare_steps(self, actions: Array, *, may_end: bool, observe: bool) -> tuple[Array, Array, Array, Nest] | None:
        """The states, rewards, endings and observations of a branch; None if the env's own time ran out on the way.

        A step here costs little more than the env's. After its end, a branch stays as it is.
        """
        step, (state_of, kind), count = self._base.step, self._reader.bare_state, len(actions)
        states, rewards, seen = np.empty((count, len(self._reader.task.fields)), kind), np.zeros(count), []
        given = map(self._native, actions) if self._action_kind is None else actions.astype(self._action_kind)
        ended = np.zeros(count, dtype=bool)
        for at, action in enumerate(given):
            observation, rewards[at], terminated, truncated, _ = step(action)
            states[at] = observation if state_of is None else state_of(observation)
            if observe:
                seen.append(as_arrays(observation))
            if terminated and may_end:
                states[at:], ended[at:], seen = states[at], True, seen + seen[-1:] * (count - at - 1)
                break
            if truncated:
                return None
        return states.astype(np.float64, copy=False), rewards, ended, stack_nests(seen) if observe else None

    def judged_step(self, env: Env, action: Array, mask: Array | None) -> Outcome:
        beneath: list[float] = []
        step_base = self._base.step

        def listening(arrived: Any) -> Any:
            beneath.append(self._judged(outcome := step_base(arrived)))
            return outcome

        with shadowed(self._base, step=listening) if self._listens else nullcontext():
            returned = self._taken(env, action, mask)
        if not self._listens:
            success = self._judged(returned)
        elif self.any_step_counts:
            success = float(np.fmax.reduce([*beneath, _told(returned[4])]))
        else:
            success = beneath[-1] if np.isnan(told := _told(returned[4])) and beneath else told
        return self._outcome(returned, success, self._reader.instruction(returned[0], returned[4]))
