"""One contract for every family, held against the packages' own envs."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from family_cases import Frozen, installed
from support import Policy, findings, sampled

import wamprobe_gym as wp
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.planners import RandomShooting
from wamprobe_gym.results.result import run_of
from wamprobe_gym.simulation.description import StateReader
from wamprobe_gym.snapshots.generators import seed_globals
from wamprobe_gym.wrappers import CounterfactualWrapper

pytestmark = pytest.mark.parametrize("case", installed(), ids=lambda case: case.id)


def numbers(env, observation):
    if isinstance(observation, dict):
        return np.concatenate(
            [numbers(env, part) for _, part in sorted(observation.items()) if not isinstance(part, str)]
        )
    return np.asarray(observation, dtype=float).ravel()


def future(env, actions):
    """gym-pusht sums its reward over a set, so that two ordinary runs differ in the last digit."""
    steps = (env.step(action) for action in actions)
    return [
        (numbers(env, seen).tobytes(), round(float(reward), 10), bool(ended)) for seen, reward, ended, _, _ in steps
    ]


def begin(env, seed):
    """Some packages need more than the seed to start alike twice."""
    seed_globals(seed)
    with family_of(env.unwrapped).seeded(env.unwrapped, seed):
        return env.reset(seed=seed)[0]


def in_contact(case, env):
    observation = begin(env, case.seed)
    for step in range(120):
        observation, _, _, _, info = env.step(case.act(env, observation))
        if case.in_contact(env.unwrapped, info) if case.in_contact else step == 20:
            return observation
    raise AssertionError("it never came into contact")


def continued(number, path, actions):
    env = CounterfactualWrapper(installed()[number].make())
    env.reset(seed=5)
    return numbers(env, wp.restore(env, wp.Snapshot.load(path))), future(env, actions)


@pytest.fixture(scope="module")
def other_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_snapshot_in_contact_continues_alike_after_a_reset_and_in_another_process(case, other_process, tmp_path):
    env = CounterfactualWrapper(case.make())
    observation = in_contact(case, env)
    saved, actions = wp.snapshot(env), [case.act(env, observation)] * 3 + sampled(env, 12)
    expected = future(env, actions)
    begin(env, case.seed + 1)
    future(env, sampled(env, 3, seed=1))
    assert np.array_equal(numbers(env, wp.restore(env, saved)), numbers(env, observation))
    assert future(env, actions) == expected
    saved.save(tmp_path / "saved.json")
    seen, found = other_process.submit(continued, installed().index(case), tmp_path / "saved.json", actions).result()
    assert np.array_equal(seen, numbers(env, observation))
    assert found == expected


def test_the_checker_passes(case):
    wp.check_snapshot(case.make())


def test_an_episode_with_forks_is_the_stock_episode(case):
    stock, forked = case.make(), CounterfactualWrapper(case.make())
    assert np.array_equal(numbers(stock, in_contact(case, stock)), numbers(stock, in_contact(case, forked)))
    actions = sampled(stock, 6)
    for first, second in zip(actions[::2], actions[1::2], strict=True):
        branches = forked.fork(np.array([[second, first], [first, second]]), log=False)
        expected = future(stock, [first, second])
        assert future(forked, [first, second]) == expected
        assert branches.rewards[1] == pytest.approx([reward for _, reward, _ in expected])


def without_noise(case):
    """Sticky actions would have each branch drawn 64 times. They have a test of their own."""
    return {"repeat_action_probability": 0.0} if case.family == "Atari" else {}


def test_the_oracle_has_no_error_and_no_finding_on_a_stored_log(case, tmp_path):
    wp.record(case.id, contexts=10, horizon=2, env_kwargs=case.kwargs | without_noise(case), output=tmp_path)
    oracle = wp.baselines(tmp_path)[0]
    result = wp.evaluate(oracle, tmp_path, by_step=False)
    assert result.table.state_fde.tolist() == [0]
    # A part is tested only if ten contexts move it, which here is all of them.
    verdict = "partly tested" if run_of(result).record.study.untested else "no fault found"
    assert result.verdicts.iloc[0][["responds", "correct"]].tolist() == [verdict] * 2
    assert result.findings.empty


def test_a_frozen_frame_model_is_told_that_it_ignores_the_action(case):
    """On a few branches of a few steps, since some of these take a third of a second for a frame."""
    env = CounterfactualWrapper(case.make(**without_noise(case)))
    for episode in range(10):
        observation = begin(env, episode)
        for _ in range(episode):
            observation = env.step(case.act(env, observation))[0]
        space = env.action_space
        actions = (
            [0, 1, 2, 3][: space.n]
            if isinstance(space, gym.spaces.Discrete)
            else [space.low, space.high, sampled(env, 1)[0]]
        )
        env.fork(np.array(actions)[:, None].repeat(case.steps_to_show, axis=1))
    assert "ignores_action" in findings(wp.evaluate(Frozen(side=96), env.log, by_step=False), "frozen")


def test_all_controllers_get_the_same_starts_and_none_replays(case, monkeypatch):
    starts, taken, env = {}, [], case.make()
    action = np.array(sampled(env, 2))

    def noting(name):
        def act(context, seeds):
            if not context.elapsed[0]:
                starts.setdefault(name, {})[context.ids[0]] = [*context.state[0], *context.goal[0]]
            return action[None].repeat(len(context), axis=0)

        return Policy(act, name)

    class Counting(gym.Wrapper):
        def step(self, action):
            taken.append(action)
            return self.env.step(action)

    # A restore of any kind would now fail.
    monkeypatch.setattr("wamprobe_gym.simulation.stepper.load_snapshot", None)
    frozen = Frozen(history=3)
    models, planner = [noting("one"), noting("two"), frozen], RandomShooting(samples=3, horizon=2)
    wp.evaluate_closed_loop(models, Counting(env), planner, episodes=2, steps=4, execute_prefix=2, controls=[])
    assert starts["one"] == starts["two"]
    assert len({tuple(start) for start in starts["one"].values()}) == 2 or case.family == "Atari"
    assert len(taken) == 3 * 2 * 4
    assert frozen.contexts[-1].frames.shape == (1, 3, 32, 32, 3)


def test_a_kept_episode_is_played_again(case):
    result = wp.evaluate_closed_loop([], case.make(), episodes=2, steps=5, controls=["random"], keep_trajectories=True)
    result.replay("random", result.trajectories.context_id.iloc[-1], env := case.make())
    assert (
        StateReader(env).state(None).tolist()
        == result.trajectories.iloc[-1][list(StateReader(env).task.fields)].tolist()
    )
