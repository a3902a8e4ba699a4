"""Playing an episode up to a moment at which actions move a part of the state that random play leaves alone.

It is a greedy search in the simulator: try a few short plans, and take the one that ends nearest to an aim.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import bounds, random_actions, resting_actions, wandering
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.limits import MAX_HISTORY
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.simulation.stepping import SteppingSimulator

LEG, LATEST = 5, MAX_HISTORY - 1
_PATIENCE, _GUESSES = 6, 256


Player: TypeAlias = Callable[[Array, Array, Array], Array]
"""`(state[D] in the env's own units, goal[G], key[1]) -> action`."""


class Aim(NamedTuple):
    """To bring the `movers` to the values of the fields `at`; with none of those, to one random place after another."""

    movers: tuple[int, ...]
    at: tuple[int, ...] = ()
    player: Player | None = None  # who plays in the search's place
    first_place: tuple[float, ...] = ()  # to try before the random ones


class Leg(NamedTuple):
    """Some plans from one situation. The first rests."""

    start: StateBatch
    plans: Array  # [K, LEG, A]
    states: Array  # [K, LEG, D], in the env's own units
    before: list[Array]  # the actions that led there


class Terrain(NamedTuple):
    """What random play showed of an env. States are in its own units."""

    scale: Array
    offset: Array
    reach: Array  # [D] how far actions typically move each field in a leg
    low: Array
    high: Array
    trials: tuple[Array, Array, Array]  # a mean action, the state before it and the state after

    def own(self, states: Array) -> Array:
        return np.asarray((states - self.offset) / self.scale)


@dataclass
class Seeker:
    simulator: Simulator
    terrain: Terrain
    aim: Aim
    key: Array  # [1]
    breadth: int = 1  # how many times the usual number of plans it tries
    steps: int = 0  # that it has simulated, replayed ones too
    _trials: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def _draws(self, name: str, turn: int, *shape: int) -> Array:
        return np.asarray(seeding.uniform(seeding.derive(self.key, name, turn), *shape)[0])

    def _likeliest(self, state: Array, target: Array, turn: int) -> Array:
        """The steady action that a linear fit expects to end nearest to the target."""
        movers, space = list(self.aim.movers), self.simulator.action_space
        # What was seen nearby counts for more than random play does.
        seen = [self.terrain.trials, *self._trials[-2:] * 4]
        actions, before, after = (np.concatenate(each) for each in zip(*seen, strict=True))
        guesses = random_actions(space, seeding.derive(self.key, "guesses", turn), _GUESSES)[0]
        inputs = np.c_[actions, before[:, movers]]
        centre, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-12
        known, moves = np.c_[(inputs - centre) / spread, np.ones(len(inputs))], (after - before)[:, movers]
        weights = np.linalg.solve(known.T @ known + 0.1 * np.eye(known.shape[1]), known.T @ moves)
        asked = np.c_[guesses, np.tile(state[movers], (_GUESSES, 1))]
        ends = state[movers] + np.c_[(asked - centre) / spread, np.ones(_GUESSES)] @ weights
        return np.asarray(guesses[length(ends - target).argmin()])

    def _plans(self, now: StateBatch, target: Array, last: Array | None, turn: int, count: int) -> Array:
        space = self.simulator.action_space
        plans = wandering(space, seeding.derive(self.key, "plans", turn), count, LEG)[0]
        plans[0] = resting_actions(self.simulator.task, space, now.state)
        plans[1] = plans[1, :1] if last is None else last
        if type(space) is spaces.Box:
            plans[2] = self._likeliest(self.terrain.own(now.state[0]), target, turn)
            plans[3] = (0.6 * plans[1] + 0.6 * plans[3, :1] - 0.1 * sum(bounds(space))).clip(*bounds(space))
        return np.asarray(plans)

    def _target(self, state: Array, place: int, stalls: int, turn: int) -> Array:
        movers, at, terrain = list(self.aim.movers), list(self.aim.at), self.terrain
        if at:
            # Where it gets no nearer, it pokes about.
            return np.asarray(
                state[at] + (self._draws("poke", turn, len(at)) - 0.5) * terrain.reach[movers] * stalls / 2
            )
        if self.aim.first_place and not place:
            return np.asarray(
                self.aim.first_place + (self._draws("poke", turn, len(movers)) - 0.5) * terrain.reach[movers] / 4
            )
        middle, half = (terrain.high + terrain.low)[movers] / 2, (terrain.high - terrain.low)[movers] / 2
        return np.asarray(middle + (2 * self._draws("place", place, len(movers)) - 1) * 2.5 * half)

    def _played_legs(self, now: StateBatch, player: Player, watched: list[int]) -> Iterator[Leg]:
        """Only those in which a watched field changes are forked."""
        simulator, own, taken = self.simulator, self.terrain.own, list[Array]()
        for turn in range(LATEST // LEG):
            start, key, actions = now, seeding.derive(self.key, "player", turn), []
            for _ in range(LEG):
                actions.append(now.legal(player(own(now.state[0]), now.goal[0], key)[None], simulator.action_space)[0])
                self.steps += 1
                if (later := played(simulator, now, actions[-1][None])) is None:
                    return
                now = later
            if (now.state != start.state)[0, watched].any():
                plans = wandering(simulator.action_space, key, 2, LEG)[0]
                plans[0], plans[1] = resting_actions(simulator.task, simulator.action_space, start.state), actions
                self.steps += 2 * LEG
                yield Leg(start, plans, own(simulator.rollout(start, plans[None]).states[0]), taken)
            taken = [*taken, *actions]

    def legs(self, now: StateBatch, watched: list[int]) -> Iterator[Leg]:
        """Until the episode would end, or a search has long got no nearer to its aim."""
        return self._searched_legs(now) if self.aim.player is None else self._played_legs(now, self.aim.player, watched)

    def _searched_legs(self, now: StateBatch) -> Iterator[Leg]:
        simulator, movers, own = self.simulator, list(self.aim.movers), self.terrain.own
        last, place, stalls, nearest, count, taken = None, 0, 0, np.inf, 6, list[Array]()
        for turn in range(LATEST // LEG):
            target = self._target(state := own(now.state[0]), place, stalls, turn)
            futures = simulator.rollout(
                now, (plans := self._plans(now, target, last, turn, count := count * self.breadth))[None]
            )
            plans, states = plans if futures.actions is None else futures.actions[0], own(futures.states[0])
            self.steps += count * (LEG + int(now.elapsed[0]) * simulator.replays) + LEG
            self._trials.append((plans.mean(axis=1), np.tile(state, (count, 1)), states[:, -1]))
            distances = np.where(futures.terminated[0, :, -1], np.inf, length(states[:, -1, movers] - target))
            yield Leg(now, plans, states, taken)
            chosen = 1 + int(distances[1:].argmin())
            if (later := played(simulator, now, last := plans[chosen])) is None:
                return
            now, gap = later, length(states[chosen, -1, movers] - (state[list(self.aim.at)] if self.aim.at else target))
            taken = [*taken, *last]
            stalls = 0 if gap < nearest - 0.05 * length(self.terrain.reach[movers]) else stalls + 1
            nearest, count = (
                min(float(gap), nearest),
                8 if stalls or type(simulator.action_space) is not spaces.Box else 4,
            )
            if not self.aim.at and stalls > (2 if self.aim.first_place and not place else 0):
                place, stalls, nearest = place + 1, 0, np.inf
            if stalls > _PATIENCE:
                return


def begun_near(simulator: Simulator, seed: Array, history: int) -> StateBatch:
    """A reset, with any help that the env's family gives a search."""
    if not isinstance(simulator, SteppingSimulator) or simulator.replays:
        return simulator.reset(seed, history)
    with shadowed(simulator.beginnings, is_near_its_object=True):
        return simulator.reset(seed, history)


def played(simulator: Simulator, now: StateBatch, actions: Array) -> StateBatch | None:
    """None if the episode ends on the way."""
    for action in actions:
        moved = simulator.advance(now, now.legal(action[None], simulator.action_space))
        if moved.terminated[0] or moved.truncated[0]:
            return None
        now = moved.starts
    return now
