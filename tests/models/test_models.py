"""The model protocol: what a model sees, what it may return, and which metrics follow."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import POINTMASS, Model, findings, glide, gliding, homing, reasons

import wamprobe_gym as wp


def test_a_model_sees_the_past_read_only_and_nothing_else(challenge):
    log, seen = challenge("PointMass"), []

    def spy(context, actions, seeds):
        seen.append((context, actions, seeds))
        return {"states": glide(context, actions)}

    wp.evaluate(Model(spy, history=3, batch_size=50), log)
    assert [len(context) for context, _, _ in seen] == [50, 1, 50, 20]
    context, actions, seeds = seen[0]
    assert set(vars(context)) == {
        "ids",
        "states",
        "observations",
        "actions",
        "elapsed",
        "goal",
        "instruction",
        "frames",
        "goal_image",
        "action_mask",
    }
    assert context.frames is None
    assert context.goal_image is None
    for array in (actions, seeds, *(value for value in vars(context).values() if value is not None)):
        assert not array.flags.writeable
        assert array.base is None
    assert np.diff(context.states, axis=1) == pytest.approx(0.25 * context.actions)
    assert np.array_equal(context.state, log.context.state[:50])


def test_history_beyond_the_log_is_refused_or_recorded(challenge):
    with pytest.raises(wp.WamprobeError, match="record with history=9"):
        wp.evaluate(gliding(history=9), challenge("PointMass"))
    assert (
        wp.evaluate(gliding(history=9), POINTMASS, contexts=120, seed=7).fingerprint
        == challenge("PointMass").fingerprint
    )


def test_frame_skip():
    def coarse(context, actions, seeds):
        assert np.diff(context.states, axis=1)[:, 0] == pytest.approx(0.25 * context.actions.sum(axis=1))
        return {"states": glide(context, actions)[:, :, 1::2]}

    model = Model(coarse, frame_skip=2, history=2)
    result = wp.evaluate(model, POINTMASS, contexts=10, env_kwargs={"arena": 9})
    assert result.table.state_ade.item() == 0
    assert set(result.by_step.step) == {2, 4}
    with pytest.raises(wp.WamprobeError, match="frame skip 2, which doesn't divide the horizon 5"):
        wp.evaluate(model, POINTMASS, contexts=10, horizon=5)


def test_metrics_run_only_on_declared_outputs(challenge):
    def everything(context, actions, seeds):
        states = glide(context, actions)
        return {
            "states": states,
            "scores": 1 - np.linalg.norm(states[:, :, -1] - context.goal[:, None], axis=-1),
        }

    models = [
        Model(everything, "ranks", "scores"),
        Model(everything, "returns", "scores", scores_are_returns=True),
    ]
    result = wp.evaluate([*models, gliding(), homing()], challenge("PointMass"))
    table = result.table
    assert table.state_fde.isna().to_dict() == {
        "ranks": True,
        "returns": True,
        "glide": False,
        "policy": True,
    }
    assert table.candidate_ranking_spearman["ranks"] > 0.99
    assert table.optimism["returns"] == pytest.approx(1, abs=0.01)
    assert "optimistic" in findings(result, "returns")
    assert "scores_are_returns" in reasons(result, "ranks")["optimism"]
    assert reasons(result, "ranks")["state_fde"] == "the model doesn't predict states"
    assert reasons(result, "glide")["psnr"] == "the model doesn't predict frames"
    assert "no futures" in reasons(result, "policy")["top1_regret"]
    assert result.verdicts.loc["ranks"].tolist() == ["not tested", "not tested", "partly tested"]
    assert "- Not tested: Does the action matter? Is the response correct?" in repr(result)


def with_nan(context, actions, seeds):
    states = glide(context, actions)
    states[3, 1, 2, 0] = np.nan
    return {"states": states}


@pytest.mark.parametrize(
    ("model", "row", "cause"),
    [
        (Model(with_nan), 3, r"non-finite or huge value nan at \[1, 2, 0\]; expected .* \[120, 16, 4, 2\]"),
        (
            Model(lambda c, a, s: {"states": glide(c, a)[:, :, 0]}),
            0,
            r"shape \[120, 16, 2\]; expected \[120, 16, 4, 2\]",
        ),
        (Model(lambda *_: {}), 0, "declares states but returned none"),
        (Model(lambda *_: {"states": [["a"]]}), 0, "aren't numbers"),
        (Model(lambda *_: 1 / 0), 0, "raised ZeroDivisionError: division by zero"),
        (wp.from_step(lambda states, actions: states[:, :1]), 0, r"shape \[1920, 1\]; expected \[1920, 2\]"),
        (wp.from_step(lambda states, actions: (states, states[:, 0])), 0, r"outputs=\('states', 'rewards'\)"),
    ],
)
def test_a_bad_answer_names_the_model_the_context_and_the_cause(model, row, cause, challenge):
    log = challenge("PointMass")
    with pytest.raises(wp.ModelError, match=f"^model 'model', on context {log.ids[row]}.*{cause}") as caught:
        wp.evaluate(model, log)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: [gliding(), gliding()], "duplicate model id 'glide'"),
        (lambda: [glide], "wp.from_step"),
        (lambda: SimpleNamespace(infer=glide), r"openpi policy.*server\.py FILE\.py:NAME"),
        (list, "no models"),
        (lambda: Model(glide, outputs="state"), "did you mean 'states'"),
        (lambda: Model(glide, outputs="latents"), "no encode method"),
        (lambda: Model(glide, "two\nlines"), "one line"),
        (lambda: Model(glide, goal_distance=True), "no frames or latents"),
    ],
)
def test_bad_models_are_refused(make, cause, challenge):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.evaluate(make(), challenge("PointMass"))


def test_an_empty_log_or_a_repeated_context_is_refused(challenge):
    log = challenge("PointMass")
    with pytest.raises(wp.WamprobeError, match="no contexts"):
        wp.baselines(log[:0])
    with pytest.raises(wp.WamprobeError, match="appears twice"):
        wp.evaluate(gliding(), log[[0, 1, 0]])


def test_a_step_that_works_in_place_and_lists_are_fine():
    def in_place(states, actions):
        states += 0.25 * actions
        actions[:] = 0
        return states

    listing = Model(lambda context, actions, seeds: {"states": glide(context, actions).tolist()}, "lists")
    assert wp.evaluate([wp.from_step(in_place), listing], POINTMASS, suite="reference").table.state_ade.tolist() == [
        0,
        0,
    ]


def test_a_baseline_simulates_when_called_directly(challenge):
    log = challenge("BlockPush")
    oracle = wp.baselines("wamprobe/BlockPush-v0")[0]
    assert np.array_equal(oracle.predict_future(log.context, log.actions, seeds=np.zeros(120, int)).states, log.states)
    hidden = challenge("OccludedObject")
    with pytest.raises(wp.WamprobeError, match="needs more than a Context"):
        wp.baselines(hidden)[0].predict_future(hidden.context, hidden.actions, seeds=np.zeros(120, int))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"fields": "xy"}, "distinct names"),
        ({"groups": {"a": [2]}}, "index of group 'a'"),
        ({"resolution": {"b": 1}}, "unknown resolution key"),
        ({"score": lambda states, goal: states[0]}, r"states\[\.\.\., i\]"),
        ({"noop": [0.0]}, "noop"),
    ],
)
def test_a_bad_task_spec_is_refused(arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.record(POINTMASS, contexts=2, task=wp.TaskSpec(**{"fields": ["x", "y"]} | arguments))


def test_a_model_that_fits_only_one_of_the_pooled_tasks_is_told_which():
    logs = [wp.record(env_id, contexts=2) for env_id in (POINTMASS, "wamprobe/BlockPush-v0")]
    with pytest.raises(wp.ModelError, match=r"in wamprobe/BlockPush-v0, with states of 7 numbers"):
        wp.evaluate(wp.from_step(lambda states, actions: states + actions), logs)
