"""The race on coins whose odds are known, and `rank_models` on policies whose order is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, POINTMASS, Policy

import wamprobe_gym as wp
from wamprobe_gym.experiments.race import race


def coins(odds, seed):
    flips, played = 1.0 * (np.random.default_rng(seed).random((len(odds), 3000)) < np.array(odds)[:, None]), {}

    def play(entrants, episodes):
        played.update(dict.fromkeys(entrants, episodes))
        return {each: {"success": flips[each, :episodes], "returns": flips[each, :episodes]} for each in entrants}

    return play, played


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.integers(2, 40), st.integers(0, 99))
def test_a_race_keeps_its_budget_and_places_everyone(odds, each, seed):
    play, played = coins(odds, seed)
    finish = race(play, len(odds), each * len(odds))
    assert sorted(finish.order) == list(range(len(odds)))
    assert sum(played.values()) <= each * len(odds)
    assert finish.order[0] not in finish.clear_losers


def test_a_race_finds_the_best_coin_more_often_than_equal_shares_do():
    odds, raced, shared = np.linspace(0.05, 0.95, 24), 0, 0
    for seed in range(200):
        play, _ = coins(odds, seed)
        raced += odds[race(play, 24, 216).order[0]] > 0.85
        shared += odds[np.argmax([each["success"].sum() for each in play(range(24), 9).values()])] > 0.85
    assert raced >= 160 > shared


def test_equal_entrants_are_seldom_called_beaten():
    beaten = sum(len(race(coins([0.5] * 8, seed)[0], 8, 70).clear_losers) for seed in range(200))
    assert beaten / (200 * 7) < 0.05


def reliable(share, model_id=None):
    """Solves this share of the episodes, by a lottery of its own."""
    model_id = model_id or str(share)

    def act(context, seeds):
        lucky = np.sin(1e5 * context.goal.sum(axis=1) * (1 + sum(model_id.encode()))) * 1e3 % 1 < share
        return (np.clip(4 * (context.goal - context.state), -1, 1) * lucky[:, None])[:, None]

    return Policy(act, model_id)


def ranked(models, budget, **options):
    return wp.rank_models(models, POINTMASS, budget, steps=13, resamples=100, **options)


def test_losers_are_dropped_early_and_equals_are_not_told_apart(tmp_path):
    result = ranked([reliable(0.0), reliable(1.0, "a"), reliable(0.3), reliable(1.0, "b"), reliable(0.05)], 150)
    table = result.table
    assert table["rank"].tolist() == [1, 2, 3, 4, 5]
    assert table.index[table.leader].tolist() == ["a", "b"]
    assert "The winner is a. The race can't tell it from b." in repr(result)
    assert table.episodes.sum() <= 150
    assert table.episodes["0.0"] < 150 / 5 < table.episodes["b"]
    assert list(table)[-3:] == ["rank", "episodes", "leader"]
    assert result.compare("a", "0.0", "closed_loop_success_race").estimate == 1
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).table.equals(table)
    assert "Standings" in (tmp_path / "report.md").read_text()


def test_the_winners_figure_is_not_inflated():
    models = [reliable(0.5, "m" * length) for length in range(1, 9)]
    winners = [ranked(models, 80, seed=seed).table.iloc[0] for seed in range(16)]
    fresh, in_race = np.mean([[row.closed_loop_success, row.closed_loop_success_race] for row in winners], axis=0)
    assert fresh == pytest.approx(0.5, abs=0.09)
    assert in_race > 0.62


def test_one_model_gets_only_fresh_episodes():
    assert ranked(reliable(1.0), 12).table[["closed_loop_success", "rank", "episodes"]].values.tolist() == [[1, 1, 12]]


def test_a_model_that_fails_leaves_the_race():
    with pytest.warns(UserWarning, match="go on"), pytest.raises(wp.ModelError, match="ZeroDivision") as caught:
        ranked([Policy(lambda context, seeds: 1 / 0), reliable(0.0), reliable(1.0)], 30)
    assert caught.value.result.table.index.tolist() == ["1.0", "0.0"]


@pytest.mark.parametrize(
    ("models", "budget", "message"), [([], 9, "no models"), ([reliable(0), reliable(1)], 5, "from 6")]
)
def test_a_race_that_cannot_be_run_is_refused(models, budget, message):
    with pytest.raises(wp.WamprobeError, match=message):
        ranked(models, budget)


def test_the_stored_ranking_keeps_its_standings():
    assert wp.Result.load(FIXTURES / "v2/ranking").table["rank"].to_dict() == {"glide": 1, "back": 2}


def test_the_command(command, tmp_path):
    (tmp_path / "m.py").write_text("from support import gliding\ngood, bad = gliding(), gliding(-0.25, 'back')")
    line = "rank-models --benchmark pointmass --model m.py:bad --model m.py:good --budget 12 --steps 12 --output run"
    assert "The winner is glide" in command(line)[1]
