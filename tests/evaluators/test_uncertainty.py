"""Ensembles whose calibration is known by construction: the truth is one more draw from their members' law."""

import numpy as np
import pytest
from support import Model, Walk, dynamics, findings, reasons

import wamprobe_gym as wp


def ensemble(task, name, spread, members=5, widths=lambda noise: 1.0, tells=True):
    """Each context has a shared error, and each member its own of `spread` times that size."""
    move = dynamics(task)

    def predict(context, actions, seeds):
        states = context.state[:, None].repeat(actions.shape[1], axis=1)
        path = np.stack([states := move(states, actions[:, :, step]) for step in range(actions.shape[2])], axis=2)
        for own, state, seed in zip(path, context.state, seeds, strict=True):
            noise = np.random.default_rng(np.frombuffer(state.tobytes(), np.uint32))
            width, other, errors = widths(noise), widths(noise), noise.normal(size=(members + 1, *own[:, :1, :4].shape))
            own[..., :4] += 0.002 * (width * errors[-1] + spread * (width if tells else other) * errors[seed % members])
        return {"states": path}

    return Model(predict, name, stochastic=True)


@pytest.mark.parametrize("task", ["PointMass", "BlockPush"])
def test_only_narrow_ensembles_are_overconfident(task):
    spreads = {"calibrated": 1, "timid": 4, "a third": 1 / 3, "a tenth": 0.1, "identical": 0}
    result = wp.evaluate([ensemble(task, *each) for each in spreads.items()], f"wamprobe/{task}-v0", contexts=60)
    assert {name for name in spreads if "overconfident" in findings(result, name)} == {
        "a third",
        "a tenth",
        "identical",
    }
    assert findings(result, "calibrated") == set()
    assert result.table.coverage_effector["calibrated"] == pytest.approx(0.9, abs=0.02)
    assert result.table.error_over_spread_effector[["calibrated", "a tenth"]].tolist() == pytest.approx(
        [1, 10], rel=0.06
    )


@pytest.mark.parametrize(("members", "samples"), [(1000, 2), (1000, 4), (1000, 32), (5, 4), (5, 8), (5, 64)])
def test_the_number_of_samples_does_not_bias_a_calibrated_model(members, samples):
    model = ensemble("PointMass", "calibrated", 1, members)
    row = wp.evaluate(model, "wamprobe/PointMass-v0", contexts=60, samples=samples, by_step=False).table.iloc[0]
    assert row.coverage == pytest.approx(0.9, abs=0.025)
    assert (row.error_over_spread, row.spread_lift) == pytest.approx((1, 1), abs=0.07)


def test_lift_says_whether_the_spread_flags_the_errors():
    def widths(noise):
        return noise.choice([1, 5])

    models = [ensemble("PointMass", str(tells), 1, 1000, widths, tells) for tells in (True, False)]
    lifts = wp.evaluate(models, "wamprobe/PointMass-v0", contexts=200, by_step=False).table.spread_lift
    # The root of E[w^4] / E[w^2]^2 = 313 / 169.
    assert lifts.tolist() == pytest.approx([1.361, 1], abs=0.08)


def test_a_deterministic_model_is_not_judged_on_its_spread():
    result = wp.evaluate(wp.from_step(lambda states, _: states), "wamprobe/PointMass-v0", contexts=12)
    assert "stochastic" in reasons(result, "model")["coverage"]


def test_equal_samples_have_no_spread_in_a_random_env_either():
    model = wp.from_step(lambda states, actions, seeds: states + 0.1 * actions, stochastic=True)
    row = wp.evaluate(model, wp.record(Walk(noise_from=0), contexts=2, horizon=1)).table.iloc[0]
    assert (row.coverage < 0.01, *np.isnan([row.error_over_spread, row.spread_lift])) == (True, True, True)
