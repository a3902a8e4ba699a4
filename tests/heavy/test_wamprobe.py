"""Against the real WAMProbe 0.1: its files, its adapters and its figures."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from wamprobe.adapters.baselines import WrongDirectionAdapter
from wamprobe.adapters.manipulation import WrongDirectionManipulationAdapter
from wamprobe.benchmarks.blockpush import BlockPush2D
from wamprobe.benchmarks.gripper_catch import GripperCatch
from wamprobe.benchmarks.pointmass import PointMass2D

import wamprobe_gym as wp
from wamprobe_gym.models import from_wamprobe


def peer(line):
    subprocess.run([Path(sys.executable).with_name("wamprobe"), *line.split()], check=True, capture_output=True)


def their_pointmass_adapter():
    return WrongDirectionAdapter(PointMass2D())


@pytest.mark.parametrize("benchmark", ["pointmass", "blockpush", "gripper-catch"])
def test_its_data_sets_validate(command, benchmark):
    peer(f"dataset-export --benchmark {benchmark} --contexts 4 --seed 7 --output set.jsonl")
    assert command("dataset-validate set.jsonl")[1].startswith("4 valid contexts")
    Path("set.jsonl").write_text(Path("set.jsonl").read_text().replace("noop", "rest"))
    assert "line 1: it doesn't match" in command("dataset-validate set.jsonl")[2]


def test_its_runs_open_and_pair_by_id_with_a_warning(command):
    for folder, benchmark in (("theirs", "blockpush"), ("other", "pointmass")):
        peer(f"demo --benchmark {benchmark} --contexts 12 --seed 7 --horizon 6 --output {folder}")
    assert "WAMProbe 0.1's own" in command("report theirs --output again")[1]
    command("demo --benchmark blockpush --output ours")
    opened, ours = wp.Result.load("again").table, wp.Result.load("ours").table
    for stated in json.loads(Path("theirs/summary.json").read_text())["results"]:
        assert opened.loc[stated["model_id"]].to_dict() == pytest.approx(stated["metrics"])
    same = [
        "action_dependence",
        "action_dependence_permutation_effect",
        "state_ade",
        "candidate_ranking_kendall_tau",
    ]
    assert ours.loc["wrong-direction", same].tolist() == pytest.approx(opened.loc["wrong-direction", same].tolist())
    models = "--left-model copy-last-frame --right-model wrong-direction --metric state_fde"
    assert "rests on ids alone" in command(f"compare theirs again {models}")[1]
    assert all("different contexts" in command(f"compare theirs {run} {models}")[2] for run in ("other", "ours"))


@pytest.mark.parametrize(
    ("name", "adapter"),
    [
        ("PointMass", their_pointmass_adapter()),
        ("BlockPush", WrongDirectionManipulationAdapter(BlockPush2D())),
        ("GripperCatch", WrongDirectionManipulationAdapter(GripperCatch())),
    ],
)
def test_its_adapters_equal_our_baselines_on_the_reference_suite(name, adapter):
    log = wp.record(f"wamprobe/{name}-v0", "reference")
    bridged, ours = (wp.evaluate(model, log).table.iloc[0] for model in (from_wamprobe(adapter), wp.baselines(log)[3]))
    assert bridged.to_dict() == pytest.approx(ours.to_dict(), nan_ok=True)
    with pytest.raises(wp.ModelError, match="use the reference suite"):
        wp.evaluate(from_wamprobe(adapter), f"wamprobe/{name}-v0", contexts=2)
