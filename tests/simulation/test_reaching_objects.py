"""Default contexts reach an env's objects, and a verdict covers only the parts that they moved."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from support import BLOCKPUSH, POINTMASS, dynamics, gliding, knowing

import wamprobe_gym as wp
from wamprobe_gym.wrappers import CounterfactualWrapper

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Rink(gym.Env):
    """A hand pushes a puck that lies far from it. `layout` says where the observation has the hand and the puck."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, layout="hp", distance=0.8, discrete=False, reach=0.06):
        self.layout, self.distance, self.reach = layout, distance, reach
        self.observation_space = Box(-np.inf, np.inf, (2 * len(layout),), np.float64)
        self.action_space = Discrete(4) if discrete else self.action_space

    def seen(self):
        return np.concatenate([{"h": self.hand, "p": self.puck, "v": self.speed}[part] for part in self.layout])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        turn, self.hand, self.speed = self.np_random.uniform(0, 7), self.np_random.uniform(-0.2, 0.2, 2), np.zeros(2)
        self.puck = self.hand + self.distance * np.array([np.cos(turn), np.sin(turn)])
        return self.seen(), {}

    def step(self, action):
        self.speed = 0.04 * (MOVES[action] if np.ndim(action) == 0 else np.float64(action))
        self.hand = self.hand + self.speed
        if (gap := np.linalg.norm(self.puck - self.hand)) < self.reach:
            self.puck = self.hand + (self.puck - self.hand) * self.reach / gap
        return self.seen(), 0.0, False, False, {}


def warmed(env):
    env = wrappers.NormalizeObservation(env)
    for seed in range(30):
        env.reset(seed=seed)
        env.step(np.ones(2, np.float32))
    return env


@pytest.mark.parametrize(
    ("make", "puck"),
    [
        (Rink, [2, 3]),
        (lambda: Rink("hvp"), [4, 5]),
        (lambda: Rink("pvh"), [0, 1]),
        (lambda: Rink(discrete=True), [2, 3]),
        (lambda: warmed(Rink()), [2, 3]),
    ],
)
def test_default_contexts_move_the_puck_of_an_env_that_we_know_nothing_of(make, puck):
    log = wp.record(wrappers.TimeLimit(make(), 100), contexts=35)
    assert (np.ptp(log.states[:, :, -1][..., puck], axis=1).max(axis=1) > 1e-3).mean() > 1 / 3
    result = wp.evaluate([knowing(log, name="exact"), knowing(log, puck, "frozen")], log, by_step=False)
    assert result.verdicts.correct.tolist() == ["no fault found", "fails"]
    assert f"missed_motion_obs_{puck[0]}" in set(result.findings.metric)


def test_a_latent_model_answers_for_a_small_part_too():
    def step(states, actions, dial=1e-3):
        return states + np.float64(actions)[..., [0, 1, 0]] * [0.05, 0.05, dial]

    class Dial(gym.Env):
        action_space, observation_space = Box(-1, 1, (2,)), Box(-np.inf, np.inf, (3,), np.float64)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = self.np_random.uniform(-0.5, 0.5, 3)
            return self.state, {}

        def step(self, action):
            self.state = step(self.state, action)
            return self.state, 0.0, False, False, {}

    models = [
        wp.from_latent(lambda seen: seen, step, "exact"),
        wp.from_latent(lambda seen: seen, lambda latents, actions: step(latents, actions, 0), "frozen"),
        wp.from_latent(lambda seen: seen[:, :2], lambda latents, actions: latents + 0.05 * actions, "blind"),
    ]
    verdicts = wp.evaluate(models, wrappers.TimeLimit(Dial(), 40)).verdicts
    assert verdicts.correct.tolist() == ["no fault found", "fails", "partly tested"]


def test_a_context_that_was_sought_is_the_same_whatever_the_total():
    few, more = (wp.record(wrappers.TimeLimit(Rink(), 100), contexts=count) for count in (2, 5))
    assert few.phases.tolist() == ["random play", "moving the obs_2"]
    assert np.array_equal(few.states, more.states[:2])


def forked_while_learning_statistics():
    env = CounterfactualWrapper(wrappers.NormalizeObservation(Rink(reach=0)))
    for seed, plans in enumerate(np.random.default_rng(0).uniform(-1, 1, (12, 4, 3, 2))):
        env.reset(seed=seed)
        env.fork(plans)
    return env.log


@pytest.mark.parametrize(
    "record",
    [
        lambda: wp.record(wrappers.TimeLimit(Rink(reach=0), 40), contexts=12),
        lambda: wp.record(wrappers.TimeLimit(warmed(Rink(reach=0)), 40), contexts=12),
        forked_while_learning_statistics,
    ],
)
def test_a_part_that_never_moves_is_not_tested(record, tmp_path):
    result = wp.evaluate(knowing(log := record()), log, by_step=False)
    result.save(tmp_path)
    for each in (result, wp.Result.load(tmp_path)):
        assert each.verdicts.loc["model", ["responds", "correct"]].tolist() == ["partly tested"] * 2
        assert "no action moved them in any context: obs_2, obs_3." in " ".join(str(each).split())
        assert "no fault found" not in str(each)


def test_a_part_that_the_task_calls_secondary_need_not_move():
    task = wp.TaskSpec(list("abcd"), groups={"post": [2, 3]}, secondary=["post"])
    log = wp.record(wrappers.TimeLimit(Rink(reach=0), 40), contexts=12, task=task)
    assert wp.evaluate(knowing(log), log).verdicts.correct["model"] == "no fault found"


def test_random_play_on_block_push_says_that_it_missed_the_block():
    result = wp.evaluate(wp.from_step(dynamics("BlockPush")), BLOCKPUSH, suite="random", contexts=12)
    assert result.verdicts.correct["model"] == "partly tested"


def test_constant_actions_do_not_test_changes_of_course():
    env = CounterfactualWrapper(gym.make(POINTMASS))
    for seed in range(12):
        env.reset(seed=seed, options={"state": [0.01 * seed, 0]})
        env.fork()
    assert wp.evaluate(gliding(), env.log).verdicts.correct["glide"] == "partly tested"


def test_default_goals_move_the_object():
    log = wp.record(BLOCKPUSH, wp.Goals.collect(BLOCKPUSH, pairs=15))
    assert (np.abs(log.context.goal - log.context.state)[:, 2:].max(axis=1) > 0.005).mean() > 1 / 2
