"""One env, which is put back to snapshots and stepped from there."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import cast

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.copies import Copier
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.mesa import shield_triton
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import entry_of, family_of
from wamprobe_gym.simulation.beginnings import Beginnings
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.simulation.driver import Conventions, Driver, Outcome
from wamprobe_gym.simulation.images import image_places
from wamprobe_gym.snapshots.generators import (
    global_state,
    globals_at,
    seed_globals,
    state_of,
)
from wamprobe_gym.snapshots.journal import Journal, followed, journal_of
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.snapshots.packages import is_known
from wamprobe_gym.snapshots.snapshot import Snapshot
from wamprobe_gym.snapshots.stack import load_snapshot, needs_replay, snapshot
from wamprobe_gym.snapshots.traces import require_unrecorded, unwatched
from wamprobe_gym.storage.packing import pack

_DRAWING_LIBRARIES = ("OpenGL", "glfw", "pyglet", "mujoco")


def ends_at_success(base: Env) -> bool:
    return bool(getattr(base, "_terminate_on_success", family_of(base).ends_only_at_its_goal))


class Stepper:
    def __init__(self, env: Env, task: TaskSpec | None, conventions: Conventions) -> None:
        # `ClosedLoopWrapper` films its own steps.
        require_unrecorded(env, may_film=isinstance(env, Journal))
        if "mujoco" in sys.modules:
            shield_triton()
        self.env = followed(env)
        self.journal = cast(Journal, journal_of(self.env))
        self.reader, self.family = StateReader(env, task), family_of(env.unwrapped)
        self.task, self.action_space = self.reader.task, flat_space(env.action_space)
        self.time_limit = time_limit_of(env)
        self.conventions, self.driver = conventions, Driver(env, self.reader, conventions)
        self.beginnings = Beginnings(self.env)
        self._has_reset = self._is_borrowed = False
        self.left_at: Snapshot | None = None
        self.drew_noise = False  # whether the last rollout with the env's own noise used a generator
        self.seeds_globals = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with unwatched(self.env), self.beginnings.underway() if self._has_reset else nullcontext():
            yield

    @cached_property
    def copier(self) -> Copier:
        """A copy of the process has no GL context, and would share a simulator that lives outside it."""
        base, *_ = layers = layers_of(self.env)
        draws = bool(image_places(self.env)) and any(name in sys.modules for name in _DRAWING_LIBRARIES)
        has_hooks = any(hasattr(type(each), "snapshot_state") and not is_known(type(each)) for each in layers)
        is_hidden = has_hooks or self.family.is_registered or (self.replays and not is_known(type(base)))
        may_need_gl = draws if (entry := entry_of(base)) is None else not entry.vectorised
        return Copier(is_safe=not (is_hidden or self.task.costly or may_need_gl))

    def _begin(self) -> None:
        """Some envs build their simulator in `reset`."""
        if not (self._has_reset or self._is_borrowed):
            with globals_at(global_state()), unwatched(self.env), self.beginnings.underway():
                self.beginnings.reset(0)
            self._has_reset = True

    @cached_property
    def replays(self) -> bool:
        self._begin()
        return needs_replay(self.env)

    def put_back(self, saved: Snapshot) -> None:
        """Restore, unless the env was left there and nobody has touched it since."""
        self._begin()
        if self.left_at is not saved or snapshot(self.env) != saved:
            load_snapshot(self.env, saved)
        self.left_at = saved

    def go_to(self, starts: StateBatch, row: int) -> None:
        if starts.snapshots is None:
            raise SnapshotError("these contexts hold no snapshots, so this env can't be put back to them")
        self.put_back(starts.snapshots[row])
        if self.seeds_globals:
            moment = pack([state_of(self.env.np_random), self.env.np_random_seed, starts.state[row]])
            seed_globals(zlib.crc32(moment, int(starts.elapsed[row])))

    def snapshot(self) -> Snapshot:
        self.left_at = snapshot(self.env)
        return self.left_at

    def step(
        self, action: Array, mask: Array | None, starts: StateBatch, *, unlimited: bool = False, judged: bool = False
    ) -> Outcome:
        self.left_at, seeks_a_state = None, starts.target is not None
        step = self.driver.judged_step if judged else self.driver.step
        if not (unlimited or seeks_a_state):
            return step(self.env, action, mask)
        with self.journal.past_the_limit(self.env):
            outcome = step(self.env, action, mask)
        if seeks_a_state:
            return outcome._replace(
                terminated=outcome.terminated and not ends_at_success(self.env.unwrapped), truncated=False
            )
        return outcome
