"""Diagnosing agents as they act, against the best that is known."""

import gymnasium as gym
import numpy as np
import pytest
from agents import DISCOUNT, LINE, STEPS, Line, agent, policy, step, value
from support import POINTMASS, homing

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MCTS, Actor, Plan

SEARCH = MCTS(simulations=8)


def diagnosed(model, planner=SEARCH, env=LINE, **options):
    return wp.diagnose(model, env, planner, **{"episodes": 12, "contexts": 12, "progress": False} | options)


def reason(result, name="agent"):
    return result._summary.reasons[name]["Is the future useful?"]


def test_a_sound_agent_controls_with_no_oracle_and_no_cause(tmp_path):
    result = diagnosed(agent())
    assert result.verdicts.useful["agent"] == "no fault found"
    assert result.causes.empty
    assert "oracle-simulator" not in result.table.index
    best = STEPS + 1 - np.floor(result.trajectories.query("step == 0 and model_id == 'agent'").obs_0.abs()).mean()
    assert result.controllers.estimate.tolist() == pytest.approx([best, best])
    blind = result.table.closed_loop_return.drop("agent").max()
    assert result.table.return_lead_kept["agent"] == pytest.approx((best - blind) / (15 - blind))
    assert result.table.value_bias["agent"] == pytest.approx(0, abs=1e-9)
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).controllers.equals(result.controllers)
    assert "Does search help?" in (tmp_path / "report.html").read_text().partition("</section>")[0]


def astray(latents, actions):
    ahead = np.abs(latents) - 0.6 * np.abs(actions[:, None] - 1) * np.sign(latents) * (1 - actions[:, None])
    return np.sign(latents) * (ahead - 0.9 * (actions[:, None] == 1)), np.zeros(len(latents))


def lazy(latents, actions):
    return step(latents, actions)[0], 50.0 * (actions == 1)


FAULTS = {
    "dynamics": ("dynamics", {"step": astray}),
    "rewards": ("value", {"step": lazy}),
    "value head": ("value", {"value": lambda latents: 100 * np.abs(latents[:, 0])}),
    "policy head": ("policy", {"policy": lambda latents: np.tile([0.001, 0.998, 0.001], (len(latents), 1))}),
    "encoder": ("value", {"encode": lambda seen: np.abs(seen) + 30}),
}


@pytest.mark.parametrize("part", FAULTS)
def test_the_part_with_the_fault_comes_first(part):
    cause, fault = FAULTS[part]
    # With a weak prior, the search goes by its model.
    mild = (
        {"policy": lambda latents: (policy(latents) + 3) / 10} if part in ("dynamics", "rewards", "value head") else {}
    )
    result = diagnosed(agent(**mild | fault), MCTS(simulations=16), episodes=16 if part == "dynamics" else 8)
    assert result.verdicts.useful["agent"] == "fails"
    assert (result.causes.cause[0], result.causes.part[0]) == (cause, part)
    assert not result.causes.message[0].startswith("No single")


class Greedy:
    horizon = 1

    def plan(self, problem):
        actions = np.tile([0, 1, 2], len(problem.root))
        ahead, rewards, _ = problem.step(problem.root.repeat(3), actions)
        return Plan(actions.reshape(-1, 3, 1), (rewards + problem.value(ahead)).reshape(-1, 3).argmax(axis=1))


def test_a_search_of_your_own_gets_its_cause_through_an_encoder_of_the_past():
    def encode(observations, actions):
        return observations[:, -1]

    def one_sided(latents, actions):
        return step(latents, actions**2 % 4)[0], step(latents, actions)[1]

    causes = diagnosed(
        agent(encode=encode, step=one_sided, inputs=("observations", "actions"), history=2), Greedy()
    ).causes
    assert (causes.cause[0], causes.detail[0], causes.recovered[0]) == (
        "dynamics",
        "true futures through its own encoder",
        1,
    )


def test_an_actor_that_exploits_its_model_is_shown_where_the_two_part():
    def wishful(latents, actions):
        """Standing still leads to the end, at two units a step."""
        ahead = np.where(
            actions[:, None] == 1, np.sign(latents) * (np.abs(latents) - 2).clip(0), step(latents, actions)[0]
        )
        return ahead, (np.abs(ahead[:, 0]) < 1) * 1.0

    result = diagnosed(agent(step=wishful, policy=lambda latents: np.tile([0.3, 0.4, 0.3], (len(latents), 1))), Actor())
    curve, starts = result.imagined_returns, result.trajectories.query("step == 0 and model_id == 'agent'").obs_0.abs()
    assert curve.imagined.iloc[-1] == pytest.approx((STEPS - np.floor((starts - 1) / 2)).mean())
    assert (curve.real == 0).all()
    assert 4 <= curve.step[curve.is_apart].min() <= 7
    assert result.causes.cause[0] == "dynamics"


def test_an_actor_whose_model_foresees_its_failure_has_the_cause_policy():
    result = diagnosed(agent(policy=lambda latents: np.tile([0.3, 0.4, 0.3], (len(latents), 1))), Actor())
    assert not result.imagined_returns.is_apart.any()
    assert result.causes.cause[0] == "policy"
    assert result.controllers.gain_lower[1] > 10


def test_a_value_head_is_held_against_the_returns_that_follow():
    table = wp.evaluate_closed_loop(
        agent(value=lambda latents: value(latents) + 2), LINE, Actor(), 4, controls=()
    ).table
    # Its last value stands for the rest, and is too high as well.
    assert table.value_bias.item() == pytest.approx(2 * np.mean(1 - DISCOUNT ** np.arange(1, STEPS)))


def test_a_plain_policy_gets_a_verdict():
    policies = [homing(1, model_id="homing"), homing(1, noise=20.0, model_id="lost")]
    assert diagnosed(policies, None, POINTMASS).verdicts.useful[:2].tolist() == ["no fault found", "fails"]


def exact(model_id="agent"):
    return wp.from_step(step, model_id, outputs=("states", "rewards"))


def test_a_model_that_is_level_with_a_weak_oracle_is_told_that_the_planner_is_the_limit():
    result = diagnosed(exact(), CEM(samples=16, iterations=2, horizon=9), expert=40)
    assert result.verdicts.useful["agent"] == "inconclusive"
    assert result.table.oracle_lead_kept["agent"] == pytest.approx(1)
    assert "of the expert's lead" in reason(result)
    assert "The planner is the limit" in reason(result)
    assert "more episodes" not in repr(result).lower()


def test_an_expert_plays_the_same_episodes_and_sets_the_yardstick():
    def expert(seen):
        return int(policy(seen[None]).argmax())

    def dawdling(latents):
        return np.where(np.abs(latents) < 8, policy(latents), [0.0, 1.0, 0.0])

    env = gym.wrappers.TimeLimit(Line(), STEPS)
    result = wp.evaluate_closed_loop(agent(policy=dawdling), env, Actor(), 30, expert=expert, controls=["random"])
    returns = result.table.closed_loop_return
    expected = (returns["agent"] - returns["random"]) / (returns["expert"] - returns["random"])
    assert result.table.return_lead_kept["agent"] == pytest.approx(expected)
    assert result.verdicts.useful["agent"] == "fails"


@pytest.mark.parametrize(
    ("make", "options", "applies"),
    [
        (lambda: gym.make(LINE), {}, True),
        (lambda: gym.wrappers.TransformObservation(gym.make(LINE), lambda seen: seen, None), {}, True),
        (lambda: gym.wrappers.TransformReward(gym.make(LINE), lambda reward: reward - 1), {}, False),
        (lambda: gym.make(LINE, max_episode_steps=40), {}, False),
        (lambda: LINE, {"steps": 20}, False),
    ],
)
def test_the_threshold_counts_only_for_the_task_that_it_was_registered_with(make, options, applies):
    table = wp.evaluate_closed_loop(agent(), make(), Actor(), 6, controls=["random"], **options).table
    assert ("return_lead_kept" in table) == applies


def test_with_no_oracle_a_model_under_our_planner_is_not_failed_by_the_threshold():
    result = wp.evaluate_closed_loop(exact(), LINE, CEM(samples=4, horizon=1), 60, controls=["random"])
    assert result.verdicts.useful["agent"] == "inconclusive"
    assert "the planner may be the limit" in reason(result)


def test_a_command_asks_an_agent_as_python_does(command, tmp_path):
    (tmp_path / "mine.py").write_text("from agents import agent\nmodel = agent()\n")
    line = f"diagnose --model mine.py:model --env {LINE} --episodes 4 --contexts 4 --expert 16 --output run"
    assert command(line)[0] == 0
    assert wp.Result.load("run").table.equals(diagnosed(agent(), None, episodes=4, contexts=4, expert=16).table)
