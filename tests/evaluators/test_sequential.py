"""Early looks at a comparison add next to nothing to its error rate."""

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from wamprobe_gym.evaluators.sequential import early_verdict

RUNS, EPISODES, LOOKS, SHARE = 2000, 16, (4, 8), 0.7


def normal(rng, share):
    oracle = rng.normal(10, 2, EPISODES)
    return share * oracle + rng.normal(0, 2, EPISODES), oracle


def skewed(rng, share):
    oracle = rng.normal(10, 1, EPISODES)
    return share * oracle + 1 - rng.exponential(1, EPISODES), oracle


def now_and_then_lost(rng, share):
    oracle = rng.normal(10, 0.3, EPISODES)
    return oracle * (rng.random(EPISODES) < share) + rng.normal(0, 0.1, EPISODES), oracle


def successes(rng, share):
    return (rng.random(EPISODES) < 0.9 * share) * 1.0, (rng.random(EPISODES) < 0.9) * 1.0


def last_look(ours, theirs):
    lower, upper = ttest_1samp(ours - SHARE * theirs, 0, axis=1).confidence_interval()
    return (lower > 0) * 1 - (upper < 0)


def sides(draw, share, runs=RUNS):
    """Of each run: at its early looks, and at its last."""
    rng = np.random.default_rng(0)
    ours, theirs = np.swapaxes([draw(rng, share) for _ in range(runs)], 0, 1)
    looks = (
        (early_verdict(own, oracle[:played], SHARE, are_counts=draw is successes) for played in LOOKS)
        for own, oracle in zip(ours, theirs, strict=True)
    )
    return np.array([next(filter(None, each), 0) for each in looks]), last_look(ours, theirs)


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("draw", [normal, skewed, now_and_then_lost, successes])
def test_on_the_threshold_it_errs_hardly_more_often_than_the_last_look_alone(draw):
    early, last = sides(draw, SHARE)
    for side in (1, -1):
        assert (np.where(early, early, last) == side).mean() - (last == side).mean() <= 0.005


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("draw", [normal, skewed, now_and_then_lost, successes])
def test_a_model_with_no_lead_is_decided_early(draw):
    assert (sides(draw, 0.0, 100)[0] < 0).mean() > 0.9
