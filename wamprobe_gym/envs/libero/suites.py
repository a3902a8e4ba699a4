"""The `reference` and `challenge` suites."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import Suite, SuiteRequest
from wamprobe_gym.envs.libero.controls import CLOSE, OPEN
from wamprobe_gym.envs.libero.policy import expert_chunk, perturbed
from wamprobe_gym.envs.libero.skill import Skill
from wamprobe_gym.envs.libero.tasks import INIT_STATES, LiberoTask
from wamprobe_gym.envs.registry import LIBERO

_PER_EPISODE = 4
_LONGEST_EPISODE = 400
_DRIFT_STEPS = 10


def reference_candidates(horizon: int) -> Array:
    """The no-op, forward and back with the gripper open, and closing the gripper."""
    actions = np.zeros((4, horizon, 7))
    actions[1, :, 0], actions[2, :, 0] = 0.5, -0.5
    actions[1:3, :, 6], actions[3, :, 6] = OPEN, CLOSE
    return actions


def _reference(seed: int, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    count = len(request.indices)
    starts = simulator.reset(np.full(count, seed), request.history, {"init_state": request.indices})
    actions = np.repeat(reference_candidates(request.horizon)[None], count, axis=0)
    return ForkPoints(starts, actions, np.full(count, "start"), np.array(request.indices))


def _unsolved_moments(skill: Skill, simulator: Simulator, request: SuiteRequest, episode: int) -> list[StateBatch]:
    """Each situation of one noisy expert episode, up to its success."""
    order = np.argsort(seeding.uniform(seeding.derive(np.array([request.seed]), "init states"), INIT_STATES)[0])
    key = seeding.derive(np.array([episode]), "libero episode", request.seed)
    init_state = order[[episode % INIT_STATES]]
    moments = [simulator.reset(seeding.seeds(key, 1)[0], request.history, {"init_state": init_state})]
    spells = seeding.derive(np.arange(_LONGEST_EPISODE // _DRIFT_STEPS), int(key[0]))
    noise = perturbed(np.zeros((len(spells), _DRIFT_STEPS, 7)), spells, drift=0.08, jitter=0.1).reshape(-1, 7)
    for error in noise:
        now = moments[-1]
        action = np.clip(skill.expert(now.state[0], now.goal[0]) + error, -1.0, 1.0)
        outcome = simulator.advance(now, action[None])
        if outcome.success[0] == 1 or outcome.terminated[0] or outcome.truncated[0]:
            break
        moments.append(outcome.starts)
    return moments


def _choose(phases: Array, wanted: tuple[str, ...], slot: int, fraction: float) -> int:
    """A step of the slot's phase, or of any where the episode lacks it. Like slots share the phase out."""
    steps = np.flatnonzero(phases == wanted[slot])
    if not len(steps):
        steps = np.arange(len(phases))
    place = (wanted[:slot].count(wanted[slot]) + fraction) / wanted.count(wanted[slot])
    return int(steps[int(place * len(steps))])


def _candidates(good: Array, key: Array) -> Array:
    """Sixteen chunks in shuffled order, around the expert's `good[H, 7]`.

    It has two decoys, one opposed and one sideways. Each of the three comes as it is, as two near misses and
    with the gripper the other way, so that the set's shape doesn't tell which is the good one. The no-op and
    three random chunks complete it.
    """
    side = 1.0 if seeding.uniform(seeding.derive(key, "side"))[0] < 0.5 else -1.0
    families = np.repeat(good[None, None], 3, axis=0).repeat(4, axis=1)
    families[1, ..., :3] *= -1.0
    families[2, ..., :3] = np.roll(good[:, :3], 1, axis=1) * side
    keys = seeding.derive(np.arange(9), "candidates", int(key[0]))
    families[:, 1:3] = perturbed(families[:, 1:3], keys[:6].reshape(3, 2), drift=0.25, jitter=0.05)
    families[:, 3, :, 6] *= -1.0

    random = perturbed(np.zeros((3, *good.shape)), keys[6:], drift=0.6, jitter=0.5)
    random *= np.array([0.3, 0.6, 1.0])[:, None, None]
    random[..., 6] = np.where(seeding.uniform(keys[6:], 1) < 0.5, OPEN, CLOSE)
    candidates = np.concatenate([np.zeros((1, *good.shape)), families.reshape(-1, *good.shape), random])
    return candidates[np.argsort(seeding.uniform(seeding.derive(key, "order"), len(candidates))[0])]


def _challenge(skill: Skill, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    episodes = np.asarray(request.indices) // _PER_EPISODE
    rows: dict[int, tuple[StateBatch, Array, str]] = {}
    for episode in np.unique(episodes).tolist():
        moments = _unsolved_moments(skill, simulator, request, episode)
        phases = np.array([skill.intent(each.state[0], each.goal[0]).phase for each in moments])
        for row in np.flatnonzero(episodes == episode).tolist():
            index = int(request.indices[row])
            key = seeding.derive(np.array([index]), "libero context", request.seed)
            step = _choose(phases, skill.phases, index % _PER_EPISODE, float(seeding.uniform(key)[0]))
            start = moments[step]
            good = expert_chunk(skill, start.state[0], start.goal[0], request.horizon)
            rows[row] = start, _candidates(good, key), phases[step]
    starts, actions, names = zip(*(rows[row] for row in range(len(episodes))), strict=True)
    return ForkPoints(StateBatch.concatenate(starts), np.stack(actions), np.array(names), episodes)


def _phase_names(skill: Skill, states: Array, goals: Array) -> Array:
    return np.array([skill.intent(state, goal).phase for state, goal in zip(states, goals, strict=True)])


def _run_past_success(horizon: int) -> Mapping[str, Any]:
    return {"terminate_on_success": False}


def suites_of(task: LiberoTask, skill: Skill | None) -> dict[str, Suite]:
    suite = partial(Suite, env_kwargs=_run_past_success)
    suites = {
        "reference": suite(
            partial(_reference, task.seed),
            default_contexts=1,
            max_contexts=INIT_STATES,
            latest_start=0,
            is_calibration=True,
        )
    }
    if skill is not None:
        phases, phase_of = tuple(dict.fromkeys(skill.phases)), partial(_phase_names, skill)
        suites["challenge"] = suite(
            partial(_challenge, skill),
            default_contexts=24,
            latest_start=_LONGEST_EPISODE,
            phases=phases,
            phase_of=phase_of,
        )
    return {name: suites[name] for name in LIBERO.suites if name in suites}
