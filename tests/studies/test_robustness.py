import numpy as np
import pytest
from support import HOSTILE, POINTMASS, Model, findings, glide, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, RandomShooting

SMALL = {"planner": CEM(samples=32, horizon=4), "episodes": 12, "contexts": 12}


def speed(value):
    return {"physics": {"speed": value}}


def test_the_table_says_which_change_hurts_most(tmp_path):
    variations = {
        "a little slow": speed(0.2),
        HOSTILE: {"appearance": {"distractors": 2}},
        "late": {"physics": {"action_delay": 2}},
    }
    result = wp.evaluate_robustness(gliding(), POINTMASS, variations, **SMALL)
    table, changes = result.table, result.changes.set_index(["variation", "metric"])
    assert list(table.index[:2]) == ["unchanged", "late"]
    assert "late hurts most" in " ".join(str(result).split())
    assert changes.upper["late", "closed_loop_success"] < -0.3
    # The model moves 0.25 where the env moves 0.2.
    assert table.effect_gain_change["a little slow"] == pytest.approx(0.25, abs=0.03)
    assert (changes.estimate[HOSTILE] == 0).all()
    assert changes.estimate["a little slow", "closed_loop_success_oracle"] == 0
    assert findings(result, "unchanged") == set() != findings(result, "late")
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).table.equals(table)
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_a_row_is_what_evaluate_gives_on_that_env():
    row = wp.evaluate_robustness(gliding(), POINTMASS, {"fast": speed(0.4)}, **SMALL).table.loc["fast"]
    alone = wp.evaluate(gliding(), POINTMASS, contexts=12, env_kwargs=speed(0.4)).table.iloc[0]
    assert row[["effect_error", "top1_regret"]].tolist() == alone[["effect_error", "top1_regret"]].tolist()


def test_a_change_under_looks_alone_is_the_models():
    def predict(context, actions, seeds):
        is_lit = context.frames[:, -1, 0, 0, 0] > 128
        return {"states": glide(context, actions * np.where(is_lit, 1, -1)[:, None, None, None])}

    model = Model(predict, inputs=("frames",), image_size=(8, 8))
    variations = {"red": {"appearance": {"effector_colour": "red"}}, "dark": {"appearance": {"background": "black"}}}
    table = wp.evaluate_robustness(model, POINTMASS, variations, **SMALL).table
    assert table.closed_loop_success_change[["dark", "red"]].tolist() == [-1, 0]
    assert table.closed_loop_success_oracle_change["dark"] == 0
    assert list(table.index) == ["unchanged", "dark", "red"]


def test_by_default_each_factor_that_the_model_can_feel_is_changed_alone(command, tmp_path):
    (tmp_path / "mine.py").write_text("from support import gliding")
    status, out, _ = command(
        "robustness --benchmark pointmass --model mine.py:gliding --episodes 2 --contexts 2 --steps 3"
    )
    assert (status, "The change in control" in out) == (0, True)
    assert set(wp.Result.load("runs/robustness").table.index) == {
        "unchanged",
        "speed=0.125",
        "speed=0.375",
        "action_delay=1",
        "action_noise=0.3",
    }


def test_a_policy_and_any_envs_own_arguments():
    assert (
        wp.evaluate_robustness(
            homing(1), POINTMASS, {"crawl": speed(0.025)}, episodes=12
        ).table.closed_loop_success_change["crawl"]
        < -0.5
    )
    idle = wp.from_step(lambda states, actions: (states, actions[:, 0]), outputs=("states", "rewards"))
    result = wp.evaluate_robustness(
        idle, "Pendulum-v1", {"moon": {"g": 1.6}}, RandomShooting(samples=4), 2, contexts=2, steps=4
    )
    assert result.table.closed_loop_return_change["moon"] != 0
    assert "The oracle was not run" in str(result)


def test_variations_add_to_the_envs_own_and_a_failure_loses_nothing():
    def fussy(context, actions, seeds):
        return {"states": glide(context, actions) / (context.frames[:, -1, 0, 0, :1, None, None] > 128)}

    variations = {"dark": {"appearance": {"background": "black"}}, "late": {"physics": {"action_delay": 1}}}
    model = Model(fussy, inputs=("frames",), image_size=(8, 8))
    with pytest.raises(wp.ModelError, match="under dark") as caught, np.errstate(all="ignore"):
        wp.evaluate_robustness(model, POINTMASS, variations, env_kwargs=speed(0.5), steps=2, **SMALL)
    gains = caught.value.result.table.effect_gain
    assert list(gains.index) == ["unchanged", "late"]
    assert gains.max() < 0.8


@pytest.mark.parametrize(
    ("env", "variations", "cause"),
    [
        (POINTMASS, {"odd": speed(100)}, "from 0.025 to 2.5"),
        (POINTMASS, {"odd": {"speed": 0.1}}, "speed"),
        (POINTMASS, {"unchanged": {}}, "other than 'unchanged'"),
        (POINTMASS, [speed(0.1)], "must be a dict"),
        ("Pendulum-v1", None, "no factors of ours"),
    ],
)
def test_bad_variations_are_refused_before_any_work(env, variations, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.evaluate_robustness(Model(lambda *_: pytest.fail("it ran")), env, variations)
