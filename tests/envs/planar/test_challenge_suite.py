import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.ensemble import HistGradientBoostingRegressor
from support import TASKS, Model

import wamprobe_gym as wp


@pytest.mark.parametrize("name", TASKS)
def test_contexts_are_varied_unsolved_and_worth_ranking(name, challenge):
    log = challenge(name, 2000)
    state, goal = log.context.state, log.context.goal
    assert log.actions.shape[:2] == (2000, 16)
    assert np.abs(log.actions).max() <= 1
    assert ((log.actions == 0).all(axis=(2, 3)).sum(axis=1) == 1).all()
    assert not log.task.success(state, goal).any()
    assert (np.ptp(log.returns, axis=1) > 1e-3).mean() >= 0.9
    assert np.bincount(log.returns.argmax(axis=1)).max() <= 0.15 * 2000
    assert np.unique(log.phases, return_counts=True)[1].min() > 0.15 * 2000
    assert (log.context.elapsed > 0).mean() > 0.5
    positions = state[:, :4].reshape(2000, -1, 2)
    assert pdist((positions - goal[:, None]).reshape(2000, -1)).min() > 1e-6
    assert wp.record(f"wamprobe/{name}-v0", "challenge", 7, seed=7).fingerprint == log[:7].fingerprint
    assert wp.record(f"wamprobe/{name}-v0", "challenge", 7, seed=8).fingerprint != log[:7].fingerprint


def test_a_quarter_of_blockpushs_branches_move_the_block(challenge):
    log = challenge("BlockPush")
    assert (log.states[:, :, -1, 2:4] != log.context.state[:, None, 2:4]).any(axis=-1).mean() >= 0.25


def candidate_features(actions):
    flat = actions.reshape(*actions.shape[:2], -1)
    neighbours = np.sort(np.linalg.norm(flat[:, :, None] - flat[:, None], axis=-1), axis=-1)
    reach = np.linalg.norm(actions[..., :2].sum(axis=2), axis=-1, keepdims=True)
    return np.concatenate([flat, neighbours, reach], axis=-1).reshape(flat.shape[0] * flat.shape[1], -1)


@pytest.mark.parametrize("name", TASKS)
def test_a_ranker_trained_on_the_candidates_alone_scores_near_chance(name, challenge):
    train, test = challenge(name, 2000)[:1500], challenge(name, 2000)[1500:]
    wins = np.sign(train.returns[:, :, None] - train.returns[:, None]).sum(axis=-1)
    ranker = HistGradientBoostingRegressor(max_iter=40, random_state=0).fit(
        candidate_features(train.actions), wins.ravel()
    )
    blind = Model(
        lambda context, actions, seeds: {"scores": ranker.predict(candidate_features(actions)).reshape(-1, 16)},
        outputs="scores",
    )
    assert wp.evaluate(blind, test).table.candidate_ranking_pairwise_accuracy.item() < 0.6


def test_occluded_contexts_show_the_object_twice_and_hide_the_rest(challenge):
    log = challenge("OccludedObject", 500)
    context = log.context
    is_real = np.arange(10)[::-1] <= context.elapsed[:, None]
    assert (((context.states[..., 6] == 1) & is_real).sum(axis=1) >= 2).all()
    hidden = context.states[..., 6] == 0
    assert hidden[:, -1].mean() > 0.4
    for shown in (context.states, context.observations):
        assert not shown[hidden][:, 2:4].any()
        assert not shown[..., 4:6].any()
