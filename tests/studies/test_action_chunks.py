from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from support import POINTMASS, Policy, gliding, homing, reasons

import wamprobe_gym as wp


class Stepper(Policy):
    """Goes right at its pace for two steps, then stands."""

    peak_memory_bytes = 2**30

    def __init__(self, pace=1.0):
        super().__init__(
            lambda context, seeds: np.tile([[pace, 0], [pace, 0], [0, 0]], (len(context), 1, 1)), "stepper"
        )

    def with_settings(self, pace):
        return Stepper(pace)


def test_the_matrix_by_hand():
    result = wp.evaluate_action_chunks(
        Stepper(),
        POINTMASS,
        suite="reference",
        contexts=4,
        prefixes=[1, 3],
        settings=[{"pace": 1}, {"pace": 0.4}],
    )
    assert list(result.table.index) == ["stepper (pace=1)", "stepper (pace=0.4)"]
    # The four goals lie 1 to the right, left, above and below.
    expected = {
        "action_size": 2 / 3,
        "action_roughness": 0.5,
        "seed_sensitivity": 0,
        "setting_sensitivity": 0.4,
    }
    expected |= {"prefix_displacement_1": 0.25, "prefix_displacement_3": 0.5, "prefix_success_3": 0}
    expected |= {"prefix_score_3": -(0.5 + 1.5 + 2 * 1.25**0.5) / 4}
    assert result.table.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert "predicts no futures" in reasons(result, "stepper (pace=1)")["state_fde"]
    assert result.latency[["calls", "mean_batch_size", "peak_memory_bytes"]].values.tolist() == [[3, 4, 2**30]] * 2


def test_a_success_rate_of_zero_is_not_certain():
    result = wp.evaluate_action_chunks(Stepper(), POINTMASS, suite="reference", contexts=8, prefixes=[1])
    found = result.intervals.set_index("metric").loc["prefix_success_1"]
    expected = binomtest(0, 8).proportion_ci(method="wilson")
    assert [found.estimate, found.lower, found.upper] == pytest.approx([0, *expected])


def test_seeds_and_success():
    table = wp.evaluate_action_chunks(
        [homing(), homing(noise=0.1, model_id="noisy")], POINTMASS, suite="reference"
    ).table
    assert table.prefix_success_4["policy"] == 1 > table.prefix_success_4["noisy"]
    # The mean distance between two draws of a plane normal with deviation s is s × √π.
    assert table.seed_sensitivity.tolist() == pytest.approx([0, 0.1 * np.pi**0.5], rel=0.25)


def test_a_policy_is_a_controller_in_closed_loop():
    assert (
        wp.evaluate_closed_loop(
            homing(), POINTMASS, episodes=5, execute_prefix=4, controls=()
        ).table.closed_loop_success.item()
        == 1
    )


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (gliding(), {}, "declare the output 'actions'"),
        (homing(), {"prefixes": [8]}, "fewer than the prefix 8"),
        (homing(), {"settings": [{"nfe": 1}]}, "no with_settings"),
        (Stepper(), {"settings": [{"nfe": 1}]}, "doesn't take the setting"),
    ],
)
def test_bad_set_ups(model, arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.evaluate_action_chunks(model, POINTMASS, contexts=2, **arguments)


def test_the_command(command):
    line = "experiment-report --model test_action_chunks:Stepper --benchmark pointmass --contexts 3 --prefixes 1,3"
    status, out, _ = command(f"{line} --setting pace=1 --setting pace=0.5 --output run")
    assert status == 0
    assert all(word in out for word in ("prefix_displacement_3", "stepper (pace=0.5)", "peak GiB"))
    assert all(
        word in Path("run/report.md").read_text() for word in ("Latency", "Sensitivity to the setting", "no futures")
    )
