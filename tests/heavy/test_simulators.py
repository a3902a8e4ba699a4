"""Gymnasium's MuJoCo envs, and gym-pusht."""

import gymnasium as gym
import numpy as np
import pytest
from support import findings, sampled, trace
from test_examples import run_example

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting
from wamprobe_gym.wrappers import CounterfactualWrapper


@pytest.mark.parametrize(
    "env_id", ["HalfCheetah-v5", "Ant-v5", "Humanoid-v5", "Reacher-v5", "gym_pusht:gym_pusht/PushT-v0"]
)
def test_forks_equal_the_stock_env_bit_for_bit_and_leave_no_trace(env_id):
    wp.check_snapshot(gym.make(env_id))
    # Stock gym-pusht sums areas in the order of a set, so the last bit of its reward varies between its own runs.
    rounding = 1e-15 if "pusht" in env_id else 0
    env, stock = CounterfactualWrapper(gym.make(env_id)), gym.make(env_id)
    actions = np.array(sampled(env, 28))
    lead_in, candidates = actions[:10], actions[10:].reshape(3, 6, -1)
    env.reset(seed=1)
    trace(env, lead_in)
    branches = env.fork(candidates.astype(float))
    for branch, sequence in enumerate(candidates):
        stock.reset(seed=1)
        trace(stock, lead_in)
        expected = trace(stock, sequence)
        for step, (observation, reward, terminated, _, _) in enumerate(expected):
            assert branches.states[branch, step].tobytes() == observation
            assert abs(branches.rewards[branch, step] - reward) <= rounding
            if terminated:
                break
    for ours, theirs in zip(trace(env, candidates[-1]), expected, strict=True):
        assert ours == theirs or (rounding and ours[0] == theirs[0] and abs(ours[1] - theirs[1]) <= rounding)


def test_a_replayed_env_is_recorded_stored_and_profiled(command):
    assert command("record --env gym_pusht:gym_pusht/PushT-v0 --contexts 3 --horizon 2 --output log")[0] == 0
    table = wp.evaluate(wp.baselines("log"), "log").table
    assert table.state_fde["oracle-simulator"] == 0 < table.state_fde["copy-last-frame"]


def test_a_learned_model_gets_a_full_profile_on_halfcheetah(tmp_path):
    run_example("mujoco_model.py", "--transitions", 12_000, "--output", tmp_path)
    result = wp.Result.load(tmp_path)
    assert findings(result, "oracle-simulator") == set()
    assert result.compare("mlp", "copy-last-frame", "effect_error_pose").upper < -0.3
    assert result.compare("mlp", "copy-last-frame", "top1_regret").upper < 0


def test_the_frame_predictor_learns(tmp_path):
    run_example("frame_predictor.py", "--updates", 300, "--contexts", 20, "--episodes", 2, "--output", tmp_path)
    row = wp.Result.load(tmp_path / "pixel-distance").table.iloc[0]
    assert row.branch_retrieval > 2 * row.branch_retrieval_chance
    assert np.isfinite(wp.Result.load(tmp_path / "blob-distance/closed-loop").table.planning_gap["conv-predictor"])


def test_diagnosing_a_mujoco_model_that_is_fed_swapped_actions():
    copy = gym.make("Swimmer-v5").unwrapped
    copy.reset(seed=0)

    def step(states, actions):
        rows = []
        for state, action in zip(states, actions[:, ::-1], strict=True):
            copy.set_state(np.concatenate([[0, 0], state[:3]]), state[3:])
            rows.append(copy.step(action)[:2])
        return tuple(map(np.array, zip(*rows, strict=True)))

    model, planner = wp.from_step(step, outputs=("states", "rewards")), RandomShooting(samples=8, horizon=6)
    result = wp.diagnose(model, "Swimmer-v5", planner, episodes=6, steps=72, execute_prefix=6, contexts=10)
    assert result.causes.loc[0, ["cause", "detail"]].tolist() == ["wiring", "give it actions[..., [1, 0]]"]
    assert result.causes.recovered[0] == pytest.approx(1, abs=0.05)


class Varied(gym.Wrapper):
    def reset(self, **arguments):
        opening, model = self.env.reset(**arguments), self.unwrapped.model
        if arguments["seed"]:
            model.dof_damping[:], model.opt.gravity[0], model.opt.viscosity = self.np_random.uniform(0.5, 5, 3)
        return opening


@pytest.mark.parametrize("seed", [0, 1])
def test_a_snapshot_holds_the_edits_to_a_mujoco_model_and_their_absence(seed):
    env, other = Varied(gym.make("Reacher-v5")), Varied(gym.make("Reacher-v5"))
    env.reset(seed=seed)
    saved, future = wp.snapshot(env), trace(env, sampled(env, 5))
    for each in (env, other):
        each.reset(seed=2)
        wp.restore(each, saved)
        assert trace(each, sampled(each, 5)) == future


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "gym_pusht:gym_pusht/PushT-v0", "Reacher-v5"])
def test_the_oracle_gives_the_same_on_one_core_as_on_two(env_id, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")

    def played(cores):
        planning = {"planner": RandomShooting(samples=4, horizon=3), "steps": 60, "execute_prefix": 3, "samples": 2}
        result = wp.evaluate_closed_loop(
            [], env_id, episodes=2, controls=["oracle"], keep_trajectories=True, cores=cores, **planning
        )
        return result.trajectories.drop(columns="reward")

    assert played(1).equals(played(2))
