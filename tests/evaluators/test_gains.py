"""The interval of one way of training over another."""

import numpy as np
import pytest
from scipy import stats

from wamprobe_gym.evaluators.gains import training_gain


def test_with_one_model_on_each_side_it_is_the_paired_interval():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 1, 12))
    found = training_gain(ours, theirs, are_counts=False)
    assert found[1:3] == pytest.approx(stats.ttest_rel(ours[0], theirs[0]).confidence_interval())


def test_with_no_noise_in_the_episodes_it_is_students():
    ours, theirs = np.array([3.0, 4.5]), np.array([1.0, 2.0, 0.2])
    found = training_gain(ours[:, None].repeat(9, 1), theirs[:, None].repeat(9, 1), are_counts=False)
    assert found[1:3] == pytest.approx(stats.ttest_ind(ours, theirs).confidence_interval())


@pytest.mark.parametrize("spread", [0.0, 0.1, 0.3])
def test_two_looks_at_no_gain_find_one_in_under_a_twentieth(spread):
    rng, found = np.random.default_rng(0), 0
    for _ in range(1000):
        outcomes = 1.0 * (rng.random((11, 30)) < 0.4 + rng.normal(0, spread, (11, 1)))
        looks = ((outcomes[:count], outcomes[5 : 6 + count]) for count in (3, 5))
        found += any(training_gain(*each, are_counts=True).lower > 0 for each in looks)
    assert found < 50
