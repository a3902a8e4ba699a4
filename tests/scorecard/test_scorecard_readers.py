"""Each way to write results is read right, or refused with the way out."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wamprobe_gym import WamprobeError
from wamprobe_gym.scorecard import tables
from wamprobe_gym.scorecard.merge import scorecard

FIXTURES = Path(__file__).parents[1] / "fixtures" / "scorecard"
SHORT = ("ar", "nav", "nav_spl", "qa", "qa_spl", "manip", "trace")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")

    def read(content, name="results.txt", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return scorecard(folder / name, **options)

    return read


def scores(card):
    return {name: score for name, score in zip(SHORT, card.table["score"], strict=False) if score == score}


@pytest.mark.parametrize("name", ["long.csv", "wide.csv", "flat.json"])
def test_the_plain_forms(name):
    assert scores(scorecard(FIXTURES / name)) == {"ar": 0.625, "nav": 0.5, "nav_spl": 0.375, "qa": 0.455}


@pytest.mark.parametrize(
    "content",
    [
        "metric_id,value\nAR-Success,62.1%\nIGNAV SPL,5 %\n",
        "Metric;Score\r\nAccuracy;0,621\r\nSPL;,05\r\n;\r\n",
        'metric,score\naccuracy,"62,1\xa0%"\nspl,5e-2\n',
        "Results for Wan, May;;\n\nMetric\tScore (%)\naccuracy\t62,1\nspl\t5\n",
        "sep=;\nAccuracy;;\n;Accuracy (%) ↑;SPL in %\n;62,1;5\nSource: our runs;;\n",
        "metric,score,unit\naccuracy,62.1,percent\nspl,0.05,\n# done\nmetric,score,unit\n",
        "```csv\n| Model | Accuracy | SPL |\n|:--|--:|--:|\n| #1 | 0.621 | 0.05 |\n```\n",
        "metric,score\naccuracy,62.1\N{FULLWIDTH PERCENT SIGN}\nspl,0.05\n",
        "accuracy,std,spl,std\n0.621,0.1,0.05,0.2\n",
        "| Metric | Score |\n|---|---|\n| accuracy | 0.621 |\n| spl | 0.05 |\n",
        "\ufeffmetric,score\naccuracy,0.621\nspl,0.05\n".encode("utf-16-le"),
        "Résultats\nmetric;score\naccuracy;62,1%\nspl;5%\n".encode("cp1252"),
        "metric,score\naccuracy,0.6\nar_success,64.2%\nspl,0.05\n",
        [{"Metric": "accuracy", "Value": "62.1%"}, {"metric_id": "spl", "score": 0.05}],
        '{"metric": "accuracy", "score": 0.621}\n{"metric": "spl", "score": 0.05}\n',
        [{"accuracy": 0.621, "spl": 0.05}],
        {"summary": {"ACCURACY": "0,621"}, "Image Goal Navigation SPL": 0.05, "video_metrics": None},
        {"AR": {"sr": 0.621}, "ImageNav": {"summary": {"spl": 0.05}}},
        "task,metric,score\nAR,SR,0.621\nIGNav,SPL,0.05\n",
        "Task,SR,SPL\nAR,0.621,\nIGNav,-,0.05\n",
    ],
)
def test_spellings(read, content):
    assert scores(read(content)) == pytest.approx({"ar": 0.621, "nav_spl": 0.05}, abs=1e-15)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ({"summary": {"mean_score": 0.8}}, {}, {"qa": 0.008}),
        ({"total_size": 9, "mean_score": 0.8}, {}, {"qa": 0.008}),
        ({"mean_score": 40, "mean_efficiency": 0.8, "aeqa_score": 0.4}, {}, {"qa": 0.4, "qa_spl": 0.008}),
        ({"mean_score": 0.8}, {"scale": "percent"}, {"qa": 0.008}),
        ({"mean_score": 0.8}, {"scale": "fraction"}, {"qa": 0.8}),
        ({"accuracy": 62, "spl": 0.5}, {"scale": "percent"}, {"ar": 0.62, "nav_spl": 0.005}),
        ({"total_size": 9, "accuracy": 62}, {"scale": "percent"}, {"ar": 0.62}),
        ({"accuracy": "0.5%"}, {"scale": "fraction"}, {"ar": 0.005}),
        ({"success_rate": 0.4}, {"task": "IGNav"}, {"nav": 0.4}),
        ({"success_rate": 0.4}, {"task": "AR"}, {"ar": 0.4}),
        ({"success_rate": 0.4, "task": "manipulation"}, {}, {"manip": 0.4}),
        ({"success_rate": 0.4, "sr": 0.3}, {}, {"nav": 0.3, "manip": 0.4}),
        ({"sr": 0.4, "task": "push_buttons"}, {"task": "Manip"}, {"manip": 0.4}),
        ({"spl": 0.4, "task": "A-EQA"}, {}, {"qa_spl": 0.4}),
        ({"spl": 0.4, "aeqa_spl": 0.3, "task": "AEQA"}, {}, {"nav_spl": 0.4, "qa_spl": 0.3}),
        ({"total_num_tasks": 8, "num_success": 2}, {}, {"manip": 0.25}),
        ({"total_size": 3, "correct": 2, "accuracy": 0.67}, {}, {"ar": 0.67}),
        ({"details": {"a": {"score": 1}}}, {"task": "AR"}, {"ar": 1}),
        ({"details": {"a": {"score": 1}}}, {"task": "AEQA"}, {"qa": 0}),
        ({"details": {"a": {"score": 1}}, "accuracy": 1}, {}, {"ar": 1}),
        ({"details": {"a": {"sr": 1}}, "sr": 0.5}, {"trust": "summary"}, {"nav": 0.5}),
        ({"details": {"a": {"sr": 1}}, "sr": 0.5}, {"trust": "details"}, {"nav": 1}),
        ("Method,SR\nbase,0.3\nwan,0.4\n", {"model": "wan"}, {"nav": 0.4}),
        ("model,metric,score\nWan,sr,0.3\nWAN,spl,0.2\nsvd,sr,0.1\n", {"model": "wan"}, {"nav": 0.3, "nav_spl": 0.2}),
        ("model,metric,score\n007,sr,0.3\n7,sr,0.4\n", {"model": "007"}, {"nav": 0.3}),
    ],
)
def test_scales_and_tasks(read, content, options, expected):
    assert scores(read(content, **options)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"accuracy": 62.5}, r"62\.5, outside 0 to 1: pass --scale percent"),
        ({"accuracy": 101}, "out of range.*--scale"),
        ({"accuracy": "-1%"}, "out of range"),
        ({"mean_score": 0.8}, "--scale percent or --scale fraction"),
        ("Success in percent\nmetric,score\nsr,0.5\n", "speaks of percent.*--scale"),
        ({"success_rate": 0.4}, "--task IGNav or --task Manip"),
        ({"details": {"a": {"score": 1}}}, "--task AR or --task AEQA"),
        ({"task": "VLN", "sr": 0.5}, "none of AR, IGNav, AEQA, Manip.*--task"),
        ("model,sr\na,0.1\nb,0.2\n", "choose one of 'a', 'b' with --model"),
        ("model,metric,score\na,sr,0.1\n,spl,0.2\n", "line 3 names no model"),
        ("sr,spl\n0.1,0.1\n0.2,0.2\n", "line 3 is a second row"),
        (
            {"total_size": 4, "correct": 1, "accuracy": 0.3},
            r"as 0\.3, but its counts give 0\.25: pass --trust",
        ),
        ({"details": {"a": {"sr": 1}}, "sr": 0.5}, "--trust summary or --trust details"),
        ({"total_size": 4, "correct": 5}, "5 successes in 4 episodes"),
        (
            {"details": {"a": {"score": 0}, "b": {"score": 3}}},
            "'a' has score 0, where task AEQA needs a grade",
        ),
        ({"details": {"a": {"score": 3}, "b": {"score": None}}}, "'b' has no score"),
        ({"details": {"a": {"score": "Error: no grade"}}}, "not a number"),
        ({"details": {"a": {"sr": 1, "traj_len": -3, "demo_len": 1}}}, "traj_len is -3"),
        ({"details": {"a": 1}}, "not an object"),
        ({"details": 3}, "details must map"),
        ({"accuracy": True}, "not a number"),
        ({"accuracy": "0.6 ± 0.1"}, "not a number"),
        ({"accuracy": 0.5, "ar_success": 0.6}, "different values, as 'accuracy' and 'ar_success'"),
        ('{"sr": 0.5, "sr": 0.6}', "'sr' twice"),
        ("AR,IGNav\nSR,SR\n0.6,0.4\n", "column 'SR' twice"),
        ("method,model,metric,score\nours,svd,sr,0.2\nours,wan,sr,0.8\n", "with another 'model'"),
        ("metric,score\naccuracy,0.62²\n", "not a number"),
        ({"accuracy": "inf"}, "not a number"),
        ("metric,score,Score\nsr,0.5,0.6\n", "column 'score' twice"),
        ("metric,score\naccuracy,0,75\n", "line 2, has more cells.*decimal comma"),
        ("metric,score,\naccuracy,0,75\n", "line 2, has more cells"),
        ("metric;score\nsr;0,5\nfvd;1,234\n", r"write 1234 or 1\.234"),
        ("accuracy,0.75\nsr,0.5\n", "no header"),
        ("sr,0.5\nmetric,score\nspl,0.5\n", "above the header"),
        ("a,b\n1,2\n", "no header that names"),
        ({"succes": 0.5}, "no World-in-World score.*'succes' is an unknown name"),
        ({"fvd": 100}, "video metrics but no score"),
        ([1, 2], "item 1, is 1, not an object"),
        ('{"sr": 0.5', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param('sr\n"' + "x" * 200_000, "not valid CSV", id="long cell"),
        (" \n", "is empty"),
        (b"PK\x03\x04\x14", "save the table as CSV"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(WamprobeError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("metric,score\nsr,0.5\nSucces Rate,0.4\n", "line 3: 'Succes Rate' is an unknown name"),
        ({"sr": 0.5} | {f"x{number}": 1 for number in range(52)}, "2 more unknown names"),
        ("metric,score,seed\nsr,0.25,1\nsr,0.75,2\n", "2 times; the values were averaged"),
        ("metric,score,seed\nsr,0.5,1\n", "not used: 'seed'"),
        ({"sr": 0.5, "task": "AEQA"}, "'sr' was read as image_goal_navigation_success_rate"),
        ('{"sr": 0.5, "spl": NaN}', "'spl' has no value"),
        ({"sr": 0.5, "spl": "5%"}, "the others were read as 0 to 1"),
        (
            {"sr": 0.5, "total_size": 9, "details": {"a": {"sr": 1}}},
            "details of 1, so the details were not used",
        ),
        ({"sr": 0.5, "details": {"a": {"steps": 1}}}, "details hold no score"),
        ({"details": [{"sr": 1}, {"sr": 0}]}, "'#1' has no traj_len"),
        ({"details": [{"sr": sr, "traj_len": 0, "demo_len": 0} for sr in (0, 1)]}, "0 for both"),
        ({"sr": 0.5, "\ud83d <b>": 1}, r"'\ud83d <b>' is an unknown name"),
    ],
)
def test_nothing_is_dropped_or_decided_without_a_note(read, content, note):
    card = read(content)
    assert scores(card)["nav"] == 0.5
    assert note in " ".join(card.notes)


def test_video_metrics_travel_as_components_only(read):
    card = read({"sr": 0.5, "video_metrics": {"FVD": 312.5, "psnr": {"value": [21.5]}, "ssim": [0.9, 0.8]}})
    assert card.table["score"].dropna().tolist() == [0.5, 0.5]
    assert card.table["components"].iloc[1]["video_quality"] == {
        "fvd": 312.5,
        "psnr": 21.5,
        "ssim": [0.9, 0.8],
    }


@pytest.mark.parametrize(("content", "message"), [('// ours\n{"sr": 1}', "not valid JSON"), ("1", "not an object")])
def test_a_json_suffix_is_held_to_json(read, content, message):
    with pytest.raises(WamprobeError, match=message):
        read(content, "results.json")


def test_the_row_limit(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    with pytest.raises(WamprobeError, match="over 3 rows"):
        read("metric,score\n" + "sr,0.5\n" * 4)


@settings(deadline=None, max_examples=60)
@given(
    st.integers(0, 1000),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["", "%", " %"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["_", "-", " "]),
    st.sampled_from(["", "Table 1: results; final, checked\n\n"]),
    st.booleans(),
)
def test_a_number_survives_any_dialect(read, thousandths, delimiter, point, sign, case, gap, title, wide):
    number = f"{thousandths // 10}.{thousandths % 10}" if sign else f"{thousandths / 1000:.3f}"
    name, cell = f"trace{gap}consistency", f'"{number.replace(".", point)}{sign}"'
    rows = [["task", name], ["", cell]] if wide else [["metric", "score"], [name, cell]]
    card = read(title + case("\r\n".join(map(delimiter.join, rows))))
    assert scores(card) == {"trace": thousandths / 1000}


WORDS = [
    "sr",
    "spl",
    "score",
    "metric",
    "task",
    "details",
    "summary",
    "model",
    "mean_score",
    "total_size",
    "fvd",
]
WORDS += ["correct", "traj_len", "demo_len", "AR", "0.5", "1", "7%", "1e999", "-0", ""]
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)
TABLES = st.lists(st.sampled_from([*WORDS, *',,,,;"\n\n\n\0']), max_size=25).map("".join)


@settings(deadline=None, max_examples=150)
@given(VALUES.map(json.dumps) | TABLES | st.binary(max_size=30))
def test_any_file_gives_fractions_or_one_line(read, content):
    try:
        outcome = read(content).table["score"].dropna().between(0, 1).all()
    except WamprobeError as error:
        outcome = str(error).isprintable()
    assert outcome


@pytest.mark.parametrize("label", ["Average", "overall", "Mean", "TOTAL"])
@pytest.mark.parametrize("header", ["SR", "Success Rate"])
def test_a_row_over_all_tasks_is_not_taken_for_navigation(read, label, header):
    card = read(f"Task,{header},SPL\nAR,62%,\nManip,44%,\n{label},53%,30%\n")
    assert scores(card) == {"ar": 0.62, "manip": 0.44}
    assert sum("over several tasks" in note for note in card.notes) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Task,SR\nAR,62%\n,53%\n", "line 3: 'SR' names no task"),
        ("World Model,metric,value\nSVD,sr,0.2\nWan,sr,0.8\n", "holds several models"),
        ("checkpoint,metric,value\n10k,sr,0.2\n20k,sr,0.8\n", "line 3 gives .* with another 'checkpoint'"),
        ("metric,stat,value\nsr,mean,0.65\nsr,std,0.05\n", "with another 'stat'"),
        ("sr,traj_len\n1,20\n0,30\n", "under details"),
    ],
)
def test_rows_that_are_no_repeats_are_refused(read, content, message):
    with pytest.raises(WamprobeError, match=message):
        read(content)


def test_seeds_of_one_checkpoint_are_averaged(read):
    assert scores(read("checkpoint,seed,metric,value\n10k,0,sr,0.25\n10k,1,sr,0.75\n")) == {"nav": 0.5}


@pytest.mark.parametrize(
    ("content", "options", "note"),
    [
        ("ar_success,aeqa_score\n0.62,48.2\n", {"scale": "percent"}, "'ar_success' was read as 0.62 out of 100"),
        ("sr,spl\n0.5,0.7\n", {}, "SPL is above its success rate"),
        ("sr,spl\n0.5,0.4\n", {"model": "wan"}, "--model chose nothing"),
    ],
)
def test_what_looks_like_a_slip_gets_a_note(read, content, options, note):
    (only,) = read(content, **options).notes
    assert note in only
