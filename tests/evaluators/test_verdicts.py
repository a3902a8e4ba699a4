"""A verdict claims no more than its evidence."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import binomtest
from support import BLOCKPUSH, POINTMASS, Model, Walk, dynamics, findings, glide, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import ControlTotals
from wamprobe_gym.evaluators.findings import JudgedModel, findings_of
from wamprobe_gym.evaluators.metric import CORRECT, USEFUL
from wamprobe_gym.evaluators.statistics import Estimate, Resampler
from wamprobe_gym.evaluators.verdicts import closed_loop_answer, open_loop_answers
from wamprobe_gym.planners import CEM, FixedCandidates, PolicyProposals
from wamprobe_gym.reports.verdict_sentences import reason_for

PAIRWISE = "candidate_ranking_pairwise_accuracy"
QUICK = CEM(samples=24, horizon=4, iterations=2)


def said(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("question", "metric", "interval", "contexts", "verdict"),
    [
        (CORRECT, "effect_error", (0.26, 0.30), 200, "fails"),
        (CORRECT, "effect_error", (0.24, 0.29), 200, "inconclusive"),
        (CORRECT, "effect_error", (0.20, 0.26), 200, "inconclusive"),
        (CORRECT, "effect_error", (0.20, 0.24), 200, "no fault found"),
        (CORRECT, "effect_error", (0.24, 0.29), 9, "not tested"),
        (USEFUL, PAIRWISE, (0.20, 0.30), 200, "fails"),
        (USEFUL, PAIRWISE, (0.50, 0.50), 200, "fails"),
        (USEFUL, PAIRWISE, (0.48, 0.53), 200, "fails"),
        (USEFUL, PAIRWISE, (0.45, 0.70), 200, "inconclusive"),
        (USEFUL, PAIRWISE, (0.51, 0.55), 200, "partly tested"),
        (USEFUL, PAIRWISE, (1.00, 1.00), 200, "partly tested"),
        (USEFUL, PAIRWISE, (0.20, 0.30), 9, "not tested"),
    ],
)
def test_open_loop_verdicts_go_by_the_interval(question, metric, interval, contexts, verdict):
    estimates, subject = (
        {column(metric): Estimate(np.mean(interval), *interval, contexts)},
        JudgedModel("states", [], False),
    )
    answer = open_loop_answers(estimates, [each.finding for each in findings_of(estimates, subject)], subject)[question]
    assert answer.verdict == verdict
    assert (metric in reason_for(answer)) == (verdict == "inconclusive")


def test_a_poor_ranking_above_chance_is_a_finding_and_no_failure(challenge):
    half_blind = Model(
        lambda c, a, s: {"scores": -abs(glide(c, a) - c.goal[:, None, None])[..., -1, 0]}, "half", "scores"
    )
    result = wp.evaluate([half_blind, gliding(0.0, "still"), gliding()], challenge("PointMass", 400), by_step=False)
    assert 0.5 < result.table[PAIRWISE]["half"] < 0.8
    assert result.verdicts.useful.tolist() == ["partly tested", "fails", "partly tested"]
    assert result.verdicts.loc["glide"].tolist() == ["no fault found", "no fault found", "partly tested"]
    assert (result.verdicts.index.name, list(result.verdicts)) == ("model_id", ["responds", "correct", "useful"])
    assert "poor_ranking" in findings(result, "still")
    assert not result.findings.message.str.contains(f"{USEFUL} No", regex=False).any()


def share_of(successes, episodes):
    def totals(count):
        return {"success": 1.0 * (np.arange(episodes) < count)}

    name, ids = column("success_lead_kept"), np.arange(episodes)
    terms = ControlTotals(totals(episodes), [totals(0)]).kept(totals(successes), "success")
    return Resampler(ids, ids, 1000, 0).estimates({0: {name: terms}})[0]


@pytest.mark.parametrize(
    ("successes", "episodes", "verdict"),
    [
        (5, 5, "inconclusive"),
        (0, 5, "fails"),
        (10, 10, "no fault found"),
        (15, 50, "fails"),
        (35, 50, "inconclusive"),
        (46, 50, "no fault found"),
    ],
)
def test_closed_loop_verdicts_go_by_the_interval(successes, episodes, verdict):
    estimates = share_of(successes, episodes)
    wilson, found = binomtest(successes, episodes).proportion_ci(method="wilson"), estimates["success_lead_kept"]
    assert found.lower <= wilson.low + 1e-9 < wilson.high <= found.upper + 2e-9
    answer = closed_loop_answer(estimates, held_to_controls=True)
    assert answer.verdict == verdict
    assert ("success_lead_kept" in reason_for(answer)) == (verdict == "inconclusive")


def test_the_lead_is_over_the_best_blind_control():
    oracle, model, *blind = ({"returns": np.array(each, float)} for each in ([9, 11], [7, 9], [0, 0], [5, 7], [8, 2]))
    kept, lead, _ = ControlTotals(oracle, blind).kept(model, "returns").sum(axis=0)
    assert kept / lead == (8 - 6) / (10 - 6)


def test_control_decides_and_is_stored(tmp_path):
    result = wp.evaluate_closed_loop([gliding(0.15), gliding(-0.25, "back")], POINTMASS, QUICK, 12)
    assert result.verdicts.useful[["glide", "back", "no-op"]].tolist() == ["no fault found", "fails", "not tested"]
    assert set(result.verdicts.correct) == {"not tested"}
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).verdicts.equals(result.verdicts)


def test_success_counts_and_not_how_near_a_model_comes():
    def aims_beside(context, actions, seeds):
        return {"states": glide(context, actions) + np.array([0.2, 0])}

    result = wp.evaluate_closed_loop(Model(aims_beside), POINTMASS, QUICK, 12)
    assert result.table.return_lead_kept["model"] > 0.8
    assert result.verdicts.useful["model"] == "fails"


def test_where_nothing_succeeds_the_return_can_fail_a_model_and_not_pass_it():
    task = replace(gym.make(POINTMASS).unwrapped.task_spec, success=lambda states, goal: states[..., 0] > 9)
    result = wp.evaluate_closed_loop([gliding(), gliding(0.0, "still")], POINTMASS, QUICK, 12, task=task)
    assert result.verdicts.useful[["glide", "still"]].tolist() == ["inconclusive", "fails"]
    assert "It controls" not in said(result)


def test_without_a_success_test_the_return_decides():
    def walking(sign):
        return wp.from_step(
            lambda s, a: (s + sign * a, s[:, 0] + sign * a[:, 0]), str(sign), outputs=("states", "rewards")
        )

    result = wp.evaluate_closed_loop(
        [walking(0.1), walking(-0.1)], Walk(), QUICK, 6, steps=5, controls=["oracle", "no-op"]
    )
    assert result.verdicts.useful[["0.1", "-0.1"]].tolist() == ["no fault found", "fails"]
    assert "lead in return" in said(result)


def test_keeping_all_of_a_small_lead_is_not_called_control():
    result = wp.evaluate_closed_loop(wp.from_step(dynamics("PointMass")), POINTMASS, QUICK, 60, steps=5)
    assert result.verdicts.useful["model"] == "no fault found"
    assert "But it succeeds in only" in said(result)
    assert "It controls" not in said(result)


def test_where_the_oracle_has_no_lead_nothing_is_concluded():
    idle = FixedCandidates(np.zeros((2, 3, 2)))
    result = wp.evaluate_closed_loop(wp.from_step(dynamics("BlockPush")), BLOCKPUSH, idle, 12, steps=5)
    assert result.verdicts.useful["model"] == "inconclusive"
    assert "This task or planner can't tell" in said(result)


def test_a_policy_that_needs_no_model_is_the_control_to_beat():
    result = wp.evaluate_closed_loop(gliding(), POINTMASS, PolicyProposals(homing()), 12)
    assert result.table.closed_loop_success[["glide", "policy-alone"]].tolist() == [1, 1]
    assert result.verdicts.useful["glide"] == "inconclusive"


@pytest.mark.parametrize("controls", [[], ["oracle"], ["no-op"]])
def test_without_the_controls_there_is_no_verdict(controls):
    result = wp.evaluate_closed_loop(gliding(), POINTMASS, QUICK, 4, steps=3, controls=controls)
    assert result.verdicts.useful["glide"] == "not tested"
