"""Scores, experts and the proposal policy. `sweep.py experts` runs all 50 init states."""

import numpy as np
import pytest
from libero_support import expert_steps, solves

from wamprobe_gym.simulation.stepping import SteppingSimulator


def test_the_expert_solves_and_the_score_tracks_it(shared, task):
    env = shared(task)
    spec, solved = env.unwrapped.task_spec, []
    for init_state in range(0, 50, 5):
        states, by_libero = solves(env, init_state)
        solved.append(by_libero)
        goal = env.unwrapped.goal
        # The episode ends when LIBERO's own test first passes, so the pure one must agree at every step.
        assert spec.success(states, goal).tolist() == [False] * (len(states) - 1) + [by_libero]
        scores = spec.score(states, goal)
        assert ((scores > 0) & (scores < 1) | spec.success(states, goal) & (scores == 1)).all()
        assert (scores[8:] > scores[:-8]).mean() > 0.9
    assert np.mean(solved) >= 0.9


def test_judging_takes_any_axes_and_any_finite_state(shared, task):
    env = shared(task)
    env.reset(seed=0)
    spec, state, goal = env.unwrapped.task_spec, env.unwrapped.state, env.unwrapped.goal
    states = np.stack([state, spec.solved(state, goal), np.zeros_like(state), state * -1e3]).reshape(2, 2, -1)
    scores = spec.score(states, np.broadcast_to(goal, (2, 1, len(goal))))
    np.testing.assert_allclose(scores.ravel(), [spec.score(each, goal) for each in states.reshape(4, -1)])
    assert np.isfinite(scores).all()
    assert spec.success(states[0], goal).tolist() == [False, True]
    assert scores[0, 1] == 1.0


@pytest.mark.parametrize(
    ("name", "moved"),
    [("object-task0", "alphabet_soup_1_joint0"), ("goal-task0", "wooden_cabinet_1_middle_level")],
)
def test_success_is_liberos_at_the_edges(shared, name, moved):
    env = shared(name)
    env.reset(seed=0)
    world, random, verdicts = env.unwrapped._world, np.random.default_rng(0), []
    data = world.scene.data
    for _ in range(300):
        if name == "goal-task0":
            data.joint(moved).qpos = random.uniform(-0.16, -0.12)
        else:
            basket = data.joint("basket_1_joint0").qpos
            basket[3:] = random.normal([0.7, 0.0, 0.0, 0.7], 0.1)
            data.joint(moved).qpos[:3] = basket[:3] + random.uniform([-0.08, -0.08, -0.03], [0.08, 0.08, 0.16])
        state = world.layout.read()
        verdicts.append(world.scene.stock._check_success())
        assert env.unwrapped.task_spec.success(state, env.unwrapped.goal) == verdicts[-1]
    assert 0.1 < np.mean(verdicts) < 0.9


def test_dropping_the_can_lowers_the_score(shared):
    env = shared("object-task0")
    env.reset(seed=0)
    base, steps = env.unwrapped, expert_steps(env)
    for _ in range(55):
        phase, _ = next(steps)
    assert phase == "carry"
    held = base.task_spec.score(base.state, base.goal)
    for _ in range(8):
        env.step([0, 0, 0, 0, 0, 0, -1])
    assert base.task_spec.score(base.state, base.goal) < held - 0.1


def test_proposals_depend_on_their_own_context_and_seed_alone(shared, task):
    simulator = SteppingSimulator(shared(task))
    spec = simulator.task
    starts = simulator.reset(np.array([0, 0, 1]), 1)
    context = starts.context(spec, np.array(list("abc")), np.zeros((3, 7)), 1)
    chunks = spec.policy.predict_action(context, seeds=np.array([5, 6, 5]))
    assert chunks.shape == (3, 8, 7)
    assert np.abs(chunks).max() <= 1
    assert np.abs(chunks[0] - chunks[1]).max() > 0.1
    np.testing.assert_array_equal(spec.policy.predict_action(context[2:], seeds=np.array([5])), chunks[2:])
