"""What is particular to the families in the `control` environment."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from family_cases import CASES, Frozen
from support import POINTMASS, Model, Policy, findings
from test_docs import blocks

import wamprobe_gym as wp
from wamprobe_gym.envs.families import import_package_of
from wamprobe_gym.planners import CEM, PlainCEM
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper


def make(env_id, **kwargs):
    import_package_of(env_id)
    return gym.make(env_id, disable_env_checker=True, **kwargs)


def test_dm_controls_frames_are_what_it_renders():
    settings = {"render_mode": "rgb_array", "render_kwargs": {"height": 48, "width": 48, "camera_id": 0}}
    env, model = CounterfactualWrapper(make("dm_control/cheetah-run-v0", **settings)), Frozen(48, 2)
    env.reset(seed=0)
    frames = [(env.step(np.ones(6)), env.render())[1] for _ in range(3)]
    env.fork(np.zeros((2, 1, 6)))
    wp.evaluate(model, env.log)
    assert np.array_equal(model.contexts[0].frames[0], frames[1:])


def test_a_fork_runs_past_dm_controls_own_time_limit_and_another_task_is_refused():
    env = CounterfactualWrapper(make("dm_control/reacher-easy-v0"))
    env.reset(seed=0)
    for _ in range(999):
        env.step(np.zeros(2))
    angles = env.fork(np.ones((1, 6, 2))).states[0, :, 0]
    assert (np.abs(np.diff(angles)) < 0.2).all()
    with pytest.raises(wp.SnapshotError, match="another task"):
        wp.restore(CounterfactualWrapper(make("dm_control/reacher-hard-v0")), wp.snapshot(env))
    assert env.step(np.zeros(2))[3]


def test_the_cubes_success_is_its_own():
    env, told = make("cube-single-v0"), []
    log = wp.record(env, contexts=1, horizon=1)
    base = env.unwrapped
    for offset in (0.0, 0.03, 0.05, 0.2):
        base.data.joint("object_joint_0").qpos[:3] = base.data.mocap_pos[0] + [0, offset, 0]
        seen = base.step(np.zeros(5))[0]
        told.append((bool(log.task.success(seen, log.context.goal[0])), bool(base._success)))
    assert told == [(True, True), (True, True), (False, False), (False, False)]


@pytest.mark.parametrize("case", CASES["control"][:2], ids=lambda case: case.id)
def test_stable_worldmodels_success_is_its_own(case):
    env, told = case.make().unwrapped, []
    task = wp.record(case.id, contexts=1, horizon=1).task
    start = gym.spaces.flatten(env.observation_space, env.reset(seed=0)[0])
    for shift in np.linspace(0, 30, 7):
        is_pusht = "PushT" in case.id
        goal = start[4:] + shift * np.eye(7)[2] if is_pusht else start[:2] + shift * np.eye(2)[1]
        env.reset(seed=0, options={"goal_state" if is_pusht else "target_state": goal})
        seen, _, terminated, _, _ = env.step(np.zeros(2))
        told.append(bool(terminated))
        assert task.success(gym.spaces.flatten(env.observation_space, seen), goal) == terminated
    assert set(told) == {False, True}


def test_the_oracle_reaches_goals_in_two_rooms_and_the_no_op_none():
    goals = wp.Goals.collect("swm/TwoRoom-v1", pairs=4, ahead=10)
    result = wp.evaluate_closed_loop(
        [],
        "swm/TwoRoom-v1",
        CEM(samples=16, horizon=5, iterations=2),
        suite=goals,
        execute_prefix=5,
        stop_at_success=True,
        controls=["oracle", "no-op"],
    )
    assert result.table.closed_loop_success.tolist() == [1, 0]


def test_one_seed_gives_one_log_of_a_maze_with_its_goal_and_the_users_generator_is_left_alone():
    np.random.seed(4)  # noqa: NPY002
    logs = [wp.record("pointmaze-medium-v0", contexts=4, horizon=2) for _ in range(2)]
    assert np.random.random() == np.random.RandomState(4).random()  # noqa: NPY002
    assert logs[0].fingerprint == logs[1].fingerprint
    assert logs[0].context.goal.shape == (4, 2)


def test_the_manuals_dm_control_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "network": lambda frames, actions: np.broadcast_to(
            frames[:, None, None], (*actions.shape[:3], *frames.shape[1:])
        )
    }
    block = blocks("docs/families.md")[1]
    assert len([line for line in block.splitlines() if line.strip()]) <= 10
    exec(block.replace("contexts=50", "contexts=10").replace("horizon=5", "horizon=3"), names)
    assert "ignores_action" in findings(names["result"], "mine")


def test_lqrs_springs_are_seeded():
    first, second = (wp.record("dm_control/lqr-lqr_2_1-v0", contexts=2, horizon=2) for _ in range(2))
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize("task", ["walk", "escape"])
def test_the_quadruped_has_its_own_time_limit(task):
    env_id, short = f"dm_control/quadruped-{task}-v0", {"task_kwargs": {"time_limit": 0.2}}
    loop = wp.evaluate_closed_loop(
        [], env_id, episodes=1, controls=["random"], env_kwargs=short, keep_trajectories=True
    )
    assert loop.trajectories.step.max() == 10


def test_a_walking_quadruped_needs_no_replay():
    env = make("dm_control/quadruped-walk-v0")
    env.reset(seed=0)
    saved, first = wp.snapshot(env), env.step(np.ones(12))[0]
    wp.restore(env, saved)
    assert gym.utils.env_checker.data_equivalence(env.step(np.ones(12))[0], first, exact=True)


def test_a_goal_pose_of_the_reacher_must_be_met_by_each_joint():
    log = wp.record("dm_control/reacher-easy-v0", wp.Goals.collect("dm_control/reacher-easy-v0", pairs=1), horizon=1)
    misses = np.array([[0.04, 0.04], [0.06, 0], [0, 0.06]]) @ np.eye(6)[:2]
    assert log.task.success(log.context.goal + misses, log.context.goal).tolist() == [True, False, False]


def test_matching_a_pose_is_the_success_of_that_reacher_task():
    class Posed(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"target_qpos": [0.5, 1.0]})

    def servo(context, seeds):
        return (2 * (context.goal - context.observation[:, :2]) - 0.2 * context.observation[:, 4:]).clip(-1, 1)[:, None]

    env = Posed(make("swm/ReacherDMControl-v0", task="qpos_match"))
    loop = wp.evaluate_closed_loop(Policy(servo), env, episodes=2, steps=100, controls=["no-op"])
    assert loop.table.closed_loop_success.tolist() == [1, 0]
    assert -0.05 < loop.table.closed_loop_return["policy"] <= 0


def test_a_fork_runs_past_the_limit_that_stable_worldmodels_reacher_does_not_report():
    env = CounterfactualWrapper(make("swm/ReacherDMControl-v0"))
    env.reset(seed=0)
    for _ in range(498):
        env.step(np.zeros(2, np.float32))
    assert (np.abs(np.diff(env.fork(np.ones((1, 6, 2))).states[0, :, 0])) < 0.3).all()


LATE_IMPORT = """
import gymnasium as gym, shimmy, wamprobe_gym as wp
from family_cases import Frozen
{}
wp.evaluate(Frozen(), "dm_control/cartpole-swingup-v0", contexts=1, horizon=1)
import torch
torch.optim.Adam(torch.nn.Linear(1, 1).parameters())
"""


@pytest.mark.parametrize(
    "before", ["", "e = gym.make('dm_control/cartpole-swingup-v0', render_mode='rgb_array'); e.reset(); e.render()"]
)
def test_torchs_optimisers_can_be_imported_after_a_frame_is_drawn(before):
    subprocess.run([sys.executable, "-c", LATE_IMPORT.format(before)], check=True, cwd=Path(__file__).parent)


@pytest.mark.parametrize("scaler", [((0.0, 0.0), (1.0, 1.0)), ((0.1, -0.2), (0.3, 0.5))])
def test_the_jepa_planner_is_stable_worldmodels_cem_given_the_same_noise(scaler, monkeypatch):
    import torch
    from stable_worldmodel import PlanConfig
    from stable_worldmodel.solver import CEMSolver

    (mean, deviation), seeds, asked = np.array(scaler), [], {"ours": [], "theirs": []}

    def cost(side, actions):
        """Bumpy, so that another elite would lead elsewhere."""
        asked[side].append(np.array(actions[0]))
        return (np.sin(3 * actions.cumsum(axis=2)) + (actions - 0.3) ** 2).sum(axis=(2, 3))

    class Noting(PlainCEM):
        def plan(self, problem):
            seeds.extend(problem.seeds.tolist())
            return super().plan(problem)

    class Theirs(torch.nn.Linear):
        def get_cost(self, info, scaled):
            return torch.from_numpy(cost("theirs", mean + deviation * scaled.numpy()))

    model = Model(lambda context, actions, seeds: {"scores": -cost("ours", actions)}, outputs=("scores",))
    env = ClosedLoopWrapper(gym.make(POINTMASS), model, Noting(mean=mean, deviation=deviation), execute_prefix=25)
    env.reset(seed=0)
    decision = env.plan()

    noise = np.random.default_rng(seeds[0])
    monkeypatch.setattr(torch, "randn", lambda *shape, **rest: torch.from_numpy(noise.standard_normal(shape)))
    solver = CEMSolver(Theirs(1, 1).double())
    horizon = decision.candidates.shape[1]
    solver.configure(action_space=gym.spaces.Box(-1, 1, (1, 2)), n_envs=1, config=PlanConfig(horizon, horizon))
    plan = mean + deviation * solver.solve({"start": torch.zeros(1, 1)})["actions"][0].numpy()
    # The first question is asked twice, to see that the model repeats itself.
    np.testing.assert_allclose(asked["ours"][1:31], asked["theirs"], atol=1e-5)
    np.testing.assert_allclose(decision.candidates[decision.choice], plan.clip(-1, 1), atol=1e-5)
