"""Restoring an env that gives no access to its state, by reseeding it and replaying its actions."""

import zlib
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.arrays import leaves
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.snapshots.generators import global_state, globals_at, globals_moved, put_generator


def same_but_for_rounding(first: Any, second: Any) -> bool:
    """For rewards. Replay rebuilds an env's objects, and one that sums over a set of them, as gym-pusht does,
    then rounds in another order; so it does between two ordinary runs."""
    return bool(np.allclose(first, second, rtol=1e-12, atol=1e-14))


def _checksum(observation: Any, so_far: int = 0) -> int:
    for _, leaf in leaves(observation):
        if (array := np.ascontiguousarray(leaf)).dtype != object:
            so_far = zlib.crc32(array.tobytes(), so_far)
    return so_far


class ReplayJournal(gym.Wrapper[Any, Any, Any, Any]):
    """Sits directly on the base env. It notes what would bring a fresh one to the present, and what was seen."""

    _is_transparent = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.opening: dict[str, Any] | None = None
        self.actions: list[Any] = []
        self.reseeds: dict[int, Any] = {}
        self.globals: dict[int, Any] = {}  # before each step that drew from them; the reset is step -1
        self.seen = 0  # a checksum of every observation so far
        self.observation: Any = None

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        generator, before = None if seed is not None else deepcopy(self.env.np_random), global_state()
        self.observation, info = self.env.reset(seed=seed, options=options)
        self.opening = {"seed": seed, "options": deepcopy(options), "generator": generator}
        self.actions, self.reseeds, self.seen = [], {}, _checksum(self.observation)
        self.globals = {-1: before} if globals_moved(before) else {}
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = global_state()
        outcome = self.env.step(action)
        if globals_moved(before):
            self.globals[len(self.actions)] = before
        self.actions.append(deepcopy(action))
        self.observation, self.seen = outcome[0], _checksum(outcome[0], self.seen)
        return outcome

    def note_reseed(self) -> None:
        self.reseeds[len(self.actions)] = deepcopy(self.env.np_random)

    def snapshot_state(self) -> dict[str, Any]:
        if self.opening is None:
            raise SnapshotError("this env is restored by replaying its episode: reset it after wrapping it")
        return {name: getattr(self, name) for name in ("opening", "actions", "reseeds", "globals", "seen")}

    def replay(self, state: dict[str, Any]) -> None:
        """Snapshots of 0.1.0 have no global generators and no checksum."""
        opening, lent = state["opening"], state.get("globals", {})
        self.opening = None
        if opening["generator"] is not None:
            put_generator(self.env, deepcopy(opening["generator"]))
        with globals_at(lent.get(-1)):
            self.observation = self.env.reset(seed=opening["seed"], options=deepcopy(opening["options"]))[0]
        self.seen = _checksum(self.observation)
        for index, action in enumerate(state["actions"]):
            if index in state["reseeds"]:
                put_generator(self.env, deepcopy(state["reseeds"][index]))
            with globals_at(lent.get(index)):
                self.observation = self.env.step(deepcopy(action))[0]
            self.seen = _checksum(self.observation, self.seen)
        if self.seen != state.get("seen", self.seen):
            unseeded = "; this episode began with no seed, so try reset(seed=...)" * (opening["seed"] is None)
            raise SnapshotError(
                f"{type(self.env).__name__} can't be restored: replaying its {len(state['actions'])} steps gave other "
                f"observations than at first, so it keeps state that a reset doesn't renew{unseeded}. Reset it before "
                "you go on"
            )
        self.opening, self.actions, self.reseeds, self.globals = opening, state["actions"], state["reseeds"], lent
