"""Our own closed-loop runs as scorecard input."""

import json

import numpy as np
import pytest

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM
from wamprobe_gym.scorecard import scorecard

ENV_ID = "wamprobe/PointMass-v0"
SUCCESS, TRACE = "robotic_manipulation_success_rate", "interaction_trace_consistency"


def mover(name, gain):
    """PointMass moves by a quarter of the clipped action; this predicts `gain` times that."""
    return wp.from_step(lambda states, actions: states + gain * 0.25 * np.clip(actions, -1, 1), model_id=name)


def play(*models):
    return wp.evaluate_closed_loop(models, ENV_ID, CEM(), episodes=4, controls=("no-op", "random", "oracle"))


def test_a_run_exports_marked_as_not_comparable(tmp_path):
    result = play(mover("timid", 0.75))
    result.save(tmp_path)
    for source in (result, tmp_path, tmp_path / "summary.json"):
        table = scorecard(source).table.dropna(subset="score")
        assert table["score"].to_dict() == pytest.approx({SUCCESS: 1, TRACE: 0.75, "world_in_world_average": 0.875})
        assert [components["leaderboard_comparable"] for components in table["components"]] == [False] * 3
    # Saved beside the run, the flat file must not be read in its place.
    scorecard(tmp_path).save(tmp_path)
    card = json.loads(scorecard(tmp_path).save(tmp_path)[-1].read_text())
    assert "not comparable with the World-in-World leaderboard" in card["notes"][0]


@pytest.mark.parametrize("name", ["", "world_in_world_metrics.json", "raw_metric_table.jsonl"])
def test_the_mark_outlives_reading_a_scorecard_again(tmp_path, name):
    scorecard(play(mover("timid", 0.75))).save(tmp_path / "card")
    (tmp_path / "ar.json").write_text('{"ar_success": 0.5}')
    card = scorecard([tmp_path / "card" / name, tmp_path / "ar.json"])
    marked = [metric for metric, parts in card.table["components"].items() if "leaderboard_comparable" in parts]
    assert marked == [SUCCESS, TRACE, "world_in_world_average"]
    assert "not comparable" in " ".join(card.notes)


def test_the_model_is_never_guessed():
    result = play(mover("a", 1), mover("b", 1))
    with pytest.raises(wp.WamprobeError, match="choose one of 'a', 'b' with --model"):
        scorecard(result)
    with pytest.raises(wp.WamprobeError, match="has no model 'c'"):
        scorecard(result, model="c")
    with pytest.raises(wp.WamprobeError, match="exports as task Manip"):
        scorecard(result, model="a", task="IGNav")
    table = scorecard(result, model="no-op").table
    assert table.loc[SUCCESS, "score"] == 0
    assert "no trace_consistency" in table.loc[TRACE, "reason"]


def test_an_open_loop_run_is_refused():
    with pytest.raises(wp.WamprobeError, match="not a closed-loop run"):
        scorecard(wp.evaluate([mover("a", 1)], wp.record(ENV_ID, contexts=2)))
