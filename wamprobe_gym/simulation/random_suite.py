"""Contexts and candidates for an env that has no suite of its own."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import (
    ActionSpace,
    MixedBox,
    bounds,
    has_noop,
    random_actions,
    resting_actions,
    wandering,
)
from wamprobe_gym.core.arrays import Array, batches
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import Suite, SuiteRequest
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.simulation.seeking import LATEST, LEG, Leg, Seeker, begun_near, played
from wamprobe_gym.simulation.stepping import spread_over
from wamprobe_gym.simulation.survey import STARTS, Quest, Survey, surveyed

CANDIDATES = 16
_NEAR_MISSES = 5
LONGEST_WARM_UP = 30
_ATTEMPTS = 4
# Past the first touch, an expert goes on to grasp and carry, and a search only pushes.
_LEGS_OF_AN_EXPERT, _LEGS_OF_A_SEARCH = 7, 2


def _near_misses(space: ActionSpace, plan: Array, keys: Array) -> Array:
    others = wandering(space, seeding.derive(keys, "misses"), _NEAR_MISSES, plan.shape[1])
    if not isinstance(space, spaces.Box) or isinstance(space, MixedBox):
        shape = (plan.shape[1], 1) if isinstance(space, MixedBox) else plan.shape[1:]
        slips = seeding.uniform(seeding.derive(keys, "slips"), _NEAR_MISSES, *shape) < 0.4
        return np.where(slips, others, plan[:, None])
    pull = 0.5 * seeding.uniform(seeding.derive(keys, "pull"), _NEAR_MISSES, 1, 1)
    return np.asarray(plan[:, None].clip(*bounds(space)) * (1 - pull) + others * pull)


def varied_candidates(
    simulator: Simulator, starts: StateBatch, keys: Array, horizon: int, plan: Array | None = None
) -> Array:
    """The no-op if there is one, `plan[N, H, A]` and near misses of it if given, and random ones; shuffled."""
    space, task = simulator.action_space, simulator.task
    actions = wandering(space, keys, CANDIDATES, horizon)
    if has_noop(task):
        actions[:, 0] = resting_actions(task, space, starts.state)[:, None]
    if plan is not None:
        actions[:, 1], actions[:, 2 : 2 + _NEAR_MISSES] = plan, _near_misses(space, plan, keys)
    order = seeding.uniform(seeding.derive(keys, "order"), CANDIDATES).argsort(axis=1)
    return np.asarray(actions[np.arange(len(keys))[:, None], order])


def _after_random_play(simulator: Simulator, keys: Array, seeds: Array, history: int) -> StateBatch:
    starts = simulator.reset(seeds, history)
    longest = min(LONGEST_WARM_UP, simulator.time_limit or LONGEST_WARM_UP)
    steps = (seeding.uniform(seeding.derive(keys, "steps"), 1)[:, 0] * longest).astype(int)
    warm_up = random_actions(simulator.action_space, seeding.derive(keys, "warm-up"), longest)
    for step in range(longest):
        if not len(rows := np.flatnonzero(steps > step)):
            break
        moved = simulator.advance(now := starts[rows], now.legal(warm_up[rows, step], simulator.action_space))
        # An episode that would end stays at the state before.
        goes_on = ~(moved.terminated | moved.truncated)
        steps[rows[~goes_on]] = 0
        starts = starts.with_rows(rows[goes_on], moved.starts[goes_on])
    return starts


def _random_play(simulator: Simulator, keys: Array, seeds: Array, history: int) -> StateBatch:
    together = batches(len(keys), 1 if simulator.replays else len(keys))
    return StateBatch.concatenate(
        [_after_random_play(simulator, keys[rows], seeds[rows], history) for rows in together]
    )


def _survey(simulator: Simulator) -> Survey:
    """Made once for each simulator, and the same for any seed."""
    if "survey" not in vars(simulator):
        keys = seeding.derive(np.arange(STARTS), "survey starts")
        vars(simulator)["survey"] = surveyed(simulator, _random_play(simulator, keys, seeding.seeds(keys, 1)[:, 0], 1))
    return cast(Survey, vars(simulator)["survey"])


def _quest_of(index: int, quests: list[Quest]) -> Quest | None:
    """Three contexts in five seek a part. With an object and other parts, two seek it and two seek those."""
    turn, place = divmod(index, 5)
    objects, others = ([each for each in quests if (each.name == "object") == wanted] for wanted in (True, False))
    if objects and others:
        first, second = (others[(2 * turn + each) % len(others)] for each in (0, 1))
        return (None, objects[0], first, objects[0], second)[place]
    return quests[(3 * turn + place // 2) % len(quests)] if quests and place in (1, 3, 4) else None


def _last_touch(
    simulator: Simulator, quest: Quest, key: Array, start: StateBatch, most: int, breadth: int = 1
) -> Leg | None:
    """A leg in which some plan moves the part: the first, or one of the `most` that follow it."""
    further, touch = int(seeding.uniform(seeding.derive(key, "touch"), 1)[0, 0] * (most + 1)), None
    for leg in Seeker(simulator, _survey(simulator).terrain, quest.aim, key, breadth).legs(start, list(quest.fields)):
        further -= touch is not None
        touch = leg if quest.effects(leg.states).max() > quest.clear_move else touch
        if touch is not None and further <= 0:
            break
    return touch


def sought_actions(simulator: Simulator, number: int, key: Array, seed: Array) -> Array | None:
    """From the reset, up to a move of a part that random play leaves alone; None if this episode seeks none."""
    if (quest := _quest_of(number, _survey(simulator).quests)) is None:
        return None
    if (touch := _last_touch(simulator, quest, key, simulator.reset(seed, 1), _LEGS_OF_AN_EXPERT)) is None:
        return None
    return np.array([*touch.before, *touch.plans[quest.effects(touch.states).max(axis=1).argmax()]])


def _sought(
    simulator: Simulator, quest: Quest, key: Array, seed: Array, request: SuiteRequest
) -> tuple[StateBatch, Array] | None:
    """A situation, and a plan `[H, A]` from it that moves the part."""
    for attempt in range(_ATTEMPTS if quest.aim.at or quest.name == "object" else _ATTEMPTS // 2):
        own = seeding.derive(key, "attempt", attempt)
        start = begun_near(simulator, seeding.seeds(own, 1)[:, 0] if attempt else seed, request.history)
        most = _LEGS_OF_AN_EXPERT if quest.aim.player else _LEGS_OF_A_SEARCH
        if (touch := _last_touch(simulator, quest, own, start, most, 1 + attempt * bool(quest.aim.at))) is not None:
            effects = quest.effects(touch.states)
            plan, first = touch.plans[best := effects.max(axis=1).argmax()], (effects[best] > quest.clear_move).argmax()
            skipped = max(first + 1 - request.horizon, 0)
            if (there := played(simulator, touch.start, plan[:skipped])) is not None:
                return there, plan[(skipped + np.arange(request.horizon)).clip(max=LEG - 1)]
    return None


def _build(simulator: Simulator, request: SuiteRequest, *, seeks: bool) -> ForkPoints:
    keys = seeding.derive(request.indices, "random", request.seed)
    seeds = simulator.dealt(seeding.seeds(keys, 1)[:, 0], request.indices, request.seed)
    quests = _survey(simulator).quests if seeks else []

    def part(rows: slice) -> tuple[StateBatch, Array, Array]:
        quest = _quest_of(int(request.indices[rows.start]), quests)
        if quest and (found := _sought(simulator, quest, keys[rows], seeds[rows], request)):
            starts, plan, phase = found[0], found[1][None], f"moving the {quest.name}"
        else:
            starts, plan, phase = _random_play(simulator, keys[rows], seeds[rows], request.history), None, "random play"
        return (
            starts,
            varied_candidates(simulator, starts, keys[rows], request.horizon, plan),
            np.full(len(starts), phase),
        )

    parts = spread_over(simulator, part, batches(len(keys), 1 if quests else len(keys)))
    situations, *others = zip(*parts, strict=True)
    candidates, phases = map(np.concatenate, others)
    return ForkPoints(StateBatch.concatenate(situations), candidates, phases, request.indices)


RANDOM_SUITE = Suite(partial(_build, seeks=False), default_contexts=100, latest_start=LONGEST_WARM_UP - 1)
_SEEKING_SUITE = replace(RANDOM_SUITE, build=partial(_build, seeks=True))


def all_suites(task: TaskSpec) -> dict[str, Suite]:
    """Where random contexts are the default, they also seek out what random play doesn't move."""
    return {**task.suites, "random": RANDOM_SUITE if "challenge" in task.suites else _SEEKING_SUITE}


def latest_start(simulator: Simulator, name: str) -> int:
    """No context of the suite lies later in its episode."""
    suite = all_suites(simulator.task)[name]
    if suite is _SEEKING_SUITE and _survey(simulator).quests:
        return min(LATEST, simulator.time_limit or LATEST)
    return suite.latest_start
