"""The `reference` and `challenge` suites of the planar tasks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import Suite, SuiteRequest
from wamprobe_gym.envs.planar.rules import ARRAYS, CalibratedRules, Columns, Rules, assemble, between, columns

_EPISODE_STEPS = 16
_EPISODE_NOISE = 0.5
_NEAR_MISSES = 2
_RANDOM_CANDIDATES = 3
# Opening is nearly always worse, so much of it would let a ranker do well without the state.
_CONTEXTS_PER_OPENING = 3


def suites_of(rules: Any, names: Sequence[str]) -> dict[str, Suite]:
    """The reference suite needs `CalibratedRules`."""
    wide = partial(_wide_enough, rules)
    reference = Suite(
        partial(_reference, rules), default_contexts=12, env_kwargs=wide, latest_start=0, is_calibration=True
    )
    challenge = Suite(
        partial(_challenge, rules),
        latest_start=_EPISODE_STEPS - 1,
        phases=tuple(rules.phases),
        phase_of=partial(_phase_names, rules),
    )
    return {name: {"reference": reference, "challenge": challenge}[name] for name in names}


def _phase_names(rules: Rules, states: Array, goal: Array) -> Array:
    return np.asarray(np.array([*rules.phases, ""])[rules.phase(*rules.named(states, goal))])


def constant_candidates(rules: Rules, horizon: int) -> Array:
    return np.repeat(np.array(rules.constant_candidates)[:, None], horizon, axis=1)


def _wide_enough(rules: CalibratedRules, horizon: int) -> dict[str, Any]:
    reach = rules.reference_reach(horizon)
    return {"arena": round(reach + rules.physics.speed, 6)} if reach > rules.default_physics.arena else {}


def _reference(rules: CalibratedRules, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    keys = seeding.derive(request.indices, "reference", request.seed)
    candidates = constant_candidates(rules, request.horizon)
    best = candidates[1 + request.indices % (len(candidates) - 1), 0]
    layout = rules.reference_layout(columns(seeding.uniform(keys, 2)), columns(best), request.horizon)
    state, goal = (assemble(part, keys.shape) for part in layout)
    starts = simulator.reset(seeding.seeds(keys, 1)[:, 0], request.history, {"state": state, "goal": goal})
    actions = np.repeat(candidates[None], len(keys), axis=0)
    return ForkPoints(starts, actions, np.full(len(keys), "start"), request.indices)


def _expert_rollout(rules: Rules, state: Array, goal: Array, noise: Array) -> tuple[Array, Array]:
    """States `[N, L + 1, D]` and actions `[N, L, A]` of the expert, disturbed by `noise[N, L, 2]`."""
    states, actions = [state], []
    for push in noise.swapaxes(0, 1):
        action = assemble(rules.expert(*rules.named(states[-1], goal)), state.shape[:1])
        action[:, :2] += push
        actions.append(action.clip(-1.0, 1.0))
        states.append(assemble(rules.step(ARRAYS, rules.state_of(states[-1]), columns(action)), state.shape[:1]))
    return np.stack(states, axis=1), np.stack(actions, axis=1)


def _plan_matters(rules: Rules, state: Columns, goal: Columns) -> Array:
    """Whether the expert's plan clearly beats both its mirror image and doing nothing."""
    good = mirrored = idle = state
    for _ in range(rules.horizon):
        action = rules.expert(good, goal)
        good = rules.step(ARRAYS, good, action)
        mirrored = rules.step(ARRAYS, mirrored, [part * sign for part, sign in zip(action, rules.mirror, strict=True)])
        idle = rules.step(ARRAYS, idle, [0.0] * rules.action_size)
    best, *others = (rules.score(ARRAYS, end, goal) for end in (good, mirrored, idle))
    return np.asarray(best > np.maximum(*others) + rules.physics.speed)


class _Moment(NamedTuple):
    """A moment of a noisy expert episode, how to get there, and the expert's plan from there."""

    first_state: Array
    goal: Array
    actions: Array
    steps: Array
    plan: Array


def _moment(rules: Rules, keys: Array, wanted_phase: Array, horizon: int) -> _Moment:
    rows = np.arange(len(keys))
    first, goal = rules.random_starts(seeding.uniform(seeding.derive(keys, "layout"), rules.layout_draws))
    noise = _EPISODE_NOISE * seeding.normal(keys, _EPISODE_STEPS - 1, 2)
    # Half the episodes head for another goal, so that the way on isn't always the way they came.
    _, elsewhere = rules.random_starts(seeding.uniform(seeding.derive(keys, "detour"), rules.layout_draws))
    aim = np.where(seeding.uniform(seeding.derive(keys, "aim"), 1) < 0.5, goal, elsewhere)
    states, actions = _expert_rollout(rules, first, aim, noise)
    now, goals = rules.named(states, goal[:, None])
    phases = rules.phase(now, goals)
    fair = (phases >= 0) & ~np.logical_or.accumulate(rules.success(ARRAYS, now, goals), axis=1)
    # Where a task hides things, the second state is the first whose history shows a velocity.
    fair[:, 0] &= rules.history == 1
    at_stake = _plan_matters(rules, now, goals)
    preference = 8.0 * fair + 4.0 * at_stake + 2.0 * (phases == wanted_phase[:, None])
    steps = (preference + seeding.uniform(seeding.derive(keys, "moment"), _EPISODE_STEPS)).argmax(axis=1)
    _, plan = _expert_rollout(rules, states[rows, steps], goal, np.zeros((len(keys), horizon, 2)))
    return _Moment(first, goal, actions, steps, plan)


def _near_misses(plans: Array, keys: Array) -> Array:
    """Each of `plans[N, P, H, A]`, turned a little off course. Turning keeps the length, which would be a hint."""
    draws = between(seeding.uniform(seeding.derive(keys, "misses"), plans.shape[1], _NEAR_MISSES, 1), -1.0, 1.0)
    angle = np.sign(draws) * between(np.abs(draws), 0.1, 0.8)
    misses = np.repeat(plans[:, :, None], _NEAR_MISSES, axis=2)
    turned = (misses[..., 0] + 1j * misses[..., 1]) * np.exp(1j * angle)
    misses[..., 0], misses[..., 1] = turned.real, turned.imag
    return misses.reshape(len(plans), -1, *plans.shape[2:])


def _wandering(rules: Rules, plans: Array, keys: Array) -> Array:
    """Random time-varying actions of varied size. Now and then, a gripper opens for one step.

    Where the task favours some direction, each swerves about one of the plans, picked blindly. A random heading
    would be known to be worse without a look at the state.
    """
    rows, horizon = np.arange(len(keys)), plans.shape[2]
    size = between(seeding.uniform(seeding.derive(keys, "size"), _RANDOM_CANDIDATES, 1, 1), 0.15, 0.7)
    swerve = seeding.normal(seeding.derive(keys, "swerve"), _RANDOM_CANDIDATES, horizon, 2)
    if rules.isotropic:
        return np.asarray(size * (swerve + seeding.normal(seeding.derive(keys, "heading"), _RANDOM_CANDIDATES, 1, 2)))
    picked = seeding.uniform(seeding.derive(keys, "lean"), plans.shape[1]).argsort(axis=1)
    actions: Array = plans[rows[:, None], picked[:, :_RANDOM_CANDIDATES]]
    actions[..., :2] += size * (swerve - swerve.mean(axis=2, keepdims=True) * (horizon > 1))
    opens = (seeding.uniform(seeding.derive(keys, "opens"), 1)[:, 0] * _CONTEXTS_PER_OPENING * horizon).astype(int)
    rows = rows[opens < horizon - 1]
    actions[rows, 0, opens[rows], 2:] = -1.0
    return actions


def _played(simulator: Simulator, starts: StateBatch, actions: Array, steps: Array) -> StateBatch:
    """Advance each start by its first `steps[B]` of `actions[B, L, A]`."""
    for step in range(int(steps.max())):
        rows = np.flatnonzero(steps > step)
        starts = starts.with_rows(rows, simulator.advance(starts[rows], actions[rows, step]).starts)
    return starts


def _challenge(rules: Rules, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    keys = seeding.derive(request.indices, "challenge", request.seed)
    wanted_phase = request.indices % len(rules.phases)
    # The decoys are the plan turned by a quarter (where direction matters to the task, the plan for another
    # situation), and the mirror images of both. Each of the four is as likely as the others to be the good
    # one, so the candidates alone don't give it away.
    own, other = (
        _moment(rules, seeding.derive(keys, name), wanted_phase, request.horizon) for name in ("own", "other")
    )
    decoy = own.plan[..., ::-1] * [-1.0, 1.0] if rules.isotropic else other.plan
    plans = np.stack([own.plan, decoy, own.plan * rules.mirror, decoy * rules.mirror], axis=1)
    # Full speed would mark a plan among its near misses.
    plans[..., :2] *= between(seeding.uniform(seeding.derive(keys, "pace"), 4, 1, 1), 0.92, 1.0)
    wandering = _wandering(rules, plans, keys)
    actions = np.concatenate([np.zeros_like(plans[:, :1]), plans, _near_misses(plans, keys), wandering], axis=1)
    order = seeding.uniform(seeding.derive(keys, "order"), actions.shape[1]).argsort(axis=1)
    actions = np.take_along_axis(actions.clip(-1.0, 1.0), order[..., None, None], axis=1)

    options = {"state": own.first_state, "goal": own.goal}
    starts = simulator.reset(seeding.seeds(keys, 1)[:, 0], request.history, options)
    starts = _played(simulator, starts, own.actions, own.steps)
    # Delay, noise or drawn physics can lead elsewhere than the plan did.
    phases = rules.phase(*rules.named(starts.state, starts.goal))
    return ForkPoints(starts, actions, np.array(rules.phases)[phases], request.indices)
