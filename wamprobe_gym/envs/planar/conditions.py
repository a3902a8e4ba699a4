"""The factors that a planar task can vary, and what they make of one episode or many."""

from dataclasses import asdict
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.envs.planar.appearance import Appearance
from wamprobe_gym.envs.planar.rules import Rules
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, Factor, Variation, colour

DELAY, NOISE, DISTRACTORS = "action_delay", "action_noise", "distractors"
_TRIAL_COLOURS = {"effector": "crimson", "object": "purple", "goal": "gold"}


def factors_of(kind: type[Rules]) -> dict[str, Factor]:
    physics, looks = asdict(kind.default_physics), Appearance()
    factors = {
        name: Factor(PHYSICS, value, round(value / 10, 6), round(value * 10, 6), (value / 2, round(value * 1.5, 6)))
        for name, value in physics.items()
        if name in ("speed", "contact_radius", "catch_radius", "push", "fall")
    }
    factors[DELAY] = Factor(PHYSICS, 0, 0, 10, (1,), whole=True)
    factors[NOISE] = Factor(PHYSICS, 0.0, 0, 2, (0.3,))
    for part in ["effector", *["object"] * ("object" in kind.groups), *["goal"] * bool(kind.goal_size)]:
        factors[f"{part}_colour"] = colour(getattr(looks, f"{part}_colour"), _TRIAL_COLOURS[part])
        factors[f"{part}_size"] = Factor(APPEARANCE, 1.0, 0.25, 4, (1.5,))
    factors["background"] = colour(looks.background, "gray")
    factors[DISTRACTORS] = Factor(APPEARANCE, 0, 0, 50, (4,), whole=True)
    return factors


def varied_rules(kind: type[Rules], arena: float | None, physics: Any, appearance: Any) -> tuple[Rules, Variation]:
    """The rules have each range's middle. The suites plan by those."""
    variation = Variation(factors_of(kind), physics, appearance)
    return kind(arena).changed(variation.typical()), variation


def has_hidden_state(variation: Variation) -> bool:
    """Whether it takes more than the state and the goal to tell what comes next, and how that looks."""
    return variation.has_ranges or any(name in variation for name in (DELAY, NOISE, DISTRACTORS))


def episode_keys(uniform: Array) -> Array:
    """From the draws behind each layout."""
    return (uniform[:, 0] * 2**53).astype(np.int64)


class Conditions:
    """What N episodes have drawn, and the actions that are still on their way."""

    def __init__(self, rules: Rules, variation: Variation, count: int) -> None:
        self._typical, self._variation = rules, variation
        self.keys = np.zeros(count, dtype=np.int64)
        self.waiting = np.zeros((count, int(variation.highest(DELAY)), rules.action_size))  # newest first
        self.restart(slice(None), self.keys)

    def restart(self, rows: Any, keys: Array) -> None:
        self.waiting[rows] = 0.0
        self.keys[rows] = keys
        self._drawn = self._variation.drawn(self.keys)
        self.rules = self._typical.changed(self._drawn)

    def rules_of(self, row: int) -> Rules:
        drawn = {name: values[row].tolist() for name, values in self._drawn.items()}
        return self._typical.changed(drawn | {"clutter": int(self.keys[row])})

    def executed(self, actions: Array, generator: np.random.Generator) -> Array:
        """What reaches the effector when `actions[N, A]` are sent. The branches of one episode share its noise."""
        actions = actions.astype(np.float64).clip(-1.0, 1.0)
        if DELAY in self._drawn:
            line = np.concatenate([actions[:, None], self.waiting], axis=1)
            actions, self.waiting = line[np.arange(len(line)), self._drawn[DELAY]], line[:, :-1]
        if NOISE in self._drawn:
            actions[:, :2] += self._drawn[NOISE][:, None] * generator.standard_normal((len(self.keys), 2))
        return actions
