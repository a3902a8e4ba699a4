"""Envs that know nothing of this package."""

import gymnasium as gym
import numpy as np
import pytest
from support import Model, findings, reasons, sampled, trace

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MPPI, RandomShooting
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1", "Blackjack-v1"]
)
def test_forks_are_bit_exact_and_leave_no_trace(env_id):
    wp.check_snapshot(gym.make(env_id))
    env, stock = CounterfactualWrapper(gym.make(env_id)), gym.make(env_id)
    candidates = np.array(sampled(env, 12), dtype=float).reshape(3, 4, *env.action_space.shape)
    env.reset(seed=3)
    branches = env.fork(candidates)
    for branch, actions in enumerate(candidates.astype(env.action_space.dtype)):
        stock.reset(seed=3)
        for step, action in enumerate(actions):
            observation, reward, terminated, _, _ = stock.step(action)
            assert (
                branches.states[branch, step].tolist()
                == gym.spaces.flatten(stock.observation_space, observation).tolist()
            )
            assert (branches.rewards[branch, step], branches.terminated[branch, step]) == (reward, terminated)
            if terminated:
                break
    stock.reset(seed=3)
    assert trace(env, sampled(env, 1)) == trace(stock, sampled(env, 1))


def cartpole(states, actions):
    """The cart-pole equations of Barto, Sutton and Anderson, with Gymnasium's constants."""
    _, _, angle, spin = states.T
    push = (np.where(actions == 1, 10.0, -10.0) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    angular = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
    following = states + 0.02 * np.column_stack(
        [states[:, 1], push - 0.05 * angular * np.cos(angle) / 1.1, spin, angular]
    )
    fallen = (np.abs(following[:, 0]) > 2.4) | (np.abs(following[:, 2]) > np.radians(12))
    return following, np.ones(len(states)), fallen


CARTPOLE = wp.from_step(cartpole, "equations", outputs=("states", "rewards", "terminated"))


def test_a_profile_with_discrete_actions_and_early_termination():
    log = wp.record("CartPole-v1", contexts=40, horizon=8)
    assert 0 < log.terminated[..., -1].mean() < 1
    states_only = wp.from_step(lambda states, actions: cartpole(states, actions)[0], "no-rewards")
    result = wp.evaluate([CARTPOLE, states_only, *wp.baselines(log)], log)
    assert findings(result, "equations") == findings(result, "oracle-simulator") == set()
    assert result.table.candidate_ranking_pairwise_accuracy["equations"] == 1
    assert "reversed" in findings(result, "wrong-direction")
    assert "no score function" in reasons(result, "no-rewards")["top1_regret"]
    assert "no group named 'object'" in reasons(result, "equations")["phantom_motion"]


@pytest.mark.parametrize(
    "planner", [CEM(samples=32, horizon=30, iterations=2), RandomShooting(horizon=30), MPPI(horizon=30)]
)
def test_planning_on_cartpole_from_predicted_rewards(planner):
    result = wp.evaluate_closed_loop(CARTPOLE, "CartPole-v1", planner, 4, steps=100, controls=["random", "no-op"])
    assert result.table.closed_loop_return["equations"] >= 95
    assert result.table.closed_loop_return["random"] < 50
    assert "no success test" in reasons(result, "equations")["closed_loop_success"]
    assert "no no-op" in reasons(result, "no-op")["closed_loop_return"]


def test_figures_from_few_contexts_are_marked():
    text = repr(wp.evaluate(CARTPOLE, "CartPole-v1", contexts=40))
    assert "Not tested: Is the future useful?" in text
    assert all(part in text for part in ("1*", "* defined on fewer than half"))


def test_the_planning_oracle_never_foresees_the_noise():
    env = ClosedLoopWrapper(
        CounterfactualWrapper(gym.make("FrozenLake-v1")),
        wp.baselines("FrozenLake-v1")[0],
        RandomShooting(samples=3, horizon=2),
    )
    matches = []
    for seed in range(8):
        env.reset(seed=seed)
        env.cycle()
        decision = env.decisions[-1]
        matches.append(decision.predicted_states[decision.choice, 0] @ decision.observed_states[0])
    assert np.mean(matches) < 0.8


def split_observation():
    env = gym.make("Pendulum-v1")
    space = gym.spaces.Dict(
        angle=gym.spaces.Box(-1, 1, (2,)),
        image=gym.spaces.Box(0, 255, (4, 4, 3), np.uint8),
        speed=gym.spaces.Box(-8, 8, (1,)),
    )
    image = np.zeros((4, 4, 3), np.uint8)
    return gym.wrappers.TransformObservation(env, lambda o: {"angle": o[:2], "image": image, "speed": o[2:]}, space)


def test_dict_observations_and_a_users_task_spec_survive_storage(tmp_path):
    task = wp.TaskSpec(
        ["cos", "sin", "speed"],
        groups={"angle": [0, 1], "spin": [2]},
        noop=[0.0],
        score=lambda states, goal: states[..., 0],
    )
    log = wp.record(split_observation(), contexts=12, task=task)
    assert log.context.observation["image"].shape == (12, 4, 4, 3)
    assert np.array_equal(log.returns, log.states[:, :, -1, 0])
    assert wp.evaluate(wp.baselines(log), log).table.effect_gain_spin["wrong-direction"] < -0.8

    log.save(tmp_path / "log")
    loaded = wp.BranchLog.load(tmp_path / "log")
    assert np.array_equal(loaded.context.observations["speed"], log.context.observations["speed"])
    exact = Model(lambda *_: {"states": log.states})
    result = wp.evaluate([exact, *wp.baselines(loaded)], loaded)
    assert list(result.table.index) == ["model", "copy-last-frame"]
    assert "needs the simulator" in reasons(result, "oracle-simulator")["state_fde"]
    assert "no score function" in reasons(result, "model")["top1_regret"]
    assert wp.evaluate(exact, wp.BranchLog.load(tmp_path / "log", task=task)).table.top1_regret.item() == 0


def test_a_stored_log_never_reveals_what_its_task_hid(tmp_path):
    task = wp.TaskSpec(["cos", "sin", "speed"], visible=lambda states: np.array([True, True, False]))
    wp.record("Pendulum-v1", contexts=2, task=task).save(tmp_path / "log")
    with pytest.raises(wp.WamprobeError, match="hides fields"):
        wp.BranchLog.load(tmp_path / "log")
    assert not wp.BranchLog.load(tmp_path / "log", task=task).context.states[..., 2].any()


def test_evaluating_leaves_a_running_episode_alone():
    env = CounterfactualWrapper(gym.make("Pendulum-v1"), fork_every=2)
    env.reset(seed=0)
    trace(env, sampled(env, 5))
    before = wp.snapshot(env)
    assert wp.evaluate(wp.baselines(env.log), env.log).table.state_fde["oracle-simulator"] == 0
    assert wp.snapshot(env) == before


@pytest.mark.parametrize("name", ["BlockPush-v0", "blockpush", "gripper-catch"])
def test_our_task_named_without_its_namespace_gets_the_ids(name):
    with pytest.raises(wp.WamprobeError, match=r"choose from .*wamprobe/BlockPush-v0, wamprobe/GripperCatch-v0"):
        wp.record(name)


@pytest.mark.filterwarnings("ignore:.*latest versioned environment")
def test_a_users_env_may_share_a_name_with_ours(monkeypatch):
    spec = gym.envs.registration.EnvSpec("BlockPush-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=50)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert wp.record("BlockPush", contexts=2).states.shape[-1] == 4
