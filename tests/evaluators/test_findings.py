import gymnasium as gym
import numpy as np
import pytest
from support import ROOT, TASKS, Model, dynamics, findings

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import gallery_models

STILL = wp.from_step(lambda states, actions: states, "still")
NAMED_FAULT = {
    "copy-last-frame": "ignores_action",
    "wrong-direction": "reversed",
    "action-agnostic": "ignores_action",
    "no-contact-physics": "phantom_motion",
    "frozen-object": "missed_motion",
    "shrunken-effect": "wrong_magnitude",
    "exaggerated-effect": "wrong_magnitude",
    "one-step-lag": "lags",
    "first-action-only": "ignores_later_actions",
    "swapped-axes": "wrong_direction",
    "pure-noise": "ignores_action",
    "noop-drift": "drifts",
    "near-miss-success": "optimistic",
}


@pytest.mark.parametrize("name", TASKS)
def test_each_broken_model_gets_the_finding_that_names_its_fault(name, challenge):
    log = challenge(name)
    result = wp.evaluate([*wp.baselines(log), *gallery_models(has_object=name != "PointMass")], log, by_step=False)
    oracle, noisy, *broken = result.table.index
    assert findings(result, oracle) == findings(result, noisy) == set()
    assert [model_id for model_id in broken if NAMED_FAULT[model_id] not in findings(result, model_id)] == []
    for specific in ("lags", "ignores_later_actions"):
        assert result.findings.query("finding == @specific").model_id.map(NAMED_FAULT).tolist() == [specific]


def test_the_docs_show_the_matrix_that_the_command_prints(command):
    status, matrix, _ = command("gallery")
    assert status == 0
    assert matrix.count("\n") == 17
    assert matrix in (ROOT / "docs/metrics.md").read_text()


def push(radius=0.132, share=1.0, pulls=False):
    """BlockPush, written again with faults that the gallery doesn't have."""

    def step(states, actions):
        move, gap = 0.06 * actions, states[:, 2:4] - states[:, :2]
        contact = (np.linalg.norm(gap, axis=1) <= radius) & (pulls | ((move * gap).sum(axis=1) > 1e-15))
        change = np.concatenate([move, share * move * contact[:, None]], axis=1)
        return np.column_stack([np.clip(states[:, :4] + change, -0.75, 0.75), states[:, 4:6], contact])

    return wp.from_step(step)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (push(radius=0.2), "phantom_motion"),
        (push(radius=0.08), "missed_motion"),
        (push(pulls=True), "phantom_motion"),
        (push(share=0.6), "wrong_magnitude"),
        (push(share=1e-6), "poor_ranking"),
    ],
)
def test_faults_outside_the_gallery_are_caught_on_the_object(model, expected, challenge):
    result = wp.evaluate(model, challenge("BlockPush", 200), by_step=False)
    assert expected in findings(result, "model")
    assert result.findings.message.str.contains("the object").any()
    assert not result.findings.metric.str.endswith("effector").any()


@pytest.mark.parametrize("suite", ["reference", "challenge"])
@pytest.mark.parametrize("name", TASKS)
def test_the_true_dynamics_get_no_finding(name, suite):
    step, rng = dynamics(name), np.random.default_rng(0)
    models = [
        wp.from_step(step, "exact"),
        wp.from_step(lambda s, a: step(s.astype(np.float32), a.astype(np.float32)).astype(np.float32), "float32"),
        wp.from_step(lambda s, a: step(s, a) + rng.normal(0, 1e-9, s.shape), "jitter"),
    ]
    result = wp.evaluate(models, f"wamprobe/{name}-v0", suite=suite, contexts=120, by_step=False)
    assert result.findings.empty
    assert repr(result).count("no fault found") == 3
    assert (result.table.candidate_ranking_pairwise_accuracy > 0.999).all()


def test_only_a_model_that_uses_history_passes_the_occluded_task(challenge):
    step = dynamics("OccludedObject")

    def remember(context, actions, seeds):
        rows = np.arange(len(context))
        last_seen = 9 - context.states[:, ::-1, 6].argmax(axis=1)
        position = context.states[rows, last_seen, 2:4]
        velocity = position - context.states[rows, last_seen - 1, 2:4]
        state = context.state.copy()
        state[:, 2:4], state[:, 4:6] = position + (9 - last_seen)[:, None] * velocity, velocity
        path = [state[:, None]]
        for action in actions.transpose(2, 0, 1, 3):
            path.append(step(path[-1], action))
        return {"states": np.stack(path[1:], axis=2)}

    log = challenge("OccludedObject")
    result = wp.evaluate([Model(remember), wp.from_step(step, "blind"), *wp.baselines(log)], log, by_step=False)
    assert findings(result, "model") == findings(result, "oracle-simulator") == set()
    assert all({"drifts", "poor_ranking"} <= findings(result, each) for each in ("memoryless", "wrong-memory", "blind"))
    assert result.table.state_fde["blind"] == result.table.state_fde["memoryless"]


def test_on_slippery_frozen_lake_only_the_true_law_gets_no_finding():
    def sampler(model_id, slippery):
        law = gym.make("FrozenLake-v1", is_slippery=slippery).unwrapped.P
        outcomes = np.array([[(law[s][a] * 3)[:3] for a in range(4)] for s in range(16)], dtype=float)

        def step(states, actions, seeds):
            # Multiplying by a large odd number scrambles consecutive seeds.
            slip = (
                (seeds.astype(np.uint64) ** np.uint64(2) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)
            ) % np.uint64(3)
            _, following, reward, ended = outcomes[states.argmax(axis=1), actions, slip.astype(int)].T
            return np.eye(16)[following.astype(int)], reward, ended

        return wp.from_step(step, model_id, outputs=("states", "rewards", "terminated"), stochastic=True)

    log = wp.record("FrozenLake-v1", contexts=24, horizon=3)
    assert log.all_states.shape == (24, 64, 16, 3, 16)
    oracle, _, still, *_ = wp.baselines(log)
    result = wp.evaluate([sampler("exact", True), sampler("firm-ice", False), oracle, still], log, by_step=False)
    assert findings(result, "exact") == findings(result, "oracle-simulator") == set()
    assert result.intervals.query("model_id == 'exact' and metric == 'effect_error'").contexts.item() >= 10
    assert "wrong_effect" in findings(result, "firm-ice")
    assert "ignores_action" in findings(result, "copy-last-frame")
    assert result.table.energy_score["exact"] < result.table.energy_score[["firm-ice", "copy-last-frame"]].min()


def test_a_report_warns_where_split_ties_lower_the_correlations(challenge, tmp_path):
    step = dynamics("BlockPush")

    def nearly(states, actions):
        following = step(states, actions)
        following[:, 2:4] += 1e-4 * actions
        return following

    models = [wp.from_step(step, "exact"), wp.from_step(nearly, "nearly"), STILL]
    result = wp.evaluate(models, challenge("BlockPush", 200), by_step=False)
    assert result.table.candidate_ranking_pairwise_accuracy["nearly"] > 0.99
    assert result.table.candidate_ranking_kendall_tau["nearly"] < 0.85
    result.save(tmp_path)
    assert "For nearly, Spearman's" in (tmp_path / "report.md").read_text()
    assert "Spearman" not in repr(result), "a printed result shows no correlations"


def test_a_report_says_that_a_noisy_model_may_need_more_samples(challenge):
    exact = wp.from_step(dynamics("PointMass"))

    def shaky(context, actions, seeds):
        noise = np.stack([np.random.default_rng(seed).normal(0, 0.8, 2) for seed in seeds])
        return {"states": exact.predict_future(context, actions, seeds=seeds).states + noise[:, None, None]}

    models = [Model(shaky, "shaky", stochastic=True), STILL]
    few, many = (wp.evaluate(models, challenge("PointMass", 30), samples=count, by_step=False) for count in (8, 128))
    assert (findings(few, "shaky") >= {"drifts"}, "drifts" in findings(many, "shaky")) == (True, False)
    assert "Note: For shaky, errors are those of a mean over samples" in repr(few)
    assert "mean over samples" not in repr(many)
