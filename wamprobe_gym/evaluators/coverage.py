"""Which parts of the state the contexts moved, and whether a model leaves one of them still."""

from dataclasses import dataclass, field

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.moving_parts import moving_parts, part_resolution, shows_the_goal, state_scale
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import Column, Terms, pooled_terms
from wamprobe_gym.evaluators.paths import BranchPaths, StateEvidence
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS

# Of a part's whole range. Below it, a simulator's jitter would pass for motion once a normaliser has magnified it.
_SHARE_OF_RANGE = 1e-3
_HARDLY, _MOST_NAMED = 0.1, 8


@dataclass
class _Part:
    largest: Array  # the effects on it in the contexts where those are largest
    low: Array
    high: Array
    resolution: float
    is_goal: bool

    def __add__(self, other: "_Part") -> "_Part":
        largest = np.sort(np.concatenate([self.largest, other.largest]))[-MIN_CONTEXTS:]
        alike = self.low.shape == other.low.shape
        low, high = (
            (np.minimum(self.low, other.low), np.maximum(self.high, other.high)) if alike else (self.low, self.high)
        )
        return _Part(largest, low, high, self.resolution, self.is_goal and other.is_goal)

    @property
    def contexts(self) -> int:
        return int((self.largest > max(self.resolution, _SHARE_OF_RANGE * length(self.high - self.low))).sum())


@dataclass
class Coverage:
    """Of some contexts. It adds up over batches."""

    parts: dict[str, _Part] = field(default_factory=dict)
    changes_course: bool = False  # whether the actions of some branch vary, or else it has only one

    @classmethod
    def of(cls, true: BranchPaths, goal: Array, actions: Array) -> "Coverage":
        task, scale = true.parts.task, state_scale(true.parts.task)
        effects, states, is_goal = (
            true.field_effects / scale,
            true.mean[:, :, -1] / scale,
            shows_the_goal(true.start, goal),
        )
        low, high, parts = states.min(axis=(0, 1)), states.max(axis=(0, 1)), {}
        for name, fields in moving_parts(task).items():
            at, resolution = list(fields), part_resolution(task, fields)
            largest = np.sort(length(effects[..., at]).max(axis=1))[-MIN_CONTEXTS:]
            parts[name] = _Part(largest, low[at], high[at], resolution, bool(is_goal[at].all()))
        return cls(parts, actions.shape[2] == 1 or bool((actions != actions[:, :, :1]).any()))

    def add(self, other: "Coverage") -> None:
        self.changes_course |= other.changes_course
        self.parts |= {name: self.parts[name] + own if name in self.parts else own for name, own in other.parts.items()}

    def untested(self) -> dict[str, int]:
        """The parts that actions moved in too few contexts for any finding, each with that number."""
        return {
            name: own.contexts for name, own in self.parts.items() if own.contexts < MIN_CONTEXTS and not own.is_goal
        }


def missed_parts(states: StateEvidence) -> Terms:
    """`missed_motion` for each part that is no group. In the whole state, a small part's error would go unseen."""
    task, terms = states.task, {}
    for name, fields in moving_parts(task).items():
        if name not in task.groups:
            true, ours = (
                length(each[..., list(fields)])
                for each in (states.true.field_effects, states.predicted.effects[:, :, -1])
            )
            clear = np.maximum(10 * task.resolution["state"], _HARDLY * true.max(axis=1, keepdims=True))
            moved = true > clear
            terms[column("missed_motion", name)] = pooled_terms(
                (moved & (ours < _HARDLY * true)).sum(axis=1), moved.sum(axis=1)
            )
    return terms


def mostly_missed(terms: Terms) -> list[Column]:
    """The first few of those columns in which a model misses most of the motion."""
    counted = (name for name, own in terms.items() if np.count_nonzero(own[:, 1]) >= MIN_CONTEXTS)
    return [name for name in counted if terms[name][:, 0].sum() > terms[name][:, 1].sum() / 2][:_MOST_NAMED]
