"""Contexts and candidates for an env that has no suite of its own."""

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, MixedBox, bounds, has_noop, random_actions, resting_actions
from wamprobe_gym.core.arrays import Array, batches
from wamprobe_gym.core.simulator import ForkPoints, Simulator, Suite, SuiteRequest
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec

CANDIDATES = 16
_NEAR_MISSES = 5
LONGEST_WARM_UP = 30


def wandering(space: ActionSpace, keys: Array, count: int, horizon: int) -> Array:
    """`[N, count, H, A]`: each keeps to one random action for a random share of its steps."""
    steady, varying = (random_actions(space, seeding.derive(keys, name), count, horizon) for name in ("steady", "vary"))
    draws = seeding.uniform(seeding.derive(keys, "mix"), count, horizon + 1)
    keeps = (draws[..., 1:] < draws[..., :1]).reshape(*steady.shape[:3], *[1] * (steady.ndim - 3))
    return np.where(keeps, steady[:, :, :1], varying)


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


def _build(simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    keys = seeding.derive(request.indices, "random", request.seed)
    seeds = simulator.dealt(seeding.seeds(keys, 1)[:, 0], request.indices, request.seed)
    together = batches(len(keys), 1 if simulator.replays else len(keys))
    starts = StateBatch.concatenate(
        [_after_random_play(simulator, keys[rows], seeds[rows], request.history) for rows in together]
    )
    actions = varied_candidates(simulator, starts, keys, request.horizon)
    return ForkPoints(starts, actions, np.full(len(keys), "random play"), request.indices)


RANDOM_SUITE = Suite(_build, default_contexts=100, latest_start=LONGEST_WARM_UP - 1)


def all_suites(task: TaskSpec) -> dict[str, Suite]:
    return {**task.suites, "random": RANDOM_SUITE}
