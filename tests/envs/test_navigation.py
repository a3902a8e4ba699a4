"""Navigation's geometry, suites and protocol. Whatever draws is tested in tests/heavy."""

import json
import math
from itertools import groupby, pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import wamprobe_gym as wp
from wamprobe_gym.envs.navigation.layout import layout_of
from wamprobe_gym.envs.navigation.proposals import Wanderer
from wamprobe_gym.envs.navigation.routes import distance, fewest_actions
from wamprobe_gym.planners import DistinctProposals, FixedCandidates

ENV, BLIND = "wamprobe/ImageGoalNav-v0", {"obs_type": "state"}
PROTOCOL = {"preset": "world-in-world", "env_kwargs": BLIND}


def placed(state, goal, **kwargs):
    env = gym.make(ENV, **BLIND, **kwargs)
    env.reset(options={"state": state, "goal": goal})
    return env


def test_it_is_an_ordinary_env_with_exact_snapshots():
    check_env(gym.make(ENV, **BLIND).unwrapped, skip_render_check=True)
    wp.check_snapshot(gym.make(ENV, **BLIND))
    envs = gym.make_vec(ENV, 2, **BLIND)
    assert envs.reset(seed=0)[0].shape == (2, 7)


def test_the_moves_are_the_protocols():
    env = placed([1.5, 1.5, 0], [1.5, 2.5, 0, 0])
    seen = [env.step(action)[0][:3] for action in (0, 1, 2, 2)]
    assert np.allclose(seen, [[1.7, 1.5, math.radians(degrees)] for degrees in (0, 22.5, 0, -22.5)])


def test_a_step_into_a_wall_is_not_taken():
    env = placed([0.5, 1.5, math.pi], [1.5, 1.5, 0, 0])
    assert [round(env.step(0)[0][0], 9) for _ in range(3)] == [0.3, 0.3, 0.3]


def test_the_episode_ends_within_half_a_metre():
    env = placed([1.1, 1.5, 0], [2.05, 1.5, 3, 0])
    outcomes = [env.step(0)[1:] for _ in range(3)]
    assert [(round(reward, 6), ended, info["is_success"]) for reward, ended, _, info in outcomes] == [
        (0.2, False, False),
        (0.2, False, False),
        (0.2, True, True),
    ]
    assert not placed([1.5, 1.5, 0], [2.05, 1.5, 3, 0], terminate_on_success=False).step(0)[2]


def test_the_distance_goes_round_a_wall():
    """Two points face each other across the wall between the southern rooms, a metre south of its door."""
    number, door = next((n, d) for n in range(99) for d in layout_of(n).doors if d.rooms == (0, 1) and d.begins > 1.8)
    wall, y = layout_of(number).rooms[0].east, door.begins - 0.7
    # Each half is a tangent to the circle round the door post, and an arc. They join across the wall.
    away = math.hypot(0.5, 0.7)
    half = math.sqrt(away**2 - 0.2**2) + 0.2 * (math.atan2(0.7, 0.5) + math.asin(0.2 / away))
    found = distance(np.array([wall - 0.5, y, 0]), np.array([wall + 0.7, y, 0, number]))
    assert found == pytest.approx(2 * half + 0.2, abs=0.1)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.lists(st.sampled_from([0, 0, 0, 1, 2]), min_size=30, max_size=30))
def test_no_step_gains_much_more_than_its_length_and_branches_agree_with_steps(seed, actions):
    env = wp.wrappers.CounterfactualWrapper(gym.make(ENV, **BLIND))
    observation, info = env.reset(seed=seed)
    assert 1.5 <= info["distance"] <= 4.5
    assert info["distance"] >= math.dist(observation[:2], observation[3:5]) - 1e-6
    branch = env.fork([actions], log=False)
    for step, action in enumerate(actions):
        observation, reward, ended, _, _ = env.step(action)
        assert abs(reward) <= 0.25
        assert np.array_equal(branch.states[0, step], observation[:3])
        assert (branch.rewards[0, step], branch.terminated[0, step]) == (reward, ended)
        if ended:
            break


@pytest.mark.parametrize(("degrees", "fewest"), [(0, 5), (-22.5, 6), (90, 9)])
def test_the_fewest_actions_count_turns(degrees, fewest):
    """From 1.45 m, five steps do. With a turn too few, the path passes the goal at 0.55 m."""
    state, goal = np.array([1.05, 1.6, math.radians(degrees)]), np.array([2.5, 1.6, 0, 0])
    assert fewest_actions(state, goal) == fewest


@pytest.mark.parametrize("action", [3, -1, 0.5, math.nan, "left", [0, 1]])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env = placed([1.5, 1.5, 0], [1.5, 2.5, 0, 0]).unwrapped
    with pytest.raises(wp.WamprobeError, match="action"):
        env.step(action)
    assert env.state.tolist() == [1.5, 1.5, 0]


def test_layouts_can_be_held_out():
    env = gym.make(ENV, layouts=[5, 77], **BLIND)
    assert {env.reset(seed=seed)[0][-1] for seed in range(12)} == {5, 77}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": [1.5, 1.5, 0]}, "needs a goal"),
        ({"goal": [0.05, 1.5, 0, 0]}, "not on the free floor"),
        ({"goal": [1.5, 1.5, 0, 0.5]}, "layout must be a whole number"),
        ({"goal": [1.5, 1.5, 0, 0], "state": [math.nan, 1, 0]}, "not on the free floor"),
        ({"goal": [1.5, 1.5]}, "must be 4 numbers"),
    ],
)
def test_a_bad_start_is_refused(options, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        gym.make(ENV, **BLIND).reset(options=options)


def ghost(states, actions):
    """It walks through walls."""
    goes, (x, y, heading) = 0.2 * (actions == 0), states.T
    turned = heading + math.pi / 8 * ((actions == 1) * 1.0 - (actions == 2))
    return np.c_[x + goes * np.cos(heading), y + goes * np.sin(heading), turned]


def test_the_suites_catch_a_model_that_walks_through_walls(tmp_path):
    walls = wp.record(ENV, suite="walls", contexts=12, env_kwargs=BLIND)
    straight_on = walls.states[:, 0]
    assert (straight_on[:, -1] == straight_on[:, -2]).all()
    walls.save(tmp_path / "walls")
    model = wp.from_step(ghost, "ghost")
    assert wp.evaluate(model, tmp_path / "walls").table.state_fde_position["ghost"] > 0.2
    phases = (
        wp.evaluate(model, ENV, contexts=30, env_kwargs=BLIND).per_context.groupby("phase").state_fde_position.mean()
    )
    assert len(phases) == 3
    assert phases["facing a wall"] > 3 * phases["goal in this room"]


class Listener:
    capabilities = wp.ModelCapabilities("listener", outputs=("scores",), history=5)

    def __init__(self):
        self.heard = []

    def predict_future(self, context, actions, *, seeds):
        self.heard += zip(context.elapsed.tolist(), context.actions.tolist(), actions.tolist(), strict=True)
        return wp.Prediction(scores=np.zeros(actions.shape[:2]))


def test_the_presets_proposals_and_decisions():
    wp.evaluate_closed_loop(listener := Listener(), ENV, episodes=3, controls=(), **PROTOCOL)
    assert {elapsed for elapsed, _, _ in listener.heard} == set(range(0, 60, 3))
    longest = 0
    for elapsed, past, proposals in listener.heard:
        assert np.shape(proposals) == (3, min(5, 60 - elapsed))
        assert len(set(map(tuple, proposals))) == 3
        for moves in (past + proposal for proposal in proposals):
            assert {1, 2} not in map(set, pairwise(moves))
            longest = max(longest, *(len(list(run)) * bool(move) for move, run in groupby(moves)))
    assert longest == 4


class Straight(gym.Wrapper):
    """Steps 3 and 4 are the ones within reach of the goal, or with `lead` more to walk, later ones."""

    def __init__(self, lead):
        super().__init__(gym.make(ENV, **BLIND))
        self.start = [1.3 - 0.2 * lead, 1.2, 0]

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"state": self.start, "goal": [2.0, 1.67, 0, 0]})


@pytest.mark.parametrize(("lead", "success"), [(0, 1), (1, 0), (2, 1)])
def test_the_preset_tests_success_only_between_decisions(lead, success):
    options = {"planner": FixedCandidates([[0] * 5]), "episodes": 1, "controls": ()}
    model = wp.from_step(ghost)
    assert wp.evaluate_closed_loop(model, Straight(lead), **options).table.closed_loop_success.item() == 1
    table = wp.evaluate_closed_loop(model, Straight(lead), preset="world-in-world", **options).table
    assert table.closed_loop_success.item() == success


def test_spl_and_the_scorecard(tmp_path):
    planner = DistinctProposals(Wanderer(), samples=3, horizon=5)
    model, options = wp.from_step(ghost, "ghost"), {"keep_trajectories": True, "controls": ("policy-alone",)}
    result = wp.evaluate_closed_loop(model, ENV, planner, 10, **options, **PROTOCOL)
    env, terms = gym.make(ENV, **BLIND).unwrapped, []
    for _, steps in result.trajectories.query("model_id == 'ghost'").groupby("context_id"):
        env.reset(seed=int(steps.seed.iloc[0]))
        fewest, taken = fewest_actions(env.state, env.goal), len(steps) - 1
        has_arrived = distance(steps[["x", "y", "heading"]].to_numpy()[-1], env.goal) <= 0.5
        assert taken >= fewest or not has_arrived
        terms.append(has_arrived * fewest / max(taken, fewest))
    row = result.table.loc["ghost"]
    assert 0 < row.spl < row.closed_loop_success
    assert row.spl == pytest.approx(np.mean(terms))
    assert "SPL" in str(result)

    result.save(tmp_path / "run")
    wp.scorecard(tmp_path / "run").save(tmp_path / "card")
    rows = map(json.loads, (tmp_path / "card/raw_metric_table.jsonl").read_text().splitlines())
    scores = {each["metric_id"]: each for each in rows if each["score"] is not None}
    assert "robotic_manipulation_success_rate" not in scores
    for name, value in (("success_rate", row.closed_loop_success), ("spl", row.spl)):
        assert scores[f"image_goal_navigation_{name}"]["score"] == pytest.approx(value)
        assert scores[f"image_goal_navigation_{name}"]["components"]["leaderboard_comparable"] is False


def test_an_episode_toward_a_goal_state_goes_on_past_the_envs_own_goal():
    result = wp.evaluate_closed_loop([], ENV, episodes=6, suite="goals", stop_at_success=True, env_kwargs=BLIND)
    assert result.table.closed_loop_success["oracle-simulator"] >= 0.8
    assert "spl" not in result.table


@pytest.mark.parametrize("env", ["wamprobe/PointMass-v0", "CartPole-v1"])
def test_the_preset_is_refused_on_an_env_with_other_moves(env):
    with pytest.raises(wp.WamprobeError, match=r"the preset 'world-in-world' proposes actions in Discrete\(3\)"):
        wp.evaluate_closed_loop([], env, preset="world-in-world", episodes=1)
