"""Restoring an env that gives no access to its state, by reseeding it and replaying its actions."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.errors import SnapshotError


def same_but_for_rounding(first: Any, second: Any) -> bool:
    """For rewards. Replay rebuilds an env's objects, and one that sums over a set of them, as gym-pusht does,
    then rounds in another order; so it does between two ordinary runs."""
    return bool(np.allclose(first, second, rtol=1e-12, atol=1e-14))


class ReplayJournal(gym.Wrapper[Any, Any, Any, Any]):
    """Sits directly on the base env and notes what would bring a fresh one to the present."""

    _is_transparent = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.opening: dict[str, Any] | None = None
        self.actions: list[Any] = []
        self.reseeds: dict[int, Any] = {}
        self.observation: Any = None

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        generator = None if seed is not None else deepcopy(self.env.np_random)
        self.observation, info = self.env.reset(seed=seed, options=options)
        self.opening = {"seed": seed, "options": deepcopy(options), "generator": generator}
        self.actions, self.reseeds = [], {}
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self.actions.append(deepcopy(action))
        self.observation = outcome[0]
        return outcome

    def note_reseed(self) -> None:
        self.reseeds[len(self.actions)] = deepcopy(self.env.np_random)

    def snapshot_state(self) -> dict[str, Any]:
        if self.opening is None:
            raise SnapshotError("this env is restored by replaying its episode: reset it after wrapping it")
        return {"opening": self.opening, "actions": self.actions, "reseeds": self.reseeds}

    def replay(self, state: dict[str, Any]) -> None:
        opening = state["opening"]
        if opening["generator"] is not None:
            self.env._np_random = opening["generator"]
        self.reset(seed=opening["seed"], options=opening["options"])
        for index, action in enumerate(state["actions"]):
            if index in state["reseeds"]:
                self.env._np_random = state["reseeds"][index]
                self.note_reseed()
            self.step(action)
