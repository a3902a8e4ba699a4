"""What World-in-World really writes, and what WorldFoundry needs to read ours. The numbers are made up."""

import json
import shutil
from pathlib import Path

import pytest

from wamprobe_gym import WamprobeError, scorecard
from wamprobe_gym.cli import run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "scorecard"
AR, MANIP = "active_recognition_success_rate", "robotic_manipulation_success_rate"
# Five successes in eight episodes. The task that comes last, and so overwrites the others' details, has 1.0.
OUTCOMES = {"insert": (0, 0), "push": (1, 0), "slide": (1, 1), "stack": (1, 1)}
BANNER = "========== {}: 2025-09-11 10:30:00.250000 ==========\n"
PROGRESS = '{"total": 10, "mean_score": 80.0, "mean_efficiency": 40.0, "eta": "1:00", "time_elapsed": "0:05"}\n'


def written(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(body if isinstance(body, str) else json.dumps(body))
    return path


def counted(outcomes):
    return {
        "total_num_tasks": len(outcomes),
        "num_success": sum(outcomes),
        "success_rate": sum(outcomes) / len(outcomes),
    }


def details(outcomes):
    return {f"episode_{number}_res.json": {"task_success": won} for number, won in enumerate(outcomes, start=1)}


def overall(folder, outcomes=(0, 0, 1, 0, 1, 1, 1, 1), **changed):
    summary = counted(outcomes) | {"num_runs": 4, "missing_ep_count": 0} | changed
    return written(folder / "summary_overall.json", {"details": details((1, 1)), "summary": summary})


@pytest.fixture
def experiment(tmp_path):
    for task, outcomes in OUTCOMES.items():
        own = {"details": details(outcomes), "save_path": f"running/{task}", "dataset_len": 2, "missing_ep_paths": []}
        written(tmp_path / task / "summary.json", own | counted(outcomes))
        (tmp_path / task / "results").mkdir()
    return tmp_path


@pytest.mark.parametrize("trust", [None, "summary", "details"])
def test_manipulation_pools_all_tasks_though_their_episode_keys_collide(experiment, trust):
    for source in (overall(experiment), experiment):
        card = scorecard(source, trust=trust)
        assert card.table.loc[MANIP, "score"] == 5 / 8
        assert card.table.loc[MANIP, "components"]["episodes"] == 8
        (note,) = card.notes
        assert "share episode keys, so the details keep only 2 of 8" in note


def test_collided_keys_are_not_taken_for_the_list_of_videos(experiment):
    for key in details((1, 1)):
        (experiment / f"{key}.mp4").touch()
    card = scorecard(overall(experiment), videos=experiment).save(experiment / "out")[-1]
    assert json.loads(card.read_text())["coverage"]["videos"]["complete"] is False


def test_a_prompt_id_of_two_tasks_gets_a_note(tmp_path):
    results = [
        written(tmp_path / f"{task}.json", {"details": {f"{task}/hall/E007/metrics.jsonl": fields}})
        for task, fields in (("AR", {"score": 0}), ("IGNav", {"sr": 1}))
    ]
    assert "share 1 of the prompt ids, such as 'hall_E007'" in " ".join(scorecard(results, videos=tmp_path).notes)


@pytest.mark.parametrize("name", ["stack/summary.json", "stack", ""])
def test_one_tasks_summary_is_refused(experiment, name):
    with pytest.raises(WamprobeError, match=r"manipulation task.*summary_overall\.json.*aggregate_results\.py"):
        scorecard(experiment / name)


def test_the_overall_summary_comes_before_a_tasks_in_one_folder(experiment):
    overall(experiment / "stack")
    assert scorecard(experiment / "stack").table.loc[MANIP, "score"] == 5 / 8


def test_a_summary_that_may_be_partial_gets_a_note(tmp_path):
    assert "may cover one manipulation task" in scorecard(FIXTURES / "manip").notes[0]
    (note,) = scorecard(overall(tmp_path, (1, 1), num_runs=1)).notes
    assert "has num_runs 1, where the benchmark's manipulation score pools 4 tasks" in note
    assert "lacks 3 of its episodes" in scorecard(overall(tmp_path, missing_ep_count=3)).notes[0]


@pytest.mark.parametrize(
    "log",
    [
        BANNER.format("start") + PROGRESS + BANNER.format("end"),
        BANNER.format("start"),
        PROGRESS,
        PROGRESS * 2,
        '{"summary": {"total_size": 4, "sr": 0.5}}' + BANNER.format("start"),
    ],
    ids=["whole", "just started", "last line", "no banners", "appended to a result"],
)
def test_a_solvers_progress_log_is_refused(tmp_path, log):
    for source in (written(tmp_path / "metrics.jsonl", log), tmp_path):
        with pytest.raises(WamprobeError, match=r"progress log.*evaluator\.py EXP_ID --task"):
            scorecard(source)


def test_the_card_has_what_worldfoundry_asks_for(tmp_path):
    result = written(tmp_path / "a.json", {"model": "Wan", "accuracy": 0.5})
    path = scorecard(result).save(tmp_path / "out")[-1]
    card = json.loads(path.read_text(), parse_constant=pytest.fail)  # NaN is refused there
    assert card["schema_version"] == "worldfoundry-scorecard"
    needed, needed_when_strict = ["run", "benchmark", "dataset", "metrics"], ["model", "generation", "eligibility"]
    assert all(isinstance(card[name], dict) for name in needed + needed_when_strict)
    assert all(isinstance(card["metrics"][name], dict) for name in ("per_metric", "summary", "leaderboard"))
    assert {path.parent / name for name in card["artifacts"].values()} == set(path.parent.iterdir())
    assert (card["dataset"], card["model"]) == ({"sources": [str(result)]}, {"model_id": "Wan"})
    assert card["eligibility"]["leaderboard_valid"] is False


@pytest.mark.parametrize("name", ["", "world_in_world_metrics.json", "raw_metric_table.jsonl"])
def test_a_scorecard_of_the_first_release_is_read_and_replaced(tmp_path, name):
    folder = shutil.copytree(FIXTURES / "written-by-0.1.0", tmp_path / "card")
    assert run(["scorecard", str(folder / name), "--output-dir", str(folder)]) == 0
    card = json.loads((folder / "scorecard.json").read_text())
    assert card["schema_version"] == "worldfoundry-scorecard"
    assert card["metrics"]["leaderboard"] == pytest.approx({AR: 0.75, MANIP: 0.44, "world_in_world_average": 0.595})


@pytest.mark.parametrize(("output", "cause"), [("scorecard.json/out", "is a file"), ("", "something else")])
def test_the_output_folder_is_checked_before_any_result(tmp_path, capsys, output, cause):
    written(tmp_path / "scorecard.json", "golf")
    assert run(["scorecard", str(tmp_path / "absent.json"), "--output-dir", str(tmp_path / output)]) == 1
    assert cause in capsys.readouterr().err
