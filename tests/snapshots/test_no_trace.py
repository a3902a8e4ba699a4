"""Forks that the user's code can't tell from steps, and that leave no trace."""

import copy
import csv
import ctypes

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from support import Walk, trace

import wamprobe_gym as wp
from wamprobe_gym.wrappers import CounterfactualWrapper

PUSHES = np.full((6, 1), 0.5, np.float32)


class TimeLeft(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def observation(self, observation):
        return np.append(observation, 1 - self.env._elapsed_steps / self.env._max_episode_steps)


class FinalBonus(gym.Wrapper):
    """Like Stable-Baselines3's Monitor, it refuses to go on after the end."""

    def reset(self, **arguments):
        self.is_over = False
        return self.env.reset(**arguments)

    def step(self, action):
        if self.is_over:
            raise RuntimeError("it needs a reset")
        observation, reward, terminated, self.is_over, info = self.env.step(action)
        return observation, reward + 100 * self.is_over, terminated, self.is_over, info


def test_a_wrapper_reads_the_true_clock_in_a_fork():
    env = CounterfactualWrapper(TimeLeft(gym.make("Pendulum-v1", max_episode_steps=4)))
    env.reset(seed=0)
    assert env.fork(PUSHES[None]).states[0, :, -1].tolist() == [0.75, 0.5, 0.25, 0, -0.25, -0.5]


@pytest.mark.parametrize("wrap", [FinalBonus, wrappers.Autoreset, lambda env: wrappers.MaxAndSkipObservation(env, 2)])
def test_a_fork_goes_on_past_the_limit_as_an_episode_with_no_limit_would(wrap):
    env, unlimited = CounterfactualWrapper(wrap(wrappers.TimeLimit(Walk(), 4))), wrap(Walk())
    env.reset(seed=0)
    unlimited.reset(seed=0)
    branches, steps = env.fork(PUSHES[None]), [unlimited.step(push.astype(float)) for push in PUSHES]
    assert branches.states[0].tolist() == [step[0].tolist() for step in steps]
    bonus = 100 * (np.arange(6) == 3) * (wrap is FinalBonus)
    assert branches.rewards[0] == pytest.approx([step[1] for step in steps] + bonus)


class Restarting(Walk):
    def step(self, action):
        if self.t == 3:
            return self.reset()[0], 0.0, False, False, {}
        return *super().step(action)[:3], self.t == 3, {}


def test_a_fork_ends_where_the_env_would_begin_another_episode():
    env = CounterfactualWrapper(Restarting())
    start = env.reset(seed=0)[0][0]
    branches = env.fork(PUSHES[None])
    assert branches.states[0, :, 0] - start == pytest.approx([0.05, 0.1, 0.15, 0.15, 0.15, 0.15])
    assert branches.terminated[0].tolist() == [False] * 3 + [True] * 3


class Opaque(Walk):
    def reset(self, **arguments):
        self.engine = ctypes.c_int()
        return super().reset(**arguments)


@pytest.mark.parametrize("kind", [Walk, Opaque])
def test_nothing_is_put_into_the_users_stack(kind):
    env, twin = (wrappers.TimeLimit(kind(), 9) for _ in range(2))
    base, forking = env.env, CounterfactualWrapper(env, fork_every=1)
    for each in (forking, twin):
        each.reset(seed=0)
        trace(each, PUSHES)
    assert (forking.env, env.env) == (env, base)
    assert (vars(env).keys(), vars(base).keys()) == (vars(twin).keys(), vars(twin.env).keys())
    assert trace(copy.deepcopy(forking), PUSHES) == trace(twin, PUSHES)


class Keeping(gym.Wrapper):
    def __init__(self, env, kept):
        super().__init__(env)
        self.kept = kept

    def step(self, action):
        self.kept.append(action.tolist())
        return self.env.step(action)


def test_a_list_of_the_users_gets_only_real_steps():
    env = CounterfactualWrapper(Keeping(Walk(), kept := []), fork_every=2)
    env.reset(seed=0)
    trace(env, PUSHES)
    assert kept == PUSHES.tolist()


class Appending(gym.Wrapper):
    def step(self, action):
        with open(self.path, "a") as file:
            file.write(str(action))
        return self.env.step(action)


class Calling(gym.Wrapper):
    def __init__(self, env, sink):
        super().__init__(env)
        self.sink = sink

    def step(self, action):
        self.sink(action)
        return super().step(action)


def test_a_wrapper_that_writes_through_a_function_is_refused_inside(tmp_path):
    with pytest.raises(wp.WamprobeError, match="Calling would record"):
        CounterfactualWrapper(Calling(Walk(), lambda action: np.save(tmp_path / "last", action)))


def test_a_wrapper_that_writes_files_is_refused_inside(tmp_path):
    with (tmp_path / "steps.csv").open("w") as file:
        for env in (Keeping(Walk(), file), Keeping(Walk(), csv.writer(file)), Appending(Walk())):
            with pytest.raises(wp.WamprobeError, match=f"{type(env).__name__} would record forked steps"):
                CounterfactualWrapper(env)


class Looking(Walk):
    def _get_obs(self):
        return np.array([self.x])

    def reset(self, **arguments):
        super().reset(**arguments)
        return self._get_obs(), {}

    def step(self, action):
        super().step(action)
        observation = self._get_obs()
        return observation, 0.0, False, False, {}


class Blurred(Looking):
    def step(self, action):
        return super().step(action)[0] + 0.1, 0.0, False, False, {}


class MovingOn(Looking):
    def step(self, action):
        observation = self._get_obs()
        self.x += 1
        return observation, 0.0, False, False, {}


class Shaping(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 1, *rest


class Averaging(gym.Wrapper):
    def step(self, action):
        first, (second, *rest) = self.env.step(action)[0], self.env.step(action)
        return (first + second) / 2, *rest


class Editing(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        observation[0] = 0
        return observation, *rest


class Shoving(gym.Wrapper):
    def step(self, action):
        outcome = self.env.step(action)
        self.unwrapped.x += 1
        return outcome


@pytest.mark.parametrize(
    ("make", "is_known"),
    [
        (Looking, True),
        (lambda: Shaping(Looking()), True),
        (lambda: wrappers.NormalizeReward(Looking()), True),
        (Blurred, False),
        (MovingOn, False),
        *((lambda wrap=wrap: wrap(Looking()), False) for wrap in (Averaging, Editing, Shoving)),
    ],
)
def test_a_restore_gives_the_observation_that_was_seen_or_none(make, is_known):
    for env, must_know in ((make(), is_known), (CounterfactualWrapper(make()), True)):
        env.reset(seed=0)
        seen, saved = env.step(PUSHES[0])[0], wp.snapshot(env)
        env.step(PUSHES[0])
        found = wp.restore(env, saved)
        assert np.array_equal(found, seen) if must_know else found is None


class OneLife(gym.Wrapper):
    """A new episode only goes on with the game, until that is over."""

    game_over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.game_over else (self.env.step(np.zeros(1))[0], {})

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        self.game_over = self.unwrapped.t >= 40
        return observation, reward, self.unwrapped.t % 8 == 0, truncated, info


class OwnGenerator(Walk):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def reset(self, **arguments):
        super().reset(**arguments)
        self.x = self.rng.normal()
        return np.array([self.x]), {}


@pytest.mark.parametrize(
    "make",
    [lambda: OneLife(Walk()), lambda: OneLife(Opaque()), lambda: wrappers.NormalizeObservation(Walk()), OwnGenerator],
)
def test_one_seed_gives_one_log_and_a_context_is_the_same_whatever_the_total(make):
    env = make()
    first, again, fewer = wp.record(env, contexts=6), wp.record(env, contexts=6), wp.record(make(), contexts=3)
    assert first.fingerprint == again.fingerprint
    assert first[:3].fingerprint == fewer.fingerprint
    assert len(np.unique(first.context.states[:, 0])) == 6


def test_a_study_leaves_a_normaliser_as_it_was():
    env = wrappers.NormalizeObservation(Walk())
    env.reset(seed=0)
    trace(env, PUSHES)
    before = copy.deepcopy(vars(env.obs_rms))
    wp.evaluate_closed_loop([], env, episodes=2, steps=5, controls=["random"])
    assert vars(env.obs_rms) == before
    assert env.update_running_mean


class Levels(Walk):
    level = 0

    def reset(self, **arguments):
        self.level += 1
        return super().reset(**arguments)[0] + self.level, {}


def test_starts_that_depend_on_earlier_resets_are_named():
    with pytest.warns(UserWarning, match="Levels's attribute 'level'"):
        wp.record(Levels(), contexts=1)


class Built(Walk):
    def __init__(self, draw):
        super().__init__(crash=draw())

    def step(self, action):
        return super().step(action * self.crash)


def test_what_an_env_draws_when_it_is_made_is_seeded_or_refused(monkeypatch):
    for name, draw in (("Global-v0", lambda: np.random.random()), ("Own-v0", lambda: np.random.default_rng().random())):  # noqa: NPY002
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, lambda draw=draw: Built(draw)))
    assert wp.record("Global-v0", contexts=2).fingerprint == wp.record("Global-v0", contexts=2).fingerprint
    with pytest.raises(wp.SnapshotError, match="draws something when it is made"):
        wp.record("Own-v0", contexts=2)
