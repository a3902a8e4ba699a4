"""What a model is allowed to know."""

from dataclasses import dataclass
from typing import Self

from wamprobe_gym.core.arrays import Array, Nest, Rows, lent, map_nest


@dataclass(frozen=True, eq=False, kw_only=True)
class Context:
    """The past and the goal of B situations, and nothing of their future. All arrays are read-only.

    Histories run from oldest to newest, T entries long. Before an episode's start they repeat its first
    entry, with no-op actions. For a model with frame skip s the entries are s steps apart, and `actions`
    holds all (T − 1) × s actions between them.

    Attributes:
        ids: `[B]` opaque strings.
        states: `[B, T, D]`, with 0 in the fields that the task hides.
        observations: `[B, T, ...]` as the wrapped env gives them; a dict of such arrays for a Dict space.
        actions: `[B, T − 1, A]`, or `[B, T − 1]` for Discrete actions.
        elapsed: `[B]` steps since each episode's start.
        goal: `[B, G]`; G is 0 where the task has no goal vector.
        instruction: `[B]` strings: the task's, or else each episode's own mission.
        frames: `[B, T, height, width, 3]` if the model asks for `"frames"`, in its declared layout.
        goal_image: `[B, height, width, 3]` if the model asks for `"goal_image"`.
        action_mask: `[B, options]`, true for each move that is legal now, if the env gives a mask.
    """

    ids: Array
    states: Array
    observations: Nest
    actions: Array
    elapsed: Array
    goal: Array
    instruction: Array
    frames: Array | None = None
    goal_image: Array | None = None
    action_mask: Array | None = None

    def __post_init__(self) -> None:
        vars(self).update(map_nest(lent, vars(self)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Self:
        """The situations at a slice or an array of indices."""
        return type(self)(**map_nest(lambda array: array[rows], vars(self)))

    @property
    def state(self) -> Array:
        """The present state, `[B, D]`."""
        return self.states[:, -1]

    @property
    def observation(self) -> Nest:
        """The present observation, `[B, ...]`."""
        return map_nest(lambda history: history[:, -1], self.observations)
