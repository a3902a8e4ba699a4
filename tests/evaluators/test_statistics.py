"""Seeded simulations of the intervals and the pooled test."""

import numpy as np
import pytest
from scipy import stats
from support import POINTMASS, Model, dynamics, gliding

import wamprobe_gym as wp
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import mean_terms
from wamprobe_gym.evaluators.statistics import Resampler, wilson_interval
from wamprobe_gym.results.result import run_of

COVERED = [
    *(
        "action_dependence",
        "branch_retrieval",
        "counterfactual_direction_accuracy",
        "state_fde",
        "effect_error",
    ),
    *(
        "effect_error_object",
        "effect_gain_object",
        "phantom_motion",
        "candidate_ranking_spearman",
        "top1_regret",
    ),
    *("candidate_ranking_pairwise_accuracy", "optimism"),
]


def resampler(count, seed=0, episodes=None):
    return Resampler(np.arange(count) if episodes is None else episodes, np.arange(count), 1000, seed)


def test_intervals_cover_the_population_value_at_100_contexts():
    step, turn = dynamics("BlockPush"), np.array([[0.8, 0.4], [-0.4, 0.8]])
    model = wp.from_step(lambda states, actions: step(states, actions @ turn))
    population = wp.evaluate(model, "wamprobe/BlockPush-v0", contexts=3000, by_step=False, resamples=20)
    terms, truth = run_of(population).terms["model"], population.table.iloc[0]
    rng, hits, trials = np.random.default_rng(0), dict.fromkeys(COVERED, 0), 500
    for trial in range(trials):
        rows = rng.integers(3000, size=100)
        for name, found in (
            resampler(100, trial).estimates({0: {column(name): terms[name][rows] for name in COVERED}})[0].items()
        ):
            hits[name] += found.lower <= truth[name] <= found.upper
    assert all(0.92 <= count / trials <= 0.985 for count in hits.values()), hits


def test_the_pooled_p_value_is_uniform_for_output_unrelated_to_the_action(challenge):
    log, rng = challenge("BlockPush", 2000), np.random.default_rng(0)
    unrelated = Model(lambda context, actions, seeds: {"states": rng.exponential(size=(*actions.shape[:3], 7))})
    terms = run_of(wp.evaluate(unrelated, log, by_step=False, resamples=20)).terms["model"]["action_alignment_p_value"]
    for contexts in (2, 10):
        p_values = column("action_alignment_p_value").metric.reduce(terms.reshape(-1, contexts, 4).sum(axis=1))
        assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_interval_is_near_scipys():
    values = np.random.default_rng(0).exponential(size=400)
    ours = Resampler(np.arange(400), np.arange(400), 20_000, 0).estimates(
        {0: {column("state_fde"): mean_terms(values)}}
    )[0]["state_fde"]
    theirs = stats.bootstrap((values,), np.mean, n_resamples=20_000, random_state=0).confidence_interval
    assert (ours.lower, ours.upper) == pytest.approx(theirs, abs=0.005)


def test_whole_episodes_are_resampled():
    values = np.random.default_rng(0).normal(size=30)
    once = resampler(30).estimates({0: {column("state_fde"): mean_terms(values)}})[0]["state_fde"]
    copies = resampler(300, episodes=np.arange(300) // 10).estimates(
        {0: {column("state_fde"): mean_terms(values.repeat(10))}}
    )
    assert copies[0]["state_fde"] == pytest.approx((*once[:3], 300))


@pytest.mark.parametrize("successes", [0, 7, 20])
def test_success_rates_stay_honest_at_0_and_1(successes):
    expected = stats.binomtest(successes, 20).proportion_ci(method="wilson")
    assert wilson_interval(successes, 20) == pytest.approx(expected, abs=1e-12)


def test_one_context_gets_no_interval_and_a_note():
    result = wp.evaluate(gliding(0.1), POINTMASS, contexts=1)
    assert result.intervals.lower.isna().all()
    assert result.findings.empty
    assert "not tested" in repr(result)
    assert "at least 10 contexts" in repr(result)


def test_comparisons_are_paired(challenge):
    log = challenge("PointMass")
    result = wp.evaluate([gliding(0.1, "slow"), gliding(0.101, "less-slow")], log)
    change = result.compare("less-slow", "slow", "state_fde")
    by_model = result.per_context.pivot(index="context_id", columns="model_id", values="state_fde")
    expected = stats.ttest_rel(by_model["less-slow"], by_model["slow"]).confidence_interval()
    assert (change.lower, change.upper) == pytest.approx(expected, rel=0.02)
    assert change.estimate == pytest.approx(change.left - change.right)
    elsewhere = wp.evaluate(gliding(0.1, "slow"), log[::-1])
    assert result.compare("less-slow", "slow", "state_fde", other=elsewhere).equals(change)
    with pytest.raises(wp.WamprobeError, match="number of contexts 120 against 50; 50 contexts have the same content"):
        result.compare("slow", "slow", "state_fde", other=wp.evaluate(gliding(0.1, "slow"), log[:50]))
    for arguments, cause in [
        (("slow", "fast", "state_fde"), "unknown model"),
        (("slow", "slow", "fde"), "unknown metric"),
    ]:
        with pytest.raises(wp.WamprobeError, match=cause):
            result.compare(*arguments)


@pytest.mark.parametrize("values", [[0.0, 1.0], [3.0, 1.0, 2.5]])
def test_a_few_episodes_get_students_interval(values):
    found = resampler(len(values)).estimates({0: {column("optimism"): mean_terms(np.array(values))}})[0]["optimism"]
    assert (found.lower, found.upper) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("episodes", [5, 10, 20])
@pytest.mark.parametrize(
    ("draw", "mean", "least"), [("normal", 0, 0.94), ("uniform", 0.5, 0.93), ("exponential", 1, 0.88)]
)
def test_intervals_cover_with_few_episodes(episodes, draw, mean, least):
    samples = getattr(np.random.default_rng(0), draw)(size=(2000, episodes))
    found = resampler(episodes).estimates(
        {row: {column("optimism"): mean_terms(each)} for row, each in enumerate(samples)}
    )
    assert (
        least <= np.mean([each["optimism"].lower <= mean <= each["optimism"].upper for each in found.values()]) <= 0.98
    )


def test_an_interval_stays_within_what_the_metric_can_be():
    found = resampler(2).estimates({0: {column("branch_retrieval"): mean_terms(np.array([0.5, 0.75]))}})[0]
    assert found["branch_retrieval"][:3] == (0.625, 0, 1)
