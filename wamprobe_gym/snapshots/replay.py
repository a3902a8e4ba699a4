"""Restoring an env that gives no access to its state, by reseeding it and replaying its actions."""

import secrets
import zlib
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.arrays import leaves
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.envs.families import UNKNOWN, family_of
from wamprobe_gym.snapshots.generators import global_state, globals_at, globals_moved, put_generator
from wamprobe_gym.storage.packing import NotPlainData, pack, unpack


def same_but_for_rounding(first: Any, second: Any) -> bool:
    """For rewards. Replay rebuilds an env's objects, and one that sums over a set of them, as gym-pusht does,
    then rounds in another order; so it does between two ordinary runs."""
    return bool(np.allclose(first, second, rtol=1e-12, atol=1e-14))


def _packed(action: Any) -> Any:
    try:
        return pack(action)
    except NotPlainData:
        return deepcopy(action)  # which the next snapshot refuses by name


class ReplayJournal(gym.Wrapper[Any, Any, Any, Any]):
    """Sits directly on the base env. It notes what would bring a fresh one to the present, and what was seen."""

    _is_transparent = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.opening: dict[str, Any] | None = None
        self.actions: list[Any] = []  # each packed already, so that a long episode's snapshot stays cheap
        self.reseeds: dict[int, Any] = {}
        self.globals: dict[int, Any] = {}  # before each step that drew from them; the reset is step -1
        self.seen = 0  # a checksum of every observation so far; or of every state, where replay skips the observations
        self.observation: Any = None

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def _reset(self, opening: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        with family_of(self.env).seeded(self.env, opening["lent_seed"]) if "lent_seed" in opening else nullcontext():
            return self.env.reset(seed=opening["seed"], options=deepcopy(opening["options"]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        generator, before = None if seed is not None else deepcopy(self.env.np_random), global_state()
        opening = {"seed": seed, "options": deepcopy(options), "generator": generator}
        # Where the env would turn to the operating system for a seed, it gets one that can be given again.
        if seed is None and family_of(self.env).seeded is not UNKNOWN.seeded:
            opening["lent_seed"] = secrets.randbits(32)
        self.observation, info = self._reset(opening)
        self.opening = opening
        self.actions, self.reseeds, self.seen = [], {}, self._checksum(0)
        self.globals = {-1: before} if globals_moved(before) else {}
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # Watching the global generators is slow, and the families that mute their steps never draw from them.
        before = global_state() if family_of(self.env).muted is None else None
        outcome = self.env.step(action)
        if before is not None and globals_moved(before):
            self.globals[len(self.actions)] = before
        self.actions.append(_packed(action))
        self.observation = outcome[0]
        self.seen = self._checksum(self.seen)
        return outcome

    def _checksum(self, so_far: int) -> int:
        family = family_of(self.env)
        for _, leaf in leaves(self.observation if family.muted is None else np.asarray(family.state(self.env))):
            if (array := np.ascontiguousarray(leaf)).dtype != object:
                so_far = zlib.crc32(array.tobytes(), so_far)
        return so_far

    def note_reseed(self) -> None:
        self.reseeds[len(self.actions)] = deepcopy(self.env.np_random)

    def snapshot_state(self) -> dict[str, Any]:
        if self.opening is None:
            raise SnapshotError("this env is restored by replaying its episode: reset it after wrapping it")
        return {name: getattr(self, name) for name in ("opening", "actions", "reseeds", "globals", "seen")}

    def replay(self, state: dict[str, Any]) -> None:
        """Snapshots of 0.1.0 have no global generators and no checksum, and their actions aren't packed."""
        opening, lent, actions = state["opening"], state.get("globals", {}), state["actions"]
        muted = family_of(self.env).muted or (lambda env: nullcontext())
        self.opening = None
        if opening["generator"] is not None:
            put_generator(self.env, opening["generator"])
        with globals_at(lent.get(-1)):
            self.observation = self._reset(opening)[0]
        self.seen = self._checksum(0)
        # Only the last observation is needed.
        for hush, indices in ((muted(self.env), range(len(actions))[:-1]), (nullcontext(), range(len(actions))[-1:])):
            with hush:
                for index in indices:
                    if index in state["reseeds"]:
                        put_generator(self.env, state["reseeds"][index])
                    action = unpack(actions[index]) if isinstance(actions[index], bytes) else deepcopy(actions[index])
                    with globals_at(lent[index]) if index in lent else nullcontext():
                        self.observation = self.env.step(action)[0]
                    self.seen = self._checksum(self.seen)
        if self.seen != state.get("seen", self.seen):
            unseeded = "; this episode began with no seed, so try reset(seed=...)" * (opening["seed"] is None)
            raise SnapshotError(
                f"{type(self.env).__name__} can't be restored: replaying its {len(state['actions'])} steps gave other "
                f"observations than at first, so it keeps state that a reset doesn't renew{unseeded}. Reset it before "
                "you go on"
            )
        self.opening, self.actions, self.reseeds, self.globals = opening, state["actions"], state["reseeds"], lent
