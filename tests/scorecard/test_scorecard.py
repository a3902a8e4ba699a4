"""Merging, the three files and the command. The fixtures' numbers are small enough to check by hand."""

import gzip
import json
import math
import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from wamprobe_gym import WamprobeError
from wamprobe_gym.cli.scorecard import scorecard as command
from wamprobe_gym.scorecard.merge import scorecard

FIXTURES = Path(__file__).parents[1] / "fixtures" / "scorecard"
TASKS = [FIXTURES / name for name in ("ar", "ignav", "aeqa", "manip")]
EXPECTED = {
    "active_recognition_success_rate": 3 / 4,
    "image_goal_navigation_success_rate": 2 / 4,
    "image_goal_navigation_spl": (10 / 20 + 1) / 4,
    "active_embodied_qa_score": (1 + 0.5 + 0 + 0.75) / 4,
    "active_embodied_qa_spl": (1 * 2 / 8 + 0.5 * 1 + 0) / 3,
    "robotic_manipulation_success_rate": 22 / 50,
}
AVERAGE = "world_in_world_average"


def scores(card):
    return card.table["score"].dropna().to_dict()


@pytest.fixture
def write(tmp_path):
    def write(name, body):
        (tmp_path / name).write_text(json.dumps(body))
        return tmp_path / name

    return write


def test_four_tasks_merge_into_three_files(tmp_path):
    flat, table, card = (path.read_text() for path in scorecard(TASKS).save(tmp_path))
    expected = EXPECTED | {AVERAGE: 2.8775 / 6}
    assert json.loads(flat) == pytest.approx(expected)
    rows = [json.loads(line) for line in table.splitlines()]
    assert [row["metric_id"] for row in rows] == [*EXPECTED, "interaction_trace_consistency", AVERAGE]
    assert [row["group"] for row in rows] == ["utility"] * 7 + ["aggregate"]
    assert rows[3] == {
        "metric_id": "active_embodied_qa_score",
        "name": "Active Embodied QA Score",
        "available": True,
        "raw_score": 56.25,
        "normalized_score": 0.5625,
        "score": 0.5625,
        "higher_is_better": True,
        "group": "utility",
        "source": str(FIXTURES / "aeqa" / "metrics.jsonl"),
        "reason": None,
        "components": {"from": "summary", "name": "mean_score", "out_of": 100, "episodes": 4, "task": "AEQA"},
    }
    assert (rows[6]["available"], rows[6]["score"], rows[6]["reason"]) == (False, None, "not in the results")
    card = json.loads(card)
    assert card["metrics"] == {
        "leaderboard": json.loads(flat),
        "per_metric": {row["metric_id"]: row for row in rows},
        "summary": {"available_metric_count": 7, "declared_metric_count": 8},
    }
    assert card["benchmark"] == {"benchmark_id": "world-in-world", "name": "World-in-World"}
    assert (card["leaderboard_valid"], card["run"]) == (False, {"status": "succeeded"})
    for own in ("world_in_world_metrics.json", "raw_metric_table.jsonl", ""):
        assert scores(scorecard(tmp_path / own)) == pytest.approx(expected)


def test_details_alone_give_the_same_and_show_their_task(write):
    files = [
        write(f"{task.name}.json", {"details": json.loads((task / "metrics.jsonl").read_text())["details"]})
        for task in TASKS[:3]
    ]
    files.append(write("m.json", {"details": [{"task_success": int(number < 22)} for number in range(50)]}))
    card = scorecard(files)
    assert scores(card) == pytest.approx(EXPECTED | {AVERAGE: 2.8775 / 6})
    assert any("leaves out 1 of 4 episodes" in note for note in card.notes)


def test_a_zero_is_a_score_and_a_gap_is_nan(write):
    table = scorecard(write("a.json", {"accuracy": 0})).table
    assert table["available"].tolist() == [True, *[False] * 6, True]
    assert table["score"].iloc[0] == 0
    assert math.isnan(table["score"].iloc[1])


def test_a_given_average_stands_only_for_one_result(write):
    given = write("a.json", {"accuracy": 0.5, "average": 0.9})
    card = scorecard(given)
    assert scores(card)[AVERAGE] == 0.9
    assert "the mean of the scores present is 0.5" in card.notes[0]
    card = scorecard([given, TASKS[3]])
    assert scores(card)[AVERAGE] == pytest.approx(0.47)
    assert any("covers that file alone" in note for note in card.notes)
    only = write("b.json", {"average": 0.9})
    assert scores(scorecard(only)) == {AVERAGE: 0.9}
    with pytest.raises(WamprobeError, match="only averages"):
        scorecard([only, only])


def test_two_runs_of_one_task_are_not_blended(write):
    with pytest.raises(WamprobeError, match=r"is 0\.75 in .* and 0\.5 in .*a\.json"):
        scorecard([TASKS[0], write("a.json", {"accuracy": 0.5})])
    assert scores(scorecard([TASKS[0], TASKS[0]]))[AVERAGE] == 0.75


def test_flags_for_all_results_or_for_each(write):
    bare, paper = write("bare.json", {"success_rate": 0.25}), write("paper.json", {"aeqa_score": 45})
    assert list(scores(scorecard([TASKS[0], TASKS[1], bare], task="manip")).values())[:4] == [
        0.75,
        0.5,
        0.375,
        0.25,
    ]
    pair = write("pair.json", {"sr": 0.5, "spl": 0.25})
    assert list(scores(scorecard([pair, bare], task="Manip")))[:3] == [
        *list(EXPECTED)[1:3],
        list(EXPECTED)[5],
    ]
    card = scorecard([TASKS[0], paper], scale="Percent")
    assert list(scores(card).values()) == [0.75, 0.45, 0.6]
    assert "--scale was not applied" in card.notes[0]
    with pytest.raises(WamprobeError, match=r"bare\.json holds no score above 1.*once for each"):
        scorecard([bare, paper], task="Manip", scale="percent")
    card = scorecard([bare, paper], task=["IGNav", "auto"], scale=["auto", "percent"])
    assert scores(card) == {
        "image_goal_navigation_success_rate": 0.25,
        "active_embodied_qa_score": 0.45,
        AVERAGE: 0.35,
    }


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([], {}, "at least one result"),
        (TASKS, {"task": ["AR", "AR"]}, "once for each of the 4 results"),
        (TASKS, {"task": "VLN"}, "unknown --task"),
        (TASKS, {"scale": "permille"}, "unknown --scale"),
        (TASKS, {"trust": "me"}, "unknown --trust"),
        (TASKS[0], {"task": "Manip"}, "holds AR results, but --task says Manip"),
        (FIXTURES, {}, r"holds none of metrics\.json"),
        (FIXTURES / "absent.csv", {}, r"can't read .*absent\.csv"),
    ],
)
def test_bad_arguments(results, options, message):
    with pytest.raises(WamprobeError, match=message):
        scorecard(results, **options)


def videos(folder, results, **options):
    return json.loads(scorecard(results, **options).save(folder / "out")[-1].read_text())["coverage"]["videos"]


def test_results_of_two_models_merge_only_when_told_to(write):
    results = write("a.json", {"model": "SVD", "AR": {"accuracy": 0.6}}), write("b.json", [{"model": "Wan", "sr": 0.3}])
    with pytest.raises(WamprobeError, match="several models, 'SVD' and 'Wan'"):
        scorecard(results)
    card = scorecard(results, model=["SVD", "Wan"])
    assert scores(card)[AVERAGE] == pytest.approx(0.45)
    assert [parts["model_id"] for parts in card.table["components"][:2]] == ["SVD", "Wan"]
    assert card.notes == ("'SVD' and 'Wan' were taken for one model.",)


def test_videos_are_matched_with_the_episodes(tmp_path):
    shutil.copy(TASKS[0] / "metrics.jsonl", tmp_path / "metrics.json")
    assert videos(tmp_path, tmp_path)["complete"] is False
    for name in ("sceneA_E000.mp4", "sceneA_E001.MP4", "sceneA_E003.mp4", "extra.webm", "sceneA_E002.txt"):
        (tmp_path / name).touch()
    assert videos(tmp_path, tmp_path) == {
        "expected_count": 4,
        "matched_count": 3,
        "complete": False,
        "missing_ids": ["sceneA_E002"],
        "unexpected_ids": ["extra"],
    }
    assert scorecard(tmp_path).notes[-1] == "1 of 4 prompts have no video, such as 'sceneA_E002'."
    assert "--prompts" in scorecard(TASKS[3], videos=tmp_path).notes[-1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", b"007\r\n\r\nhall_E012\r\n"),
        ("ids.json", b'["007", "hall_E012"]'),
        ("ids.jsonl", b'{"question_id": "007"}\n{"prompt_id": "hall_E012"}'),
        (
            "e.json.gz",
            gzip.compress(b'{"episodes": ["007", {"scene_id": "a/hall.b.glb", "episode_id": 12}]}', mtime=0),
        ),
    ],
)
def test_prompt_lists(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "007.mp4").touch()
    (tmp_path / "hall_E012.mp4").touch()
    found = videos(tmp_path, TASKS[3], videos=tmp_path, prompts=tmp_path / name)
    assert (found["matched_count"], found["complete"]) == (2, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"id": 1}]', "has no prompt_id"),
        ("a.gz", gzip.compress(b"[]" * 99, mtime=0)[:-9], "damaged"),
    ],
)
def test_bad_prompt_lists(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(WamprobeError, match=message):
        scorecard(TASKS[3], prompts=tmp_path / name)


def test_the_command(tmp_path, write):
    app = typer.Typer()
    app.command()(command)
    arguments = [
        str(write("a.json", {"Accuracy": 62.5, "acuracy": 1})),
        "--output-dir",
        str(tmp_path / "out"),
    ]
    with pytest.raises(WamprobeError, match="--scale percent"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert not (tmp_path / "out").exists()
    result = CliRunner().invoke(app, [*arguments, "--scale", "percent"], catch_exceptions=False)
    assert result.stdout.split()[:4] == [
        "active_recognition_success_rate",
        "0.6250",
        "image_goal_navigation_success_rate",
        "-",
    ]
    assert "'acuracy' is an unknown name (did you mean accuracy?)" in result.stderr
    assert result.stdout.count(str(tmp_path / "out")) == len(list((tmp_path / "out").iterdir())) == 3
