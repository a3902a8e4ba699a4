"""Our env against stock LIBERO, and against WAMProbe 0.1's published figures."""

import itertools

import numpy as np
import pytest
from libero_support import REFERENCE_ACTIONS, SEEDS, Stock, episode_gap, expert_steps, physics, reference_gap

import wamprobe_gym as wp

PUBLISHED_SEPARATIONS = {
    "spatial-task0": 0.0395949,
    "object-task0": 0.0395781,
    "goal-task0": 0.0395915,
    "long-horizon-task0": 0.0396259,
}


def test_reference_branches_and_expert_episode_match_stock(shared, task):
    env, stock = shared(task), Stock(task)
    assert reference_gap(env, stock, SEEDS[task]) < 1e-6
    gap, ours, theirs = episode_gap(env, stock, SEEDS[task], init_state=3)
    assert gap < 5e-4
    assert theirs is not None
    assert abs(ours - theirs) <= 2


@pytest.mark.parametrize("stepper", ["fast", "robosuite"])
def test_fields_are_stocks_observations_under_any_actions(shared, stepper):
    env = shared("goal-task0", stepper=stepper)
    env.reset(seed=5, options={"init_state": 7})
    stock = Stock("goal-task0").start(5, 7)
    actions = np.random.default_rng(0).uniform(-1.5, 1.5, (12, 7))
    actions[4:7, 3:] = 0.0  # the orientation's target and the gripper's command must then be kept
    for action in actions:
        env.step(action)
        stock.step(action)
    seen = stock.regenerate_obs_from_state(stock.get_sim_state())
    state, fields = env.unwrapped.state, env.unwrapped.task_spec.fields

    assert fields[:9] == (
        *(
            "effector_x",
            "effector_y",
            "effector_z",
            "effector_qx",
            "effector_qy",
            "effector_qz",
            "effector_qw",
        ),
        *("finger_left", "finger_right"),
    )
    expected = {
        "effector_x": seen["robot0_eef_pos"],
        "effector_qx": seen["robot0_eef_quat"],
        "finger_left": seen["robot0_gripper_qpos"],
        "effector_vx": stock.sim.data.get_site_xvelp("gripper0_grip_site"),
        "joint_1": seen["robot0_joint_pos"],
        "joint_1_v": seen["robot0_joint_vel"],
        "wine_bottle_1_x": seen["wine_bottle_1_pos"],
        "wine_bottle_1_qx": seen["wine_bottle_1_quat"],
    }
    for first, values in expected.items():
        start = fields.index(first)
        np.testing.assert_allclose(state[start : start + len(values)], values, atol=1e-6, err_msg=first)


def test_fixtures_lie_where_stock_puts_them_when_a_drawer_starts_open(shared):
    env = shared("libero_90/0")
    env.reset(seed=11, options={"init_state": 2})
    (model, data), (their_model, their_data) = physics(env), physics(Stock("libero_90/0").start(11, 2))
    np.testing.assert_array_equal(model.body_pos, their_model.body_pos)
    np.testing.assert_allclose(data.qpos, their_data.qpos, atol=1e-6)


def test_published_separation(shared, task):
    env = shared(task)
    env.reset(seed=SEEDS[task], options={"init_state": 0})
    start, ends = wp.snapshot(env), []
    for action in REFERENCE_ACTIONS:
        wp.restore(env, start)
        ends.append([env.step(action)[0][:3] for _ in range(8)][-1])
    separation = np.mean([np.linalg.norm(a - b) for a, b in itertools.combinations(ends, 2)])
    assert separation == pytest.approx(PUBLISHED_SEPARATIONS[task], rel=0.01)


def test_images_and_trails_fall_where_stocks_do(shared, task):
    env, stock = shared(task), Stock(task, cameras=True).start(SEEDS[task], 1)
    env.reset(seed=SEEDS[task], options={"init_state": 1})
    next(phase for phase, _ in expert_steps(env) if phase in ("carry", "pull"))
    base, data = env.unwrapped, physics(env)[1]
    stock.regenerate_obs_from_state(np.concatenate([[0.0], data.qpos, data.qvel]))
    for ours, theirs in (("agentview", "agentview"), ("wrist", "robot0_eye_in_hand")):
        expected = stock.sim.render(256, 256, camera_name=theirs)[::-1]
        np.testing.assert_array_equal(base.draw_states(base.state, (256, 256), (ours,)), expected)
    # MuJoCo's camera looks along −z, with y up.
    seen = stock.sim.data.get_camera_xmat("agentview").T @ (
        base.state[:3] - stock.sim.data.get_camera_xpos("agentview")
    )
    pixel = 128 + 128 / np.tan(np.radians(22.5)) * seen[:2] * [1, -1] / -seen[2]
    np.testing.assert_allclose(base._pixel_paths(base.state[None], (256, 256)), [[pixel]], atol=1e-3)
    stock.close()


def test_images_are_stocks_turned_upright(shared):
    mover, env = shared("spatial-task0"), shared("spatial-task0", obs_type="pixels_state")
    mover.reset(seed=42, options={"init_state": 1})
    next(phase for phase, _ in expert_steps(mover) if phase == "carry")
    seen = wp.restore(env, wp.snapshot(mover))
    stock = Stock("spatial-task0", cameras=True).start(42, 1)

    def stock_image(camera):
        data = physics(env)[1]
        stock.regenerate_obs_from_state(np.concatenate([[0.0], data.qpos, data.qvel]))
        return stock.sim.render(256, 256, camera_name=camera)[::-1]

    np.testing.assert_array_equal(seen["agentview"], stock_image("agentview"))
    np.testing.assert_array_equal(seen["wrist"], stock_image("robot0_eye_in_hand"))

    # LIBERO lights the burner by the knob's angle. Ours is drawn first, which stock's context must survive.
    physics(env)[1].joint("flat_stove_1_button").qpos = 1.0
    lit = env.step(np.zeros(7))[0]["agentview"]
    np.testing.assert_array_equal(lit, stock_image("agentview"))
    stock.close()
