import runpy
import sys

import pytest
from support import ROOT

import wamprobe_gym as wp


def run_example(name, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_minimal_adapter(command, capsys):
    run_example("minimal_adapter.py")
    assert "[wrong_magnitude]" in capsys.readouterr().out
    assert (
        command(
            "evaluate --benchmark pointmass --suite reference --output run --model",
            ROOT / "examples/minimal_adapter.py:MyModel",
        )[0]
        == 0
    )
    assert wp.Result.load("run").table.effect_gain["my-model"] == 0.15 / 0.25


def test_the_network_predicts_and_controls_better_with_more_data(tmp_path):
    run_example("train_blockpush.py", "--closed-loop", "--episodes", 20, "--output", tmp_path)
    result, loop = wp.Result.load(tmp_path), wp.Result.load(tmp_path / "closed-loop")
    for smaller, larger in (("mlp-200", "mlp-2000"), ("mlp-2000", "mlp-20000")):
        assert all(result.compare(larger, smaller, metric).upper < 0 for metric in ("state_fde", "effect_error_object"))
    assert loop.table.closed_loop_success["mlp-20000"] >= 0.9
    assert loop.compare("mlp-20000", "mlp-200", "closed_loop_return").lower > 0
