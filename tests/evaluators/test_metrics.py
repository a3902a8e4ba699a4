"""State metrics against hand arithmetic and SciPy; rank statistics against SciPy and scikit-learn."""

from dataclasses import replace
from itertools import combinations, permutations

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import ndcg_score
from support import POINTMASS, Model, dynamics, glide, gliding

import wamprobe_gym as wp
from wamprobe_gym.evaluators.catalog import measure
from wamprobe_gym.evaluators.correlation import spearman_test
from wamprobe_gym.evaluators.ranking import ValueEvidence
from wamprobe_gym.wrappers import CounterfactualWrapper


def ranked(predicted, true, noop=None, resolution=1e-5):
    is_noop = np.arange(len(true)) == noop
    values = ValueEvidence(np.array([predicted], float), np.array([true], float), is_noop, resolution, same_scale=True)
    terms, _ = measure({"values": values})
    return {name.removeprefix("candidate_ranking_"): float(name.metric.reduce(sums)) for name, sums in terms.items()}


tied_pairs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=16).map(np.transpose)
varied_pairs = tied_pairs.filter(lambda pair: np.ptp(pair, axis=1).all())


@given(varied_pairs)
def test_rank_statistics_agree_with_scipy_and_scikit_learn(pair):
    predicted, true = pair
    ours = ranked(predicted, true)
    assert ours["spearman"] == pytest.approx(stats.spearmanr(predicted, true).statistic, abs=1e-12)
    assert ours["kendall_tau"] == pytest.approx(stats.kendalltau(predicted, true).statistic, abs=1e-12)
    assert ours["pairwise_accuracy"] == pytest.approx((1 + stats.somersd(true, predicted).statistic) / 2)
    assert ours["ndcg"] == pytest.approx(ndcg_score([(true - true.min()) / np.ptp(true)], [predicted]))


@given(varied_pairs, st.randoms(), st.sampled_from([1e-6, 1.0, 1e6]))
def test_permuting_candidates_or_rescaling_returns_changes_no_ranking_metric(pair, random, scale):
    order = random.sample(range(pair.shape[1]), pair.shape[1])
    before = ranked(*pair, noop=0, resolution=1.5)
    after = ranked(*(scale * pair[:, order]), noop=order.index(0), resolution=1.5 * scale)
    after |= {name: after[name] / scale for name in ("top1_regret", "optimism")}
    assert after == pytest.approx(before, nan_ok=True)


def test_ties():
    abstains = ranked([5, 5, 5], [0, 1, 4])
    assert (abstains["spearman"], abstains["kendall_tau"], abstains["pairwise_accuracy"]) == (0, 0, 0.5)
    assert abstains["top1_regret"] == pytest.approx((4 + 3 + 0) / 3)
    assert ranked([5, 5, 1], [0, 1, 4], noop=1)["top1_regret"] == 3
    assert ranked([5, 5, 1], [0, 1, 4], noop=2)["optimism"] == 4.5
    assert ranked([0, 1e-7, 4e-7], [0, 1, 4])["pairwise_accuracy"] == 0.5
    nothing_to_rank = ranked([1, 2, 3], [0, 0, 1e-6])
    assert all(np.isnan(nothing_to_rank[name]) for name in ("spearman", "kendall_tau", "ndcg", "top1_regret"))


def test_the_correlation_across_models_agrees_with_scipy():
    first, second = np.array([1.0, 2, 2, 5, 7, 3]), np.array([2.0, 1, 4, 4, 9, 3])
    exact = stats.permutation_test(
        (first,),
        lambda x: abs(stats.spearmanr(x, second).statistic),
        permutation_type="pairings",
        alternative="greater",
    )
    assert spearman_test(first, second) == pytest.approx((stats.spearmanr(first, second).statistic, exact.pvalue))
    assert spearman_test(np.arange(9.0), np.arange(9.0)) == pytest.approx((1, 0), abs=1e-3)


def test_a_half_speed_model_that_drifts():
    log = wp.record(POINTMASS, "reference", 12)
    drift = 0.025 * np.arange(1, 5)[:, None] * [1, 0]
    result = wp.evaluate(Model(lambda context, actions, seeds: {"states": glide(context, actions, 0.125) + drift}), log)
    # Endpoints miss by 0.1 (no-op), 0.4 (right), 0.6 (left) and √0.26 (up, down).
    final = (0.1 + 0.4 + 0.6 + 2 * 0.26**0.5) / 5
    expected = {"action_dependence": 0.5, "effect_gain": 0.5, "effect_error": 0.5, "noop_stability": 0.9}
    expected |= {"state_fde": final, "state_ade": final * 2.5 / 4, "energy_score": final, "response_lag": 0}
    expected |= {
        "counterfactual_direction_accuracy": (2 + 2 * 0.5 / 0.26**0.5) / 4,
        "branch_retrieval_chance": 0.2,
    }
    assert result.table.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert result.by_step.query("metric == 'state_fde'").estimate.tolist() == pytest.approx(final * np.arange(1, 5) / 4)


@pytest.mark.parametrize("guess", range(4))
def test_with_identical_futures_a_blind_model_still_retrieves_at_chance(guess):
    env = CounterfactualWrapper(gym.make(POINTMASS))
    env.reset(options={"state": [0, 0], "goal": [1, 1]})
    # The first two end in one place, so there are three distinct futures.
    ends = env.fork([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 0], [0, 0]], [[-1, 0], [-1, 0]]]).states
    blind = Model(lambda *_: {"states": ends[None, [guess] * 4]}, "blind")
    half_right = Model(lambda *_: {"states": ends[None, [0, 2, 2, 3]]}, "half-right")
    table = wp.evaluate([blind, half_right], env.log).table.filter(like="retrieval")
    assert table.loc["blind"].tolist() == pytest.approx([1 / 3, 1 / 3, 0])
    assert table.loc["half-right", "branch_retrieval"] == pytest.approx(2.5 / 3)


def test_every_state_metric_against_a_plain_loop(challenge):
    log, rng = challenge("BlockPush")[:25], np.random.default_rng(0)
    predicted = log.states * 0.8 + rng.normal(0, 0.03, log.states.shape)
    result = wp.evaluate(Model(lambda *_: {"states": predicted}), log)
    pooled, rows = np.zeros(8), []
    for ours, true, start, actions in zip(predicted, log.states, log.context.state, log.actions, strict=True):
        noop = np.abs(actions).sum(axis=(1, 2)).argmin()
        acting = np.arange(16) != noop
        effects = [(side[:, -1] - side[noop, -1])[acting] for side in (ours, true)]
        moves = [side[:, -1] - start for side in (ours, true)]
        rows.append(
            {
                "action_dependence": min(pdist(ours[:, -1]).mean() / pdist(true[:, -1]).mean(), 1),
                "branch_retrieval": np.mean(cdist(ours[:, -1], true[:, -1]).argmin(axis=1) == np.arange(16)),
                "state_ade_object": np.linalg.norm((ours - true)[..., 2:4], axis=-1).mean(),
                "counterfactual_direction_accuracy": np.mean(
                    1 - np.diag(cdist(*moves, "cosine"))[np.linalg.norm(moves[1], axis=1) > 0]
                ),
                "noop_stability": max(
                    1 - np.linalg.norm((ours - true)[noop, -1]) / np.linalg.norm(effects[1], axis=1).mean(), 0
                ),
            }
        )
        threshold = 0.1 * np.linalg.norm(effects[1][:, :4], axis=1).mean()
        imagined, real = (side[:, 2:4] for side in effects)
        our_size, true_size = np.linalg.norm(imagined, axis=1), np.linalg.norm(real, axis=1)
        still, moved = true_size <= 1e-5, true_size > threshold
        pooled[:4] += (
            np.linalg.norm(imagined - real, axis=1).sum(),
            true_size.sum(),
            (imagined * real).sum(),
            (real**2).sum(),
        )
        pooled[4:] += (
            (our_size[still] > threshold).sum(),
            still.sum(),
            (our_size[moved] <= threshold / 2).sum(),
            moved.sum(),
        )
    expected = pd.DataFrame(rows)
    pd.testing.assert_frame_equal(result.per_context[expected.columns], expected, atol=1e-9)
    names = ["effect_error_object", "effect_gain_object", "phantom_motion", "missed_motion"]
    assert result.table.iloc[0][names].tolist() == pytest.approx(pooled[::2] / pooled[1::2])


def test_the_permutation_tests_against_enumeration():
    log = wp.record(POINTMASS, "reference", 2)
    predicted = 0.3 * log.states + np.random.default_rng(3).normal(0, 0.6, log.states.shape)
    result = wp.evaluate(Model(lambda *_: {"states": predicted}), log)
    orders, sums = [list(order) for order in permutations(range(5))], []
    for row, (ours, true) in enumerate(zip(predicted[:, :, -1], log.states[:, :, -1], strict=True)):
        observed, *null = (stats.pearsonr(pdist(ours[order]), pdist(true)).statistic for order in orders)
        found = result.per_context.iloc[row]
        assert found.action_dependence_permutation_effect == pytest.approx((observed - np.mean(null)) / np.std(null))
        assert found.action_dependence_permutation_p_value == pytest.approx(
            (1 + np.sum(np.array(null) >= observed - 1e-9)) / 120
        )
        sums.append([((ours - ours.mean(0))[order] * (true - true.mean(0))).sum() for order in orders])
    exact = (np.add.outer(*sums) >= sums[0][0] + sums[1][0]).mean()
    assert result.table.action_alignment_p_value.item() == pytest.approx(exact, abs=0.015)


def test_a_delayed_model_lags_one_step(challenge):
    def delayed(context, actions, seeds):
        return {"states": glide(context, np.concatenate([0 * actions[:, :, :1], actions[:, :, :-1]], axis=2))}

    log = wp.record(POINTMASS, contexts=20, env_kwargs={"arena": 9})
    assert wp.evaluate(Model(delayed), log).table.response_lag.item() == pytest.approx(1)


@pytest.mark.parametrize("samples", [2, 5, 8])
def test_the_energy_score_and_the_spread_across_seeds(samples):
    drawn = []

    def noisy(context, actions, seeds):
        drawn.append(glide(context, actions) + np.random.default_rng(seeds[0]).normal(0, 0.1, 2))
        return {"states": drawn[-1]}

    log = wp.record(POINTMASS, "reference", 1)
    row = wp.evaluate(Model(noisy, stochastic=True), log, samples=samples).table.iloc[0]
    ends, true = np.array(drawn)[:, 0, 0, -1], log.states[0, 0, -1]
    within = np.mean([np.linalg.norm(a - b) for a, b in combinations(ends, 2)])
    assert len(ends) == samples
    assert row.energy_score == pytest.approx(np.linalg.norm(ends - true, axis=1).mean() - within / 2)
    assert row.sample_spread == pytest.approx(ends.var(axis=0, ddof=1).sum() ** 0.5)
    assert row.state_fde == pytest.approx(np.linalg.norm(ends.mean(axis=0) - true))


def test_steps_after_termination_are_masked():
    env = CounterfactualWrapper(gym.make("CartPole-v1"))
    env.reset(seed=0)
    branches = env.fork([[1] * 14, [0, 1] * 7, [1, 0] * 7])
    after_end = np.roll(branches.terminated, 1, axis=1) & (np.arange(14) > 0)
    assert after_end.any()
    model = Model(lambda *_: {"states": np.where(after_end[..., None], 99.0, branches.states)[None]})
    row = wp.evaluate(model, env.log).table.iloc[0]
    assert row[
        ["state_ade", "state_fde", "effect_error", "effect_gain", "action_dependence", "branch_retrieval"]
    ].tolist() == [0, 0, 0, 1, 1, 1]


def test_each_step_and_phase_equals_a_log_cut_to_it(challenge):
    log, step = challenge("BlockPush"), dynamics("BlockPush")
    model = wp.from_step(lambda states, actions: step(states, 0.7 * actions))
    result = wp.evaluate(model, log)
    short = replace(
        log,
        actions=log.actions[:, :, :3],
        all_returns=log.task.score(log.all_states[:, :, :, 2], log.context.goal[:, None, None]),
        **{name: getattr(log, name)[:, :, :, :3] for name in ("all_states", "all_rewards", "all_terminated")},
    )
    cut = wp.evaluate(model, short).table.iloc[0]
    third = result.by_step.query("step == 3").set_index("metric").estimate
    # Shorter branches hash to another order, and so get other random relabellings.
    same = [name for name in cut.index if "permutation" not in name]
    assert third[same].to_dict() == pytest.approx(cut[same].to_dict(), nan_ok=True)
    assert set(third.index) == set(cut.index)
    contact = wp.evaluate(model, log[log.phases == "in contact"]).intervals
    within = result.by_phase.query("phase == 'in contact'").drop(columns="phase").reset_index(drop=True)
    pd.testing.assert_frame_equal(within, contact)


def test_results_do_not_depend_on_the_order_of_contexts_branches_or_models_or_on_batch_size(challenge):
    log, rng = challenge("PointMass"), np.random.default_rng(0)
    shuffled, order = log[rng.permutation(len(log))], rng.permutation(16)
    futures = {
        name: getattr(shuffled, name)[:, :, order]
        for name in ("all_states", "all_rewards", "all_terminated", "all_returns")
    }
    shuffled = replace(shuffled, actions=shuffled.actions[:, order], **futures)
    first = wp.evaluate([gliding(0.2), *wp.baselines(log)], log)
    second = wp.evaluate([*wp.baselines(log)[::-1], gliding(0.2, batch_size=7)], shuffled)
    assert first.fingerprint == second.fingerprint == log.fingerprint
    tables = [result.intervals.set_index(["model_id", "metric"]).sort_index() for result in (first, second)]
    pd.testing.assert_frame_equal(*tables, rtol=0, atol=2e-12)
