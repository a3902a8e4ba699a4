"""One outlying candidate or context must not speak for the rest."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import POINTMASS, Model, Walk, findings, glide, gliding

import wamprobe_gym as wp
from wamprobe_gym.core.choice import favourites, tie_ranges
from wamprobe_gym.planners import CEM, MPPI, RandomShooting
from wamprobe_gym.wrappers import CounterfactualWrapper


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=8), st.floats(-1e30, -1e7), st.sampled_from([0, 1e-5]))
def test_a_further_candidate_changes_no_tie(values, outlier, resolution):
    alone, joined = np.array(values), np.array([*values, outlier])
    assert np.array_equal(tie_ranges(alone, resolution), np.array(tie_ranges(joined, resolution))[:, :-1])
    best = favourites(alone, resolution, np.zeros(len(alone), dtype=bool))
    assert favourites(joined, resolution, np.zeros(len(joined), dtype=bool)).tolist() == [*best, False]


def forks_with_a_crash(penalty):
    env, rng = CounterfactualWrapper(gym.wrappers.TimeLimit(Walk(crash=penalty), 20)), np.random.default_rng(0)
    for seed in range(12):
        env.reset(seed=seed)
        env.fork(np.concatenate([[[[1.0]]], rng.uniform(-0.9, 0.9, (15, 1, 1))]))
    return env.log


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(("sign", "accuracy"), [(-1, 15 / 120), (1, 1)])
def test_a_crash_penalty_or_a_veto_ties_no_other_pair(sign, accuracy, offset):
    def vetoing(context, actions, seeds):
        return {"scores": np.where(actions[:, :, 0, 0] == 1, -1e9, offset + sign * actions[:, :, 0, 0])}

    result = wp.evaluate(Model(vetoing, outputs="scores"), forks_with_a_crash(1e7))
    assert result.table.candidate_ranking_pairwise_accuracy.item() == pytest.approx(accuracy)
    assert findings(result, "model") == ({"poor_ranking"} if sign < 0 else set())


@pytest.mark.parametrize("planner", [CEM(), MPPI(), RandomShooting()])
@pytest.mark.parametrize("lost", [slice(5, 6), slice(None, None, 2)])
@pytest.mark.parametrize(("value", "mode"), [(1e9, "raise"), (np.nan, "diverge")])
def test_planners_get_past_candidates_that_diverge(planner, lost, value, mode):
    def predict(context, actions, seeds):
        states = glide(context, actions)
        states[:, lost] = value
        return {"states": states}

    table = wp.evaluate_closed_loop(Model(predict), POINTMASS, planner, 10, controls=(), non_finite=mode).table
    assert table.closed_loop_success.item() >= 0.9
    assert mode == "raise" or table.divergence.item() == 1


def blown_up(ids, speed=0.25, factor=1.0, offset=0.0):
    def predict(context, actions, seeds):
        states, rows = glide(context, actions, speed), np.isin(context.ids, ids)
        states[rows] = states[rows] * factor + offset
        return {"states": states}

    return Model(predict)


@pytest.mark.parametrize("count", [1, 12, 60])
@pytest.mark.parametrize("how", [{"offset": 1e30}, {"offset": 100}, {"factor": -1e6}, {"offset": np.nan}])
@pytest.mark.parametrize(("speed", "others"), [(0.25, set()), (0.125, {"wrong_magnitude", "wrong_effect"})])
def test_divergence_is_named_and_neither_hides_nor_adds_a_finding(challenge, count, how, speed, others):
    log = challenge("PointMass")
    result = wp.evaluate(blown_up(log.ids[:count], speed, **how), log, non_finite="diverge", by_step=False)
    assert findings(result, "model") == {"diverges", *others}
    assert result.per_context.query("divergence == 1").context_id.tolist() == log.ids[:count].tolist()
    assert f"in {count} of 120 contexts: {min(log.ids[:count])}" in result.findings.message[0]


def test_a_rollout_that_diverges_in_every_context_still_leaves_the_bounded_metrics(challenge, tmp_path):
    def backwards(context, actions, seeds):
        states = glide(context, actions, -0.25)
        states[:, 3] = 1e30
        return {"states": states}

    result = wp.evaluate(Model(backwards), challenge("PointMass"))
    assert {"diverges", "wrong_direction", "poor_ranking"} <= findings(result, "model")
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).findings.equals(result.findings)


def test_a_non_finite_context_has_no_other_metric_and_is_never_cached_as_fine(challenge, tmp_path):
    log = challenge("PointMass")
    model = blown_up(log.ids[:3], offset=np.inf)
    model.capabilities = wp.ModelCapabilities("model", revision="1")
    result = wp.evaluate(model, log, non_finite="diverge", cache_dir=tmp_path / "cache")
    assert result.intervals.set_index("metric").contexts[["state_fde", "divergence"]].tolist() == [117, 120]
    with pytest.raises(wp.ModelError, match="set non_finite to 'diverge'"):
        wp.evaluate(model, log, cache_dir=tmp_path / "cache")
    nothing = wp.evaluate(blown_up(log.ids, offset=np.nan), log, non_finite="diverge")
    nothing.save(tmp_path / "run")
    assert findings(nothing, "model") == {"diverges"}


@pytest.mark.parametrize("output", ["latents", "rewards", "scores"])
def test_other_outputs_diverge_too(output):
    log = wp.record(gym.wrappers.TimeLimit(Walk(), 20), contexts=20, horizon=2)

    def predict(context, actions, seeds):
        path = glide(context, actions, 0.1) + 1e30 * np.isin(context.ids, log.ids[:2])[:, None, None, None]
        return {output: {"latents": path, "rewards": path[..., 0], "scores": -path[..., -1, 0]}[output]}

    model = Model(predict, outputs=output)
    model.encode = lambda observations: observations
    assert wp.evaluate(model, log).table.divergence.item() == 0.1


def test_a_poor_model_is_not_called_divergent(challenge):
    assert wp.evaluate(gliding(-1.0), challenge("PointMass")).table.divergence.item() == 0


def test_a_true_branch_that_flies_off_leaves_the_others_apart():
    class Cliff(Walk):
        def step(self, action):
            self.x += 1e12 * (action[0] == 1)
            return super().step(action)

    env = CounterfactualWrapper(Cliff())
    for seed in range(8):
        env.reset(seed=seed)
        env.fork(np.array([1, 0.1 * seed, -0.5, -0.7])[:, None, None])
    table = wp.evaluate(wp.baselines(env.log)[0], env.log).table
    assert table[["branch_retrieval", "branch_retrieval_chance"]].values.tolist() == [[1, 0.25]]


@pytest.mark.parametrize("non_finite", ["raise", "diverge"])
@pytest.mark.parametrize("veto", [-np.inf, -1e300])
def test_a_veto_of_any_size_ranks_last(veto, non_finite):
    def predict(context, actions, seeds):
        distances = np.linalg.norm(glide(context, actions)[:, :, -1] - context.goal[:, None], axis=-1)
        return {"scores": np.where(distances == distances.max(axis=1, keepdims=True), veto, -distances)}

    table = wp.evaluate(Model(predict, outputs="scores"), POINTMASS, suite="reference", non_finite=non_finite).table
    assert table[["divergence", "top1_regret"]].values.tolist() == [[0, 0]]


def test_a_frozen_model_that_blows_up_is_not_said_to_point_the_wrong_way(challenge):
    log = challenge("PointMass", 16)

    def predict(context, actions, seeds):
        return {"states": glide(context, actions, 0.0) + 1e30 * np.isin(context.ids, log.ids[:8])[:, None, None, None]}

    assert "wrong_direction" not in findings(wp.evaluate(Model(predict), log), "model")


def test_a_finite_blow_up_shows_in_closed_loop():
    result = wp.evaluate_closed_loop(
        [gliding(), Model(lambda c, a, s: {"states": glide(c, a) + 1e20})], POINTMASS, episodes=2, steps=3, controls=()
    )
    assert result.table.divergence.tolist() == [0, 1]
    assert "predictions of model blow up" in repr(result)
