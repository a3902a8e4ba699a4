"""The goals suite. `Walk` moves a tenth of its action, so every pair is known by hand."""

import json

import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, FIXTURES, POINTMASS, Model, Walk, findings, gliding

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM

NEAR = {"state": 0.05}


def episode(seed, *actions, **more):
    return {"seed": seed, "actions": np.array(actions, dtype=float)[:, None], **more}


def start_of(seed):
    return np.random.default_rng(seed).normal()


class Drifting(Walk):
    def step(self, action):
        return super().step(action + 0.5)


def test_a_goal_is_the_state_so_many_steps_later():
    goals = wp.Goals.collect(Walk(), episodes=[episode(3, 1, 1, 0.5)], pairs=1, ahead=3, tolerance=NEAR)
    log = wp.record(Walk(), goals)
    assert (log.context.state[0, 0], log.context.goal[0, 0]) == pytest.approx((start_of(3), start_of(3) + 0.25))
    assert log.actions[0, log.returns[0].argmax(), :, 0].tolist() == [1, 1, 0.5]
    assert log.returns[0] == pytest.approx(-np.abs(0.1 * log.actions[0].sum(axis=(1, 2)) - 0.25))


def test_pairs_that_would_inflate_success_are_dropped_and_counted():
    # With the drift: back where it began; as the no-op goes; backwards; too short; and not what was recorded.
    given = [
        episode(0, -1, 0),
        episode(1, 0.5, -0.5),
        episode(2, -1, -1),
        episode(3, 1),
        episode(4, -1, -1, observations=np.zeros((3, 1))),
    ]
    with pytest.raises(
        wp.WamprobeError,
        match=r"only 1 of 2 .*1 already solved, 1 solved by the no-op, \d+ too short, 1 not reproduced",
    ):
        wp.Goals.collect(Drifting(), episodes=given, pairs=2, ahead=2, tolerance=NEAR)
    kept = wp.Goals.collect(Drifting(), episodes=given, pairs=1, ahead=2, tolerance=NEAR)
    assert wp.record(Drifting(), kept).context.state[0, 0] == start_of(2)
    result = wp.evaluate_closed_loop([], Drifting(), suite=kept, controls=["no-op"])
    assert result.table.closed_loop_success.tolist() == [0]
    assert "dropped:" in repr(result)


def test_recorded_observations_that_match_are_accepted():
    seen = start_of(5) + np.array([[0], [0.1], [0.2]], np.float32)
    assert wp.Goals.collect(Walk(), episodes=episode(5, 1, 1, observations=seen), pairs=1, ahead=2).tolerance == {
        "state": 0.05
    }


def test_a_policys_goals_lie_along_its_episodes():
    env = gym.wrappers.TimeLimit(Walk(), 40)
    log = wp.record(env, "goals", 3, policy=lambda observation: np.array([-0.4]))
    assert (log.context.goal - log.context.state)[:, 0] == pytest.approx([-1] * 3)
    assert len(set(log.context.elapsed)) > 1


def test_saved_goals_give_the_same_contexts_whatever_is_observed(tmp_path):
    goals = wp.Goals.collect(BLOCKPUSH, pairs=4, ahead=6, seed=1)
    goals.save(path := tmp_path / "goals.json")
    first, again = wp.record(BLOCKPUSH, goals), wp.record(BLOCKPUSH, path, env_kwargs={"obs_type": "pixels"})
    assert first.fingerprint == again.fingerprint
    assert (
        wp.record(BLOCKPUSH, wp.Goals.collect(BLOCKPUSH, pairs=2, ahead=6, seed=1)).fingerprint == first[:2].fingerprint
    )
    assert wp.Goals.load(path).dropped == goals.dropped


def test_the_fixture_opens():
    log = wp.record(Walk(), FIXTURES / "v2/goals.json")
    assert log.context.goal[0, 0] == pytest.approx(start_of(3) + 0.25)


def test_goals_of_other_physics_or_an_altered_file_are_refused(tmp_path):
    with pytest.raises(wp.WamprobeError, match="lead elsewhere in this env"):
        wp.record(Drifting(), FIXTURES / "v2/goals.json")
    with pytest.raises(wp.WamprobeError, match="states of 1 numbers"):
        wp.record(POINTMASS, FIXTURES / "v2/goals.json")
    (path := tmp_path / "goals.json").write_text(
        json.dumps(json.loads((FIXTURES / "v2/goals.json").read_text()) | {"ahead": 2})
    )
    with pytest.raises(wp.WamprobeError, match="checksum"):
        wp.Goals.load(path)


@pytest.mark.parametrize("env", [POINTMASS, "Pendulum-v1"])
def test_the_goal_image_shows_the_goal_state_and_survives_storage(env, tmp_path):
    log, seen = wp.record(env, wp.Goals.collect(env, pairs=2, ahead=3), output=tmp_path), []
    model = Model(
        lambda context, actions, seeds: (
            seen.append(context)
            or {"frames": np.broadcast_to(context.goal_image[:, None, None], (*actions.shape[:3], 64, 64, 3))}
        ),
        outputs="frames",
        inputs="goal_image",
    )
    wp.evaluate(model, tmp_path)
    recorded = log.returns.argmax(axis=1)
    wp.record(env, wp.Goals.collect(env, pairs=2, ahead=3), output=tmp_path, image_size=(64, 64))
    with np.load(next(tmp_path.glob("truth/*.npz"))) as truth:
        assert np.array_equal(seen[0].goal_image, truth["future_frames"][[0, 1], recorded, -1])
    stored = wp.BranchLog.load(tmp_path)
    assert stored.task.success(stored.states[[0, 1], recorded, -1], stored.context.goal).all()
    assert not stored.task.success(stored.context.state, stored.context.goal).any()


def test_the_jepa_preset():
    shapes = []
    exact = gliding()
    model = Model(
        lambda context, actions, seeds: (
            shapes.append(actions.shape[1:])
            or {"states": np.clip(exact.predict(context, actions, seeds)["states"], -2, 2)}
        )
    )
    result = wp.evaluate_closed_loop(model, POINTMASS, episodes=4, preset="jepa", keep_trajectories=True)
    assert set(shapes) == {(300, 25, 2)}
    assert result.table.model_calls["model"] in (31, 38.75, 46.5, 54.25, 62)
    assert result.table.closed_loop_success[["model", "no-op"]].tolist() == [1, 0]
    assert result.trajectories.step.max() == 50


def test_a_diagnosis_on_goals_names_a_miswired_model():
    goals = wp.Goals.collect(POINTMASS, pairs=24, ahead=6)
    result = wp.diagnose([gliding(), gliding(-0.25, "backwards")], POINTMASS, CEM(samples=32, horizon=4), suite=goals)
    assert result.verdicts.useful[["glide", "backwards"]].tolist() == ["no fault found", "fails"]
    assert result.causes.cause[0] == "wiring"
    assert findings(result, "backwards")


def test_the_commands_take_goals(command, tmp_path):
    wp.Goals.collect(POINTMASS, pairs=10, ahead=4).save(tmp_path / "pairs.json")
    (tmp_path / "mine.py").write_text(
        "import wamprobe_gym as wp\nmodel = wp.from_step(lambda s, a: s + 0.25 * a, 'mine')"
    )
    for line in (
        "evaluate --closed-loop --controls no-op",
        "evaluate --closed-loop --preset jepa --episodes 2",
        "diagnose",
    ):
        status, printed, _ = command(
            f"{line} --benchmark pointmass --model mine.py:model --suite pairs.json --output {len(line)}"
        )
        assert (status, "10 pairs from random play, 4 steps apart" in " ".join(printed.split())) == (0, True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"episodes": []}, "no episodes"),
        ({"episodes": [[1, 2]]}, "must be a dict"),
        ({"episodes": [{"actions": [[1]]}]}, "neither a seed nor options"),
        ({"episodes": [{"seed": 0, "actions": [[1, 2]]}]}, r"episode 0 can't be used.*\[H, 1\]"),
        ({"episodes": [episode(0, 1, observations=np.zeros((2, 5)))], "ahead": 1}, r"shape \[5\]"),
        ({"episodes": [episode(0, 1)], "policy": len}, "not both"),
        ({"tolerance": 0.1}, "dict of distances"),
        ({"tolerance": {"objcet": 0.1}}, "unknown group or field"),
        ({"tolerance": {"state": 0}}, "above 0"),
        ({"pairs": 0}, "pairs must be"),
    ],
)
def test_bad_arguments_are_refused(given, message):
    with pytest.raises(wp.WamprobeError, match=message):
        wp.Goals.collect(Walk(), **given)


def test_more_episodes_than_goals_are_refused():
    with pytest.raises(wp.WamprobeError, match="one for each goal"):
        wp.evaluate_closed_loop([], Walk(), episodes=2, suite=FIXTURES / "v2/goals.json")


def test_options_that_the_env_ignores_are_refused_and_those_that_it_reads_are_used():
    given = {"options": {"state": [0.5, 0.0]}, "actions": [[1, 0]]}
    with pytest.raises(wp.WamprobeError, match=r"options \['state'\] make no difference"):
        wp.Goals.collect(Walk(), episodes=given | {"actions": [[1]]}, pairs=1, ahead=1)
    goals = wp.Goals.collect(POINTMASS, episodes=given, pairs=1, ahead=1)
    assert wp.record(POINTMASS, goals).context.goal.tolist() == [[0.75, 0]]


def test_goals_are_played_again_under_a_normaliser_that_still_learns():
    env = gym.wrappers.NormalizeObservation(Walk())
    goals = wp.Goals.collect(env, pairs=2)
    assert np.array_equal(wp.record(env, goals).context.goal, wp.record(env, goals).context.goal)
    assert env.update_running_mean


def test_actions_on_another_scale_are_warned_of():
    with pytest.warns(UserWarning, match="50% of the numbers"):
        wp.Goals.collect(Walk(), episodes=episode(0, 200, 1), pairs=1, ahead=2)
