"""Which parts of an env's state random play seldom moves, and by what aims a search does move them."""

from collections.abc import Iterator
from itertools import chain, cycle, zip_longest
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import random_actions, wandering
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.moving_parts import moving_parts, part_resolution, shows_the_goal
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.rescaling import observation_line
from wamprobe_gym.simulation.seeking import LEG, Aim, Leg, Seeker, Terrain, begun_near
from wamprobe_gym.simulation.stepping import SteppingSimulator

STARTS, _BRANCHES = 8, 4
_MOST_STEPS, _MOST_STEPS_FOR_AN_OBJECT, _MOST_PAIRINGS = 8_000, 30_000, 8
_STEPS_OF_A_RESET = 100
_KEY = seeding.derive(np.arange(1), "survey")


class Quest(NamedTuple):
    name: str
    fields: tuple[int, ...]
    clear_move: float
    aim: Aim = Aim(())

    def effects(self, states: Array) -> Array:
        """`[..., K, H]`: how far each branch of `states[..., K, H, D]` puts the part from where the first does."""
        part = states[..., list(self.fields)]
        return length(part - part[..., :1, :, :])


class Survey(NamedTuple):
    terrain: Terrain
    quests: list[Quest]


def _terrain(simulator: Simulator, starts: StateBatch) -> tuple[Terrain, Array]:
    """With the branches that it rests on, `[N, K, LEG, D]`."""
    task, size = simulator.task, len(simulator.task.fields)
    line = None
    if task.units is not None and task.units.state_scale:
        line = np.array(task.units.state_scale), np.array(task.units.state_offset)
    elif isinstance(simulator, SteppingSimulator) and simulator.reader.reads_observations:
        line = observation_line(simulator.env, size)
    scale, offset = line or (np.ones(size), np.zeros(size))
    plans = wandering(simulator.action_space, seeding.derive(np.arange(len(starts)), "survey"), _BRANCHES, LEG)
    states, before = (simulator.rollout(starts, plans).states - offset) / scale, (starts.state - offset) / scale
    reach = np.ptp(states[:, :, -1], axis=1).mean(axis=0)
    mean_actions = plans.mean(axis=2).reshape(len(starts) * _BRANCHES, -1)
    trials = mean_actions, before.repeat(_BRANCHES, axis=0), states[:, :, -1].reshape(-1, size)
    return Terrain(scale, offset, reach, states.min(axis=(0, 1, 2)), states.max(axis=(0, 1, 2)), trials), states


def _pairings(moving: list[int], still: list[int], sought: set[int]) -> list[Aim]:
    """A state often lists where the agent is and where an object is in the same way, and side by side."""

    def runs(fields: list[int], size: int) -> list[tuple[int, ...]]:
        return [run for first in fields if set(run := tuple(range(first, first + size))) <= set(fields)]

    aims = [
        Aim(movers, at)
        for size in (3, 2, 1)
        for at in [run for run in runs(still, size) if run[0] in sought][:_MOST_PAIRINGS]
        for movers in runs(moving, size)
    ]

    def unlikeliness(aim: Aim) -> tuple[bool, int, int]:
        apart = abs(aim.at[0] - aim.movers[0])
        is_first = aim.movers[0] - 1 not in moving
        return len(aim.at) == 1 < len(moving), (aim.at[0] - 1 in still) + (not is_first and apart != len(aim.at)), apart

    return sorted(aims, key=unlikeliness)[:_MOST_PAIRINGS]


def _experts(simulator: Simulator) -> list[Aim]:
    if (
        not isinstance(simulator, SteppingSimulator)
        or simulator.env_action_space != (base := simulator.env.unwrapped).action_space
    ):
        return []
    expert = family_of(base).expert(base) if "object" in simulator.task.groups else None
    return [] if expert is None else [Aim((), player=lambda state, goal, key: expert(state, goal))] * 2


def _aims(simulator: Simulator, shy: list[Quest], moving: list[int]) -> Iterator[Aim]:
    groups, sought = simulator.task.groups, {index for each in shy for index in each.fields}
    if "effector" in groups:
        size, things = len(hand := tuple(groups["effector"])), tuple(groups.get("object", ()))
        toward = [Aim(hand, things[at : at + size]) for at in range(0, len(things) - size + 1, size)]
        about = [Aim(hand)]
    else:
        still = [index for index in range(len(simulator.task.fields)) if index not in moving]
        toward = _pairings(moving[:64], still, sought)
        about = [Aim(tuple(moving[at : at + 3])) for at in range(0, min(len(moving), 12), 3)] or [Aim(tuple(sought))]
    if not simulator.replays:
        # Some parts move only late in an episode, as when something lands.
        about.insert(1, Aim((), player=lambda state, goal, key: random_actions(simulator.action_space, key, 1)[0, 0]))
    return chain(_experts(simulator), cycle(filter(None, chain.from_iterable(zip_longest(toward, about)))))


def _clear_move(task: TaskSpec, terrain: Terrain, name: str, fields: tuple[int, ...]) -> float:
    resolution = part_resolution(task, fields)
    if name == "object" and "effector" in task.groups:
        return max(resolution, 0.1 * float(length(terrain.reach[list(task.groups["effector"])])))
    return max(10 * resolution, 0.01 * float(length((terrain.high - terrain.low)[list(fields)])))


def _place(quest: Quest, aim: Aim, leg: Leg) -> tuple[float, ...]:
    """Where the movers were as the part moved. A button, say, is there in every episode."""
    return tuple(leg.states[quest.effects(leg.states).max(axis=1).argmax(), -1, list(aim.movers)].tolist())


def surveyed(simulator: Simulator, starts: StateBatch) -> Survey:
    """`starts` are a few situations of random play."""
    task, (terrain, states) = simulator.task, _terrain(simulator, starts)
    is_goal, shy, moving = shows_the_goal(starts.state, starts.goal), list[Quest](), list[int]()
    for name, fields in moving_parts(task).items():
        quest = Quest(name, fields, _clear_move(task, terrain, name, fields))
        share = (quest.effects(states).max(axis=(1, 2)) > quest.clear_move / (1 if name == "object" else 10)).mean()
        if is_goal[list(fields)].all():
            continue
        if share < (0.8 if name == "object" else 0.55):
            shy.append(quest)
        else:
            moving += fields
    found: list[Quest] = []
    steps, aims = 0, _aims(simulator, shy, moving) if shy else iter(())
    for attempt, aim in enumerate(aims):
        has_object = any(each.name == "object" for each in shy)
        if not shy or steps > (_MOST_STEPS_FOR_AN_OBJECT if has_object else _MOST_STEPS):
            break
        key = seeding.derive(_KEY, "attempt", attempt)
        seeker, start = Seeker(simulator, terrain, aim, key), begun_near(simulator, seeding.seeds(key, 1)[:, 0], 1)
        for leg in seeker.legs(start, [index for each in shy for index in each.fields]):
            moved = [each for each in shy if each.effects(leg.states).max() > each.clear_move]
            found += [each._replace(aim=aim._replace(first_place=_place(each, aim, leg))) for each in moved]
            shy = [each for each in shy if each not in moved]
            if moved or steps + seeker.steps > _MOST_STEPS * (1 + 3 * has_object):
                break
        steps += max(seeker.steps, _STEPS_OF_A_RESET)
    return Survey(terrain, found)
