import warnings
from dataclasses import replace
from itertools import pairwise

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from support import BLOCKPUSH, POINTMASS, TASKS, Model, Policy, folder_bytes, glide, gliding, homing, reasons

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MPPI, FixedCandidates, Plan, PolicyProposals, RandomShooting
from wamprobe_gym.results.result import run_of
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper

SMALL = RandomShooting(samples=16, horizon=4)


@pytest.mark.parametrize("name", TASKS)
def test_the_oracle_succeeds_and_the_blind_controls_do_not(name):
    success = wp.evaluate_closed_loop([], f"wamprobe/{name}-v0", CEM(), episodes=40, seed=7).table.closed_loop_success
    assert list(success.index[1:]) == ["no-op", "random", "best-fixed-action"]
    assert success.iloc[0] >= 0.9
    assert success.iloc[1:].max() <= 0.3

    envs = gym.make_vec(f"wamprobe/{name}-v0", num_envs=200)
    envs.action_space.seed(0)
    for action in envs.action_space.sample()[:30] * np.linspace(0.05, 1.5, 30)[:, None]:
        envs.reset(seed=0)
        outcomes = [
            envs.step(np.tile(action, (200, 1)))[4]["is_success"]
            for _ in range(gym.spec(envs.spec.id).max_episode_steps)
        ]
        assert outcomes[-1].mean() <= 0.3


def test_one_cycle_by_hand():
    env = ClosedLoopWrapper(CounterfactualWrapper(gym.make(POINTMASS)), gliding(-0.125), FixedCandidates(), 2)
    env.reset(options={"state": [0, 0], "goal": [1, 0]})
    before = wp.snapshot(env)
    decision = env.plan()
    assert wp.snapshot(env) == before
    assert decision.scores == pytest.approx([-1, -1.5, -0.5, -(1.25**0.5), -(1.25**0.5)])
    assert (decision.choice, decision.regret) == (2, 2)
    observation, reward, *_ = env.cycle()
    assert (observation.tolist(), reward) == ([-0.5, 0, 1, 0], -0.5)
    row = env.to_frame().iloc[0]
    assert row[["predicted_score", "true_return", "regret", "predicted_x", "observed_x"]].tolist() == [
        -0.5,
        -2,
        2,
        0.25,
        -0.5,
    ]
    assert len(env.env.log) == 0


@pytest.mark.parametrize("inner", [lambda env: env, lambda env: gym.wrappers.FrameStackObservation(env, 2)])
def test_only_executed_steps_are_filmed(tmp_path, inner):
    base = CounterfactualWrapper(inner(gym.make(BLOCKPUSH, render_mode="rgb_array", max_episode_steps=5)))
    env = ClosedLoopWrapper(gym.wrappers.RecordVideo(base, str(tmp_path / "v")), wp.baselines(BLOCKPUSH)[0], SMALL, 2)
    env.reset(seed=0)
    assert [env.cycle()[3] for _ in range(3)] == [False, False, True]
    with pytest.raises(wp.WamprobeError, match="episode is over"):
        env.plan()
    env.close()
    assert imageio_ffmpeg.count_frames_and_secs(str(next(tmp_path.glob("v/*.mp4"))))[0] == 6
    assert [decision.candidates.shape[1] for decision in env.decisions] == [4, 3, 1]
    assert all(np.array_equal(decision.scores, decision.true_returns) for decision in env.decisions)


def test_a_restored_wrapper_plans_the_same():
    env = ClosedLoopWrapper(gym.make(POINTMASS), gliding(), CEM(samples=16))
    env.reset(seed=4)
    env.cycle()
    saved, first = wp.snapshot(env), [env.cycle()[0].tolist() for _ in range(3)]
    wp.restore(env, saved)
    assert [env.cycle()[0].tolist() for _ in range(3)] == first


def scores_only(context, actions, seeds):
    return {"scores": -np.linalg.norm(glide(context, actions)[:, :, -1] - context.goal[:, None], axis=-1)}


@pytest.mark.parametrize(
    "planner", [CEM(samples=32), MPPI(samples=32), RandomShooting(), PolicyProposals(homing(noise=0.3), 16)]
)
@pytest.mark.parametrize("outputs", ["states", "scores"])
def test_planners_are_seeded_bounded_batched_and_independent_of_other_episodes(planner, outputs):
    batches = []

    def predict(context, actions, seeds):
        assert np.abs(actions).max() <= 1
        batches.append(len(context))
        return {"states": glide(context, actions), **scores_only(context, actions, seeds)}

    def play(episodes, seed=1):
        return wp.evaluate_closed_loop(Model(predict, outputs=outputs), POINTMASS, planner, episodes, seed, controls=())

    many = play(12)
    assert set(batches) == {12}
    # The first question is asked twice, to see that the model is deterministic.
    assert many.table.model_calls.item() == len(batches) - 1
    assert many.table.closed_loop_success.item() >= 0.9
    pd.testing.assert_frame_equal(play(3).per_context, many.per_context[:3], check_exact=True)
    assert play(3, seed=2).fingerprint != play(3).fingerprint


def test_a_users_planner_gets_the_warm_start_and_is_clipped():
    class Ramp:
        horizon, warm_starts = 3, []

        def plan(self, problem):
            self.warm_starts.append(problem.previous[0, :, 0].tolist())
            assert problem.context.state.shape == (1, 2)
            return Plan(np.array([0.1, 0.2, 5.0])[None, None, :, None] * [1, 1])

    env = ClosedLoopWrapper(gym.make(POINTMASS), gliding(), Ramp())
    env.reset(seed=0)
    env.cycle()
    env.cycle()
    assert Ramp.warm_starts == [[0, 0, 0], [0.2, 1, 0]]


class WildCEM(CEM):
    def plan(self, problem):
        candidates = np.zeros((1, self.samples, problem.horizon, 2))
        candidates[:, -2:] = np.array([-9.0, 9.0])[:, None, None]
        return Plan(candidates)


@pytest.mark.parametrize("noop", [0.0, 3.0])
@pytest.mark.parametrize("planner", [RandomShooting, CEM, MPPI, WildCEM])
def test_a_model_is_asked_only_about_actions_in_the_space(planner, noop):
    asked = []

    def predict(context, actions, seeds):
        asked.append(actions.ravel())
        return {"states": glide(context, actions)}

    env = gym.make(POINTMASS)
    task = replace(env.unwrapped.task_spec, noop=np.full(2, noop))
    env = ClosedLoopWrapper(env, Model(predict), planner(), task=task)
    env.reset(seed=0)
    env.cycle()
    assert (np.concatenate(asked).min(), np.concatenate(asked).max()) == (-1, 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("planner", [RandomShooting, CEM])
def test_draws_that_overflow_are_not_blamed_on_the_model(planner):
    env, most = gym.make("Pendulum-v1").unwrapped, np.finfo(float).max
    env.action_space = gym.spaces.Box(-most, most, (1,), np.float64)
    env = ClosedLoopWrapper(env, Model(lambda c, a, s: {"scores": a[:, :, 0, 0]}, outputs=("scores",)), planner())
    env.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="actions must be finite"):
        env.plan()


def test_flat_discrete_candidates_are_refused_by_their_shape():
    class Flat:
        def plan(self, problem):
            return Plan(np.zeros(4))

    env = ClosedLoopWrapper(gym.make("CartPole-v1"), Model(None, outputs=("scores",)), Flat())
    env.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match=r"must have shape \[B, K, H\], not \[4\]"):
        env.plan()


def test_ties_go_to_the_no_op_or_else_to_a_draw_that_ignores_order():
    def chosen(candidates, seed):
        env = ClosedLoopWrapper(gym.make(POINTMASS), gliding(0.0), FixedCandidates(np.array(candidates)[:, None]))
        env.reset(seed=seed)
        return tuple(env.plan().actions[0])

    moves = [[1, 0], [0, 1], [-1, 0]]
    assert chosen([*moves, [0, 0]], 0) == (0, 0)
    assert all(chosen(moves, seed) == chosen(moves[::-1], seed) for seed in range(12))
    assert len({chosen(moves, seed) for seed in range(12)}) == 3


def test_proposals_beat_the_policy_alone_and_controls_can_be_left_out():
    planner = PolicyProposals(homing(noise=0.8), samples=16)
    result = wp.evaluate_closed_loop(gliding(), POINTMASS, planner, 30, controls=["policy-alone", "no-op"])
    assert list(result.table.index) == ["glide", "no-op", "policy-alone"]
    assert "as far as it beats policy-alone" in " ".join(repr(result).split())
    assert result.compare("glide", "policy-alone", "closed_loop_success").lower > 0
    assert "left out of the controls" in reasons(result, "oracle-pointmass")["closed_loop_return"]
    assert "oracle control was not run" in reasons(result, "glide")["planning_gap"]
    never = result.intervals.query("model_id == 'no-op' and metric == 'closed_loop_success'").iloc[0]
    assert (never.estimate, never.lower) == (0, 0)
    assert never.upper > 0.1


def test_a_costly_task_with_no_policy_runs_policies_and_asks_models_for_a_planner():
    task = replace(gym.make(POINTMASS).unwrapped.task_spec, costly=True)
    with pytest.raises(wp.WamprobeError, match="'glide' has nothing to choose among"):
        wp.evaluate_closed_loop(gliding(), POINTMASS, task=task)
    result = wp.evaluate_closed_loop(homing(), POINTMASS, task=task)
    assert list(result.table.index) == ["policy", "no-op", "random", "best-fixed-action"]
    assert "no policy of its own" in reasons(result, "oracle-pointmass")["closed_loop_return"]
    # Five episodes of 30 steps, in whole chunks of four.
    assert result.per_context.episode.nunique() == 5
    assert result.latency.set_index("model_id").calls["policy"] == 8


def test_an_oracle_that_would_take_hours_is_announced():
    model = wp.from_step(lambda states, actions: (states, states[:, 0]), outputs=("states", "rewards"))
    # 100 episodes × 200 steps × 128 samples × 4 iterations × horizon 12.
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="122,880,000 steps"):
        wp.evaluate_closed_loop(model, "Pendulum-v1")


def test_a_larger_budget_exploits_an_optimistic_model():
    def gullible(context, actions, seeds):
        """Believes that going hard left for the whole horizon earns a bonus."""
        bonus = 20 * np.maximum(-actions[..., 0].mean(axis=-1) - 0.9, 0) / 0.1
        return {"scores": scores_only(context, actions, seeds)["scores"] + bonus}

    model = Model(gullible, outputs="scores", scores_are_returns=True)
    result = wp.evaluate_closed_loop(model, POINTMASS, SMALL, 30, steps=12, controls=["oracle"], budgets=[4, 256])
    sweep = result.budget_sweep.set_index(["model_id", "metric", "candidates"])
    assert sweep.lower["model", "optimism", 256] > sweep.upper["model", "optimism", 4]
    assert sweep.upper["model", "closed_loop_return", 256] < sweep.lower["model", "closed_loop_return", 4]
    assert (
        sweep.lower["oracle-pointmass", "closed_loop_return", 256]
        > sweep.upper["oracle-pointmass", "closed_loop_return", 4]
    )
    assert sweep.estimate["oracle-pointmass", "optimism", 256] == 0


def test_a_spy_sees_only_what_has_happened_and_learns_nothing_from_ids():
    seen = []

    def spy(context, actions, seeds):
        seen.append(context)
        return {"states": glide(context, actions)}

    wp.evaluate_closed_loop(Model(spy, history=2), POINTMASS, SMALL, 40, steps=5, controls=())
    assert np.array_equal(seen.pop(0).ids, seen[0].ids)
    assert [set(context.elapsed) for context in seen] == [{step} for step in range(5)]
    assert all(np.array_equal(later.states[:, 0], earlier.state) for earlier, later in pairwise(seen))
    digits = np.array([[list(name[1:]) for name in context.ids] for context in seen])
    assert len({name for context in seen for name in context.ids}) == 200
    # No digit is tied to the episode or to the step.
    assert (digits[1:] == digits[:-1]).mean(axis=(0, 1)).max() < 0.2
    assert (digits[:, 1:] == digits[:, :-1]).mean(axis=(0, 1)).max() < 0.2


def test_a_model_that_raises_in_mid_episode_keeps_the_finished_episodes():
    def tires(context, actions, seeds):
        if context.elapsed.max() == 3:
            raise RuntimeError("out of memory")
        return {"states": glide(context, actions)}

    with pytest.raises(wp.ModelError, match=r"'model', on context .* RuntimeError: out of memory") as caught:
        wp.evaluate_closed_loop([gliding(), Model(tires)], POINTMASS, SMALL, 5, controls=["no-op"])
    whole = wp.evaluate_closed_loop(gliding(), POINTMASS, SMALL, 5, controls=())
    finished = caught.value.finished
    assert finished.model_id.value_counts().to_dict() == {"no-op": 5, "glide": 5}
    assert finished.query("model_id == 'glide'").closed_loop_return.tolist() == pytest.approx(
        whole.per_context.closed_loop_return.tolist()
    )

    env = ClosedLoopWrapper(gym.make(POINTMASS), Model(tires), SMALL)
    env.reset(seed=0)
    with pytest.raises(wp.ModelError):
        list(iter(env.cycle, object()))
    assert len(env.decisions) == 3


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (
            Model(lambda c, a, s: {"scores": np.full(a.shape[:2], np.nan)}, outputs="scores"),
            {},
            "scores with the non-finite",
        ),
        (gliding(), {"execute_prefix": 5}, "execute_prefix is 5, which is longer than the horizon 4"),
        (gliding(), {"controls": ["orcale"]}, "did you mean 'oracle'"),
        (gliding(), {"episodes": 0}, "episodes must be"),
        (gliding(), {"planner": CEM}, r"such as CEM\(\)"),
        (gliding(), {"planner": FixedCandidates(), "budgets": [4]}, "samples"),
        (gliding(), {"planner": PolicyProposals()}, "no policy of its own"),
        (gliding(), {"planner": PolicyProposals(homing(2), horizon=4)}, "chunks of 2 steps, but 4 are needed"),
        (gliding(model_id="random"), {}, "duplicate model id"),
        (Model(None, outputs="frames"), {}, "can't plan"),
        (Policy(lambda context, seeds: np.zeros((len(context), 2))), {}, r"expected \[2, any, 2\]"),
    ],
)
def test_bad_set_ups_name_their_cause(model, arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.evaluate_closed_loop(model, POINTMASS, **{"planner": SMALL, "episodes": 2, "steps": 5} | arguments)


def test_results_are_byte_stable_apart_from_latency_and_resume_from_the_cache(tmp_path):
    episodes = []

    def counting(context, actions, seeds):
        episodes.append(len(context))
        return {"states": glide(context, actions)}

    def play(folder, count, planner=SMALL, **arguments):
        episodes.clear()
        result = wp.evaluate_closed_loop(Model(counting, revision="1"), POINTMASS, planner, count, steps=3, **arguments)
        result.save(tmp_path / folder)
        return {name: data for name, data in folder_bytes(tmp_path / folder).items() if name != "latency.json"}

    plain = play("plain", 6)
    assert wp.Result.load(tmp_path / "plain").latency.set_index("model_id").mean_seconds["model"] > 0
    play("first", 5, cache_dir=tmp_path / "cache")
    assert play("resumed", 6, cache_dir=tmp_path / "cache") == plain
    # The new episode, after three of the old questions.
    assert (episodes[-3:], sum(episodes[:-3])) == ([1, 1, 1], 3)
    play("other", 6, RandomShooting(samples=17, horizon=4), cache_dir=tmp_path / "cache")
    assert episodes[-4:] == [6, 6, 6, 6]
    with pytest.warns(UserWarning, match="not cached"):
        wp.evaluate_closed_loop(gliding(), gym.make(POINTMASS), SMALL, 1, controls=(), cache_dir=tmp_path / "cache")


def test_latency_is_the_wait_for_a_decision_however_many_episodes_share_it(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def act(context, seeds):
        clock[0] += 0.02
        return np.zeros((len(context), 1, 2))

    models = [Policy(act, "together"), Policy(act, "alone", batch_size=1)]
    latency = wp.evaluate_closed_loop(models, POINTMASS, episodes=20, steps=5, controls=[]).latency
    assert latency[["calls", "mean_batch_size"]].values.tolist() == [[5, 20], [100, 1]]
    np.testing.assert_allclose(latency[["mean_seconds", "median_seconds", "p95_seconds"]], 0.02)


@pytest.mark.parametrize("profiled_on", [POINTMASS, BLOCKPUSH])
def test_a_run_records_its_offline_source_and_notes_another_task(profiled_on, tmp_path):
    offline = wp.evaluate(wp.from_step(lambda states, actions: states, "glide"), profiled_on, contexts=10)
    loop = wp.evaluate_closed_loop(gliding(), POINTMASS, SMALL, 2, steps=2, controls=[], offline=offline)
    loop.save(tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert offline.fingerprint in report
    assert (f"offline metrics are from {profiled_on}" in report) == (profiled_on == BLOCKPUSH)


def test_a_control_that_is_asked_for_and_cannot_run_is_listed():
    result = wp.evaluate_closed_loop(gliding(), POINTMASS, episodes=1, steps=2, controls=["policy-alone"])
    assert "no policy" in reasons(result, "policy-alone")["closed_loop_return"]


def test_a_policys_calls_are_counted_and_no_planner_is_named():
    result = wp.evaluate_closed_loop(homing(), POINTMASS, episodes=2, steps=12, execute_prefix=4, controls=["no-op"])
    assert result.table.model_calls.tolist() == [3, 0]
    assert "planner" not in run_of(result).record.settings
