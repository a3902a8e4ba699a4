"""Envs that keep state or draw noise in awkward places. Each is restored exactly, or refused with the cause."""

import ctypes
import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Policy, findings, sampled, trace

import wamprobe_gym as wp
from wamprobe_gym.wrappers import CounterfactualWrapper

MOVES = np.array([1.0, -1.0])[:, None, None].repeat(3, axis=1)


class Engine:
    """Makes its env impossible to copy, so that it is restored by replay."""

    def __init__(self):
        self.steps = ctypes.pointer(ctypes.c_int())


class Line(gym.Env):
    observation_space, action_space = (
        gym.spaces.Box(-1e3, 1e3, (1,), np.float64),
        gym.spaces.Box(-1, 1, (1,), np.float64),
    )

    def __init__(self, opaque=False):
        self.engine = Engine() if opaque else None

    def start(self):
        return self.np_random.uniform()

    def noise(self):
        return 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = float(self.start())
        return np.array([self.x]), {}

    def step(self, action):
        self.x += float(action[0]) + self.noise()
        return np.array([self.x]), self.x, False, False, {"success": self.x > 2}


def global_draws():
    return np.random.random(), random.random()  # noqa: NPY002


def seed_globals():
    np.random.seed(5)  # noqa: NPY002
    random.seed(5)


class GlobalStart(Line):
    def start(self):
        return sum(global_draws())


class GlobalNoise(Line):
    def noise(self):
        return 0.1 * sum(global_draws())


class Legacy(Line):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.RandomState(seed)
        return super().reset()

    def noise(self):
        return 0.1 * self.np_random.normal()


class OwnNoise(Line):
    def reset(self, *, seed=None, options=None):
        opening = super().reset(seed=seed)
        self.rng = np.random.default_rng(self.np_random.integers(99))
        return opening

    def noise(self):
        return 0.1 * self.rng.normal()


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("kind", [GlobalStart, GlobalNoise, Legacy, OwnNoise])
def test_one_seed_gives_one_log_and_the_users_generators_are_left_alone(kind, opaque):
    seed_globals()
    expected = [global_draws() for _ in range(2)]
    seed_globals()
    logs, drawn = [], []
    for _ in range(2):
        logs.append(wp.record(gym.wrappers.TimeLimit(kind(opaque), 3), contexts=1, horizon=1))
        drawn.append(global_draws())
    assert drawn == expected
    assert logs[0].fingerprint == logs[1].fingerprint
    spread = logs[0].all_states.std(axis=1).min()
    assert (spread > 0.02) == (kind is not GlobalStart)


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("kind", [GlobalStart, GlobalNoise, Legacy])
def test_an_episode_with_forks_is_the_stock_episode(kind, opaque):
    traces = []
    for env in (kind(opaque), CounterfactualWrapper(kind(opaque))):
        seed_globals()
        env.reset(seed=1)
        steps = trace(env, sampled(env, 2))
        if isinstance(env, CounterfactualWrapper):
            env.fork(MOVES)
        traces.append([*steps, *trace(env, sampled(env, 2)), global_draws()])
    assert traces[0] == traces[1]


def test_controllers_get_equal_starts_from_a_global_generator_and_success_counts():
    ahead = [Policy(lambda context, seeds: np.ones((len(context), 1, 1)), name) for name in "ab"]
    rows = wp.evaluate_closed_loop(ahead, GlobalStart(), episodes=8, steps=1, controls=()).per_context
    first, second = (own.closed_loop_return.tolist() for _, own in rows.groupby("model_id"))
    assert first == second
    assert rows.closed_loop_success.tolist() == (rows.closed_loop_return > 2).tolist()
    assert 0 < rows.closed_loop_success.mean() < 1


def test_the_checker_names_global_noise_that_a_bare_restore_cannot_repeat():
    with pytest.raises(wp.WamprobeError, match="global random generator"):
        wp.check_snapshot(GlobalNoise())


class Wearing(Line):
    """Its engine wears with use, and no reset renews it."""

    def __init__(self, lasts):
        self.engine, self.lasts = Engine(), lasts

    def noise(self):
        self.engine.steps[0] += 1
        return 1e-9 * self.engine.steps[0] * (self.engine.steps[0] > self.lasts)


def test_every_replay_is_checked_and_not_only_the_first():
    env = CounterfactualWrapper(Wearing(lasts=10))
    env.reset(seed=0)
    trace(env, sampled(env, 4))
    saved = wp.snapshot(env)
    wp.restore(env, saved)
    with pytest.raises(wp.WamprobeError, match="replaying its 4 steps gave other observations"):
        wp.restore(env, saved)
    with pytest.raises(wp.WamprobeError, match="can't be restored"):
        wp.record(Wearing(lasts=500), contexts=8)


class Carried(Line):
    """Only a seed renews its engine's own count."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.engine.steps[0] = seed % 1000
        return super().reset(seed=seed)

    def start(self):
        self.engine.steps[0] += 1
        return random.Random(self.engine.steps[0]).random()


def test_an_unseeded_episode_that_cannot_be_replayed_is_refused_and_a_study_still_runs():
    with pytest.raises(wp.WamprobeError, match="began with no seed"):
        wp.check_snapshot(Carried(opaque=True))
    log = wp.record(gym.wrappers.TimeLimit(Carried(opaque=True), 3), contexts=10, horizon=1)
    assert findings(wp.evaluate(wp.baselines(log)[0], log), "oracle-simulator") == set()


class Stacking(Line):
    observation_space = gym.spaces.Box(-1e3, 1e3, (2,), np.float64)

    def _get_obs(self):
        observation, self.last = np.array([self.x, self.last[0]]), np.array([self.x])
        return observation

    def reset(self, **arguments):
        self.last = super().reset(**arguments)[0]
        return self._get_obs(), {}

    def step(self, action):
        outcome = super().step(action)
        return self._get_obs(), *outcome[1:]


class Counting(Stacking):
    calls = 0

    def _get_obs(self):
        self.calls += 1
        return np.array([self.x, self.calls])


class Caching(Stacking):
    def _get_obs(self):
        self.last = np.array([self.x, -self.x])
        return self.last


@pytest.mark.parametrize(("kind", "is_known"), [(Stacking, False), (Counting, False), (Caching, True)])
def test_a_restore_returns_what_was_seen_or_nothing(kind, is_known):
    env = kind()
    env.reset(seed=0)
    seen, saved = env.step(np.ones(1))[0], wp.snapshot(env)
    future = trace(env, sampled(env, 2))
    restored = wp.restore(env, saved)
    assert np.array_equal(restored, seen) if is_known else restored is None
    assert trace(env, sampled(env, 2)) == future
    wp.check_snapshot(kind())


@pytest.mark.parametrize("kind", [np.random.default_rng, random.Random])
def test_a_generator_inside_the_envs_engine_is_drawn_again(kind):
    class Gusty(Line):
        def reset(self, *, seed=None, options=None):
            self.engine.wind = kind(seed)
            return super().reset(seed=seed)

        def step(self, action):
            return super().step(action + self.engine.wind.random())

    log = wp.record(Gusty(opaque=True), contexts=1, horizon=1)
    gusts = log.all_states[0, :, 0, 0, 0] - log.context.state[0, 0] - log.actions[0, 0, 0, 0]
    assert len(set(gusts)) == 64
    assert gusts.mean() == pytest.approx(0.5, abs=0.12)


def test_a_space_of_sentences_is_left_out_of_the_state():
    space = gym.spaces.Dict(x=Line.observation_space, mission=type("Mission", (gym.Space,), {})())
    env = CounterfactualWrapper(gym.wrappers.TransformObservation(Line(), lambda x: {"x": x, "mission": "go"}, space))
    start = env.reset(seed=0)[0]["x"]
    assert env.fork(MOVES).states[:, -1] == pytest.approx(start + np.array([[3], [-3]]))


@given(st.lists(st.sampled_from(["standard_normal", "random", "save", "restore"]), max_size=30))
def test_a_random_state_is_restored_whatever_was_drawn_between(calls):
    """A normal draw keeps a second one in reserve, which the next spends without moving the generator."""
    env, twin = Line(), np.random.RandomState(0)
    env.reset()
    env.np_random = np.random.RandomState(0)
    saved, twins = wp.snapshot(env), twin.get_state()
    for call in [*calls, "standard_normal"]:
        if call == "save":
            saved, twins = wp.snapshot(env), twin.get_state()
        elif call == "restore":
            wp.restore(env, saved)
            twin.set_state(twins)
        else:
            assert getattr(env.np_random, call)() == getattr(twin, call)()
