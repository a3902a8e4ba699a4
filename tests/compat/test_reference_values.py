"""WAMProbe 0.1's published figures, through the command line."""

import json

import pytest

import wamprobe_gym as wp

COLUMNS = [
    *("action_dependence", "action_dependence_permutation_effect", "action_dependence_permutation_p_value"),
    *("counterfactual_direction_accuracy", "state_ade", "state_fde", "candidate_ranking_spearman"),
    *("candidate_ranking_pairwise_accuracy", "top1_regret"),
]
PUBLISHED = {
    "pointmass": {
        "copy-last-frame": [0, 0, 1, 0, 0.5, 0.8, 0, 0.5, 1],
        "wrong-direction": [1, 2.8542, 0.0667, -1, 1.0, 1.6, -0.6842, 0.2222, 2],
        "action-agnostic": [0, 0, 1, 0, 0.7286, 1.1657, 0, 0.5, 1],
    },
    "blockpush": {
        "copy-last-frame": [0, 0, 1, 0, 0.3031, 0.4369, 0, 0.5, 0.3],
        "wrong-direction": [1, -0.1578, 0.4833, -0.6630, 0.5548, 0.7953, -0.25, 0.375, 0.3],
        "action-agnostic": [0, 0, 1, 0.1685, 0.7361, 0.9391, 0, 0.5, 0.3],
    },
    "gripper-catch": {
        "copy-last-frame": [0, 0, 1, 0, 0.8856, 1.0447, 0, 0.5, 1],
        "wrong-direction": [0.1735, -0.2389, 0.5556, 0.3687, 0.8387, 0.9663, 0, 0.5, 1],
        "action-agnostic": [0, 0, 1, 0.5811, 0.6439, 1.1560, 0, 0.5, 1],
    },
}


@pytest.mark.parametrize(("contexts", "seed"), [(12, 7), (36, 1)])
@pytest.mark.parametrize("benchmark", PUBLISHED)
def test_demo(command, tmp_path, benchmark, contexts, seed):
    status, out, err = command(f"demo --benchmark {benchmark} --contexts {contexts} --seed {seed} --output run")
    assert (status, err) == (0, "")
    assert out.index("Findings") < out.index("dependence") < out.index("report.html")
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        "summary.json",
        "results.jsonl",
        "report.md",
        "report.html",
    }
    rows = [json.loads(line) for line in (tmp_path / "run/results.jsonl").read_text().splitlines()]
    assert len({(row["model_id"], row["context_id"]) for row in rows}) == len(rows) == 5 * contexts

    table = wp.Result.load("run").table
    for model_id, values in PUBLISHED[benchmark].items():
        assert table.loc[model_id, COLUMNS].tolist() == pytest.approx(values, abs=5e-5)
    names = ["oracle-pointmass", "noisy-linear"] if benchmark == "pointmass" else ["oracle-simulator", "noisy-dynamics"]
    assert list(table.index[:2]) == names
    assert table.loc[names[0], [COLUMNS[0], *COLUMNS[3:]]].tolist() == [1, 1, 0, 0, 1, 1, 0]
    assert 0 < table.loc[names[1], "state_fde"] < 0.1
    assert table.action_alignment_p_value[names[0]] < 0.001 < 0.9 < table.action_alignment_p_value["wrong-direction"]


def test_closed_loop_study(command):
    assert command("closed-loop-study --benchmark all --contexts 12 --seed 7 --execute-prefix 1 --output run")[0] == 0
    for benchmark, oracle, broken in (("blockpush", 0, -0.3), ("gripper-catch", 1, 0)):
        result = wp.Result.load(f"run/{benchmark}")
        returns = result.table.closed_loop_return
        assert returns["oracle-simulator"] == pytest.approx(oracle, abs=1e-9)
        assert returns[list(PUBLISHED[benchmark])].tolist() == pytest.approx([broken] * 3, abs=1e-9)
        assert result.table.planning_gap["copy-last-frame"] == pytest.approx(oracle - broken)
        assert result.offline_correlation.set_index("metric").spearman["top1_regret"] < -0.9
