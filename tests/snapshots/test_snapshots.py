import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from support import BLOCKPUSH, POINTMASS, sampled, trace

import wamprobe_gym as wp
from wamprobe_gym.envs.planar.pointmass import PointMassEnv
from wamprobe_gym.wrappers import CounterfactualWrapper

STATEFUL = {
    "TimeLimit": lambda env: wrappers.TimeLimit(env, 9),
    "OrderEnforcing": wrappers.OrderEnforcing,
    "Autoreset": lambda env: wrappers.Autoreset(wrappers.TimeLimit(env, 7)),
    "FrameStackObservation": lambda env: wrappers.FrameStackObservation(env, 3),
    "DelayObservation": lambda env: wrappers.DelayObservation(env, 2),
    "TimeAwareObservation": wrappers.TimeAwareObservation,
    "MaxAndSkipObservation": lambda env: wrappers.MaxAndSkipObservation(env, 2),
    "NormalizeObservation": wrappers.NormalizeObservation,
    "NormalizeReward": wrappers.NormalizeReward,
    "StickyAction": lambda env: wrappers.StickyAction(env, 0.5, (1, 3)),
    "RecordEpisodeStatistics": lambda env: wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 9)),
    "RenderCollection": wrappers.RenderCollection,
}


def wrapped(name):
    return STATEFUL[name](gym.make(BLOCKPUSH, render_mode="rgb_array" if name == "RenderCollection" else None))


@pytest.mark.parametrize("name", STATEFUL)
def test_a_restored_stack_continues_bit_for_bit(name):
    env, actions = wrapped(name), sampled(wrapped(name), 14)
    env.reset(seed=1)
    seen = [env.step(action)[0] for action in actions[:5]][-1]
    saved = wp.snapshot(env)
    expected = trace(env, actions[5:])
    for target in (env, env, wrapped(name)):
        observation = wp.restore(target, saved)
        assert observation is None if name == "DelayObservation" else np.array_equal(observation, seen)
        assert target.np_random_seed == 1
        assert trace(target, actions[5:]) == expected
    wp.check_snapshot(env)


@pytest.mark.parametrize("name", STATEFUL)
def test_an_episode_with_forks_equals_the_same_episode_without(name):
    plain, forked = wrapped(name), CounterfactualWrapper(wrapped(name), fork_every=7)
    actions = sampled(plain, 9)
    assert np.array_equal(plain.reset(seed=2)[0], forked.reset(seed=2)[0])
    assert trace(forked, actions) == trace(plain, actions)
    assert len(forked.log) >= 1
    if name == "RenderCollection":
        assert np.array_equal(forked.render(), plain.render())
    if name == "RecordEpisodeStatistics":
        assert forked.get_wrapper_attr("return_queue") == plain.return_queue
    seen = forked.reset()[0]
    assert np.array_equal(seen, plain.reset()[0])
    assert np.array_equal(wp.restore(forked, wp.snapshot(forked)), seen)


class Forgetful(PointMassEnv):
    """Its hooks leave out the wind."""

    wind = 0.0

    def step(self, action):
        self.wind += 0.01
        return super().step(np.asarray(action) * 0.1 + self.wind)

    def snapshot_state(self):
        return super().snapshot_state()


class Counter(gym.Env):
    observation_space, action_space = (
        gym.spaces.Box(-np.inf, np.inf, (1,), np.float64),
        gym.spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = self.np_random.random()
        return np.array([self.total]), {}

    def change(self, action):
        return action

    def step(self, action):
        self.total += self.change(action)
        return np.array([self.total]), float(action), self.total > 40, False, {}


class GloballyRandom(Counter):
    def change(self, action):
        return np.random.random()  # noqa: NPY002 - the fault under test


class Opaque(Counter):
    """Keeps its state in a running generator, which can't be copied."""

    def reset(self, *, seed=None, options=None):
        opening = super().reset(seed=seed)
        self.engine = (step / 7 for step in range(1000))
        return opening

    def change(self, action):
        return action * next(self.engine)


@pytest.mark.parametrize("kind", [Forgetful, GloballyRandom])
def test_the_checker_names_what_diverges(kind):
    with pytest.raises(wp.WamprobeError, match=r"at step 1 after a restore, observation\[0\] is"):
        wp.check_snapshot(kind())


def test_hidden_state_is_caught_by_record_and_by_fork():
    with pytest.raises(wp.WamprobeError, match="doesn't restore exactly"):
        wp.record(Forgetful(), contexts=2)
    env = CounterfactualWrapper(Forgetful())
    env.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="aren't exact"):
        env.fork()


def test_plain_attributes_need_no_hook():
    env = Counter()
    env.reset(seed=0)
    saved, first = wp.snapshot(env), env.step(2)[0]
    wp.restore(env, saved)
    assert env.step(2)[0] == first


@pytest.mark.parametrize("seed", [5, None])
def test_an_opaque_env_is_restored_by_replay(seed):
    bare = Opaque()
    bare.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="'engine' isn't plain data"):
        wp.snapshot(bare)
    env = CounterfactualWrapper(Opaque())
    start = env.reset(seed=seed)[0][0]
    trace(env, [1, 1])
    assert env.fork([[2, 0], [1, 1]]).states[:, -1, 0] - start == pytest.approx([5 / 7, 6 / 7])
    assert env.step(1)[0][0] - start == pytest.approx(3 / 7)
    log = wp.record(Opaque(), contexts=12)
    assert wp.evaluate(wp.baselines(log)[0], log).table.state_fde.item() == 0


def test_a_noisy_observation_is_not_invented_on_restore():
    class Noisy(gym.ObservationWrapper):
        def observation(self, observation):
            return observation + self.np_random.normal()

    env = Noisy(gym.make(POINTMASS))
    env.reset(seed=0)
    saved, following = wp.snapshot(env), env.step([0, 0])[0]
    assert wp.restore(env, saved) is None
    assert np.array_equal(env.step([0, 0])[0], following)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: gym.make(BLOCKPUSH), "PointMassEnv.* where this env has .*BlockPushEnv"),
        (lambda: gym.make(POINTMASS, arena=3), "arena=2.0.*arena=3.0"),
        (lambda: wrappers.NormalizeReward(gym.make(POINTMASS)), "no further wrapper .*NormalizeReward"),
    ],
)
def test_a_snapshot_of_another_env_is_refused_and_changes_nothing(other, cause):
    source, target = gym.make(POINTMASS), other()
    source.reset(seed=0)
    target.reset(seed=1)
    before = wp.snapshot(target)
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.restore(target, wp.snapshot(source))
    assert wp.snapshot(target) == before


def test_a_snapshot_needs_a_reset_single_env_and_is_immutable():
    env = gym.make(POINTMASS)
    with pytest.raises(wp.WamprobeError, match="reset the env"):
        wp.snapshot(env)
    with pytest.raises(wp.WamprobeError, match="single Gymnasium env"):
        wp.snapshot(gym.make_vec(POINTMASS, 2))
    env.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="expected a Snapshot"):
        wp.restore(env, {})
    with pytest.raises(AttributeError):
        wp.snapshot(env).layers = ()
