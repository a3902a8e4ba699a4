"""`from_recurrent`: what a belief is told, and when."""

import gymnasium as gym
import pandas as pd
import pytest
from support import POINTMASS, dynamics, findings

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM
from wamprobe_gym.wrappers import ClosedLoopWrapper

OCCLUDED = "wamprobe/OccludedObject-v0"
MOVE = dynamics("OccludedObject")


class Tracker:
    """Its belief is the state. Two sightings in a row give the velocity, and behind the screen it reckons."""

    def __init__(self, forgets=False):
        self.forgets, self.begun, self.updated = forgets, 0, 0

    def begin(self, seen):
        self.begun += len(seen)
        return seen.astype(float)

    def update(self, belief, actions, seen):
        self.updated += len(seen)
        if self.forgets:
            return seen.astype(float)
        after, in_sight = MOVE(belief, actions), seen[:, 6] > 0.5
        twice = in_sight & (belief[:, 6] > 0.5)
        after[twice, 4:6] = seen[twice, 2:4] - belief[twice, 2:4]
        after[in_sight, 2:4], after[:, 6:] = seen[in_sight, 2:4], seen[:, 6:]
        return after

    def model(self, name="tracker", **declared):
        return wp.from_recurrent(self.begin, self.update, MOVE, lambda belief: belief, name, **declared)


@pytest.mark.parametrize("prefix", [1, 2])
def test_a_belief_alone_solves_occluded_object_with_one_update_for_each_step(prefix):
    tracker = Tracker()
    models = [tracker.model(), Tracker(forgets=True).model("forgetful")]
    loop = wp.evaluate_closed_loop(models, OCCLUDED, episodes=20, execute_prefix=prefix, controls=())
    assert loop.table.closed_loop_success["tracker"] >= 0.95
    assert loop.table.closed_loop_success["forgetful"] <= 0.4
    # Of the 20 steps, those after the last decision are never taken in.
    assert (tracker.begun, tracker.updated) == (20, 20 * (20 - prefix))


def test_in_open_loop_it_has_the_episode_so_far_whatever_the_batches():
    models = [Tracker().model(), Tracker().model("by threes", batch_size=3), Tracker(forgets=True).model("forgetful")]
    result = wp.evaluate(models, OCCLUDED, contexts=30)
    assert result.table.state_fde_object["tracker"] < 1e-5
    assert result.table.state_fde_object["forgetful"] > 0.1
    pd.testing.assert_series_equal(result.table.iloc[0], result.table.iloc[1], check_names=False)
    assert findings(result, "tracker") == set()


def odometer(**declared):
    """It looks only at an episode's start, so a missed, repeated or foreign update leaves it in the wrong place."""
    move = dynamics("PointMass")
    return wp.from_recurrent(
        lambda seen: seen[:, :2],
        lambda belief, actions, seen: move(belief, actions),
        move,
        lambda belief: belief,
        **declared,
    )


@pytest.mark.parametrize("suite", ["random", "challenge", "reference"])
def test_every_action_of_the_episode_is_taken_in_once(suite):
    assert wp.evaluate(odometer(), POINTMASS, contexts=12, suite=suite).table.state_fde.item() < 1e-5


def test_episodes_that_end_at_different_steps_keep_their_own_beliefs():
    options = {"episodes": 8, "stop_at_success": True, "controls": ()}
    loop = wp.evaluate_closed_loop(odometer(), POINTMASS, CEM(samples=32), **options)
    assert loop.per_context.steps_to_success.nunique() > 2
    assert loop.table.trace_consistency.item() == pytest.approx(1, abs=1e-4)


def test_the_wrapper_begins_a_new_belief_at_each_reset():
    tracker = Tracker()
    env = ClosedLoopWrapper(gym.make(OCCLUDED), tracker.model())
    for seed in (0, 1):
        env.reset(seed=seed)
        for _ in range(20):
            env.cycle()
        assert env.decisions[-1].observed_states[-1, 7] == 1
    assert (tracker.begun, tracker.updated) == (2, 2 * 19)


def test_a_log_that_is_too_short_says_what_to_do():
    log = wp.record(POINTMASS, contexts=12, suite="random")
    with pytest.raises(wp.WamprobeError, match=r"takes in whole episodes.*from_recurrent\(history="):
        wp.evaluate(odometer(), log)
    assert wp.evaluate(odometer(history=1), log).table.state_fde.item() < 1e-5


def test_diagnose_finds_the_wiring_of_a_recurrent_model():
    move = dynamics("PointMass")
    backwards = wp.from_recurrent(
        lambda seen: seen[:, :2], lambda _, __, seen: seen[:, :2], lambda at, push: move(at, -push), lambda at: at
    )
    assert wp.diagnose(backwards, POINTMASS, CEM(samples=32), 12, contexts=12).causes.cause[0] == "wiring"


@pytest.mark.parametrize(
    ("declared", "cause"),
    [({"frame_skip": 2}, "no frame_skip"), ({"outputs": ("latents",), "goal_distance": True}, "a goal has no past")],
)
def test_what_a_belief_cannot_do_is_refused(declared, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        odometer(**declared)
