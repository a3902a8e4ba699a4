"""Faults are planted in the true dynamics, so the right cause is known. `benchmarks/causes.py` plants many more."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from support import (
    BLOCKPUSH,
    FIXTURES,
    HOSTILE,
    POINTMASS,
    Model,
    dynamics,
    folder_bytes,
    glide,
    gliding,
    homing,
    reasons,
)

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, FixedCandidates, RandomShooting

QUICK = CEM(samples=32, horizon=6, iterations=2)


def diagnosed(model, env=POINTMASS, planner=QUICK, **options):
    return wp.diagnose(model, env, planner, **{"episodes": 12, "contexts": 20, "resamples": 200, "steps": 20} | options)


def said(result):
    return " ".join(repr(result).split())


def first(result):
    return tuple(result.causes.loc[0, ["cause", "detail"]])


def distance(states, context):
    return np.linalg.norm(states - context.goal[:, None, None], axis=-1)


def signless(context, actions):
    return glide(context, np.abs(actions))


@pytest.fixture(scope="module")
def pair():
    return diagnosed([gliding(-0.25, HOSTILE), gliding(0.15, "slow")])


def test_a_repair_is_reported_and_never_applied(pair):
    assert first(pair) == ("wiring", "give it actions * -1")
    assert list(pair.causes)[:7] == ["model_id", "cause", "detail", "recovered", "lower", "upper", "message"]
    row = pair.table.loc[HOSTILE]
    assert (row.closed_loop_success, row.effect_gain < -0.9) == (0, True)
    assert pair.causes.recovered[0] == 1
    assert 0.7 < pair.causes.lower[0] < 1


def test_a_model_that_controls_is_told_so_before_its_findings(pair):
    assert pair.verdicts.loc["slow"].tolist() == ["no fault found", "fails", "no fault found"]
    assert "slow" not in set(pair.causes.model_id)
    assert "slow: - Is the future useful? Yes. It controls" in said(pair)


def test_a_model_that_controls_pays_for_no_swaps():
    calls = []
    model = Model(lambda context, actions, seeds: calls.append(len(context)) or {"states": glide(context, actions)})
    diagnosed(model)
    asked, calls[:] = sum(calls), []
    wp.evaluate_closed_loop(model, POINTMASS, QUICK, 12, steps=20, controls=())
    wp.evaluate(model, POINTMASS, contexts=20)
    assert asked == sum(calls)


def test_its_halves_are_the_studies_own(pair):
    model = gliding(0.15, "slow")
    alone = wp.evaluate(model, POINTMASS, contexts=20, resamples=200).table.loc["slow"]
    steered = wp.evaluate_closed_loop(model, POINTMASS, QUICK, 12, steps=20).table.loc["slow"]
    row = pair.table.loc["slow"]
    assert row[alone.index].equals(alone)
    assert [row.closed_loop_return, row.optimism_closed_loop] == [steered.closed_loop_return, steered.optimism]
    assert [pair.compare("slow", HOSTILE, name).contexts for name in ("state_fde", "closed_loop_return")] == [20, 12]
    assert len(pair.profile.per_context) == 2 * 20


def test_it_saves_loads_and_reports(pair, tmp_path, command):
    pair.save(tmp_path / "run")
    loaded = wp.Result.load(tmp_path / "run")
    for name in ("table", "causes", "verdicts", "findings", "skipped", "by_phase", "by_step", "trajectories"):
        assert getattr(loaded, name).equals(getattr(pair, name)), name
    assert command("report run --output again")[0] == 0
    assert folder_bytes(tmp_path / "again") == folder_bytes(tmp_path / "run")
    for name in ("report.html", "report.md"):
        page = (tmp_path / "run" / name).read_text()
        assert "Likeliest cause: wiring" in page
        assert "<script>" not in page


def test_the_stored_diagnosis_keeps_its_causes():
    stored = wp.Result.load(FIXTURES / "v2/diagnosis")
    assert first(stored) == ("wiring", "give it actions * -1")
    assert (
        len(stored.replay("back", stored.per_context.context_id[0], gym.make(POINTMASS, render_mode="rgb_array"))) == 11
    )


def test_dynamics_are_placed_in_a_group_and_a_phase():
    true = dynamics("BlockPush")

    def frozen(states, actions):
        return np.concatenate([true(states, actions)[:, :2], states[:, 2:]], axis=1)

    result = diagnosed(wp.from_step(frozen), BLOCKPUSH, episodes=8, steps=25)
    recovered = result.causes.set_index("detail").recovered
    assert result.causes.cause[0] == "dynamics"
    assert recovered["true futures for the object"] == recovered["true futures"] == 1
    assert recovered["true futures in the phase 'in contact'"] > 0.5
    assert recovered["true futures for the effector"] == recovered["true futures in the phase 'free'"] == 0
    assert "task's score already" in reasons(result, "model")["value"]


def scoring(futures, value, outputs=("states", "scores")):
    def predict(context, actions, seeds):
        states = futures(context, actions)
        return {"states": states, "scores": value(states, context)}

    return Model(predict, outputs=outputs)


def nearness(states, context):
    return -distance(states, context).sum(axis=-1)


def progress(states, context):
    return distance(context.state[:, None, None], context)[..., 0] - distance(states, context)[..., -1]


def remoteness(states, context):
    return distance(states, context)[..., -1]


def half_mirrored(context, actions):
    return glide(context, np.where(context.state[:, :1, None, None] > 0, -actions, actions))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (scoring(glide, remoteness), "value"),
        (scoring(signless, nearness), "dynamics"),
        (scoring(half_mirrored, progress), "dynamics"),
    ],
)
def test_a_model_with_its_own_value(model, cause):
    assert first(diagnosed(model))[0] == cause


def test_a_model_of_scores_alone_is_asked_about_true_states():
    result = diagnosed(scoring(signless, nearness, "scores"))
    assert first(result) == ("dynamics", "true futures under its own scores")


def test_scores_that_are_wrong_from_true_states_too_clear_nothing():
    result = diagnosed(scoring(glide, remoteness, "scores"))
    assert not {"dynamics", "value"} & set(result.causes.cause)
    assert "its value or its single steps are wrong" in said(result)
    assert "needs predicted states" in reasons(result, "model")["value"]


def test_exact_predictions_at_too_coarse_a_frame_skip_are_not_called_wrong():
    true = wp.from_step(dynamics("GripperCatch"))
    model = Model(lambda c, a, s: {"states": true.predict_future(c, a, seeds=s).states[:, :, 4::5]}, frame_skip=5)
    planner = CEM(samples=32, horizon=10, iterations=2)
    result = diagnosed(model, "wamprobe/GripperCatch-v0", planner, episodes=8, steps=30, execute_prefix=1)
    assert result.causes.cause[0] == "horizon"
    assert result.causes.set_index("detail").recovered["true futures"] == 0


def test_two_faults_are_no_single_cause():
    result = diagnosed(scoring(signless, remoteness))
    assert result.causes.message[0].startswith("No single cause")
    assert result.causes.recovered.max() < 0.5
    assert "Likeliest cause" not in said(result)


def test_a_repair_is_pointed_out_even_if_another_fault_remains():
    result = diagnosed(scoring(lambda context, actions: glide(context, actions[..., ::-1]), remoteness))
    assert result.causes.message[0].startswith("No single cause")
    assert "If you give it actions[..., [1, 0]]" in said(result)


def test_errors_that_build_up_are_the_horizon():
    def unstable(context, actions, seeds):
        return {"states": glide(context, actions) + (np.arange(actions.shape[2]) > 2)[:, None] * 2.0}

    result = diagnosed(Model(unstable))
    assert first(result) == ("horizon", "plans of 3 steps, not 6")
    assert "horizon=3" in result.causes.message[0]


def test_stale_plans_are_the_horizon():
    result = diagnosed(
        Model(lambda c, a, s: {"states": glide(c, a * np.exp(-np.abs(c.state))[:, None, None])}),
        planner=CEM(samples=32, horizon=10),
        execute_prefix=10,
    )
    assert result.causes.cause[0] == "horizon"
    assert result.causes.set_index("detail").recovered["replanning after 1 step, not 10"] > 0.5


@pytest.mark.parametrize("planner", [RandomShooting(samples=3), FixedCandidates(np.zeros((2, 4, 2)))])
def test_a_planner_under_which_the_oracle_fails_is_the_search(planner):
    result = diagnosed(wp.from_step(dynamics("PointMass")), planner=planner)
    assert result.causes.cause[0] == "search"
    assert "The oracle fails under this planner too" in said(result)


def test_true_frames_under_a_poor_distance_are_the_value():
    draw, true = gym.make(POINTMASS).unwrapped, dynamics("PointMass")

    def frames(context, actions, seeds):
        ends = true(context.state[:, None], actions[:, :, 0])
        drawn = []
        for goal, own in zip(context.goal, ends, strict=True):
            draw.reset(options={"goal": goal})
            drawn.append(draw.draw_states(own, (16, 16)))
        return {"frames": np.array(drawn)[:, :, None].repeat(actions.shape[2], axis=2)}

    model = Model(frames, outputs="frames", goal_distance=True, image_size=(16, 16), frame_skip=1)
    task = replace(draw.task_spec, horizon=1)
    options = {"planner": RandomShooting(samples=12, horizon=1), "episodes": 6, "steps": 16, "task": task}
    assert diagnosed(model, **options).causes.empty

    def euclidean(first, second):
        return np.linalg.norm((first * 1.0 - second).reshape(len(first), -1), axis=1)

    result = diagnosed(model, frame_distance=euclidean, **options)
    recovered = result.causes.groupby("cause").recovered.max()
    assert result.causes.cause[0] == "value"
    assert recovered["dynamics"] == 0
    assert result.causes.detail[0] == "the distance all-scales, not euclidean"
    assert "try frame_distance='all-scales'" in result.causes.message[0]


class Slide(gym.Env):
    """Earns minus its distance from 0."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,), np.float64), gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = float(self.np_random.choice([-1, 1]) * self.np_random.uniform(1, 1.2))
        return np.array([self.x]), {}

    def step(self, action):
        self.x += 0.3 * float(action[0])
        return np.array([self.x]), -abs(self.x), False, False, {}


def test_a_wrong_reward_head_on_an_outside_env_is_the_value():
    model = wp.from_step(lambda s, a: (s + 0.3 * a, np.abs(s + 0.3 * a)[:, 0]), outputs=("states", "rewards"))
    result = diagnosed(model, Slide(), RandomShooting(samples=8, horizon=2), episodes=6, steps=8)
    assert result.verdicts.useful["model"] == "fails"
    assert result.causes.cause[0] == "value"
    assert result.causes.set_index("detail").recovered["true futures under its own rewards"] == pytest.approx(
        0, abs=1e-9
    )


def test_a_change_that_the_model_refuses_is_skipped():
    def fixed(context, actions, seeds):
        assert actions.shape[2] in (4, 5, 6), "plans of six only"
        return {"states": signless(context, actions)}

    class Patient(Model):
        def predict_future(self, context, actions, *, seeds):
            if context.elapsed.max() > 10:
                return wp.Prediction(states=signless(context, actions))
            return super().predict_future(context, actions, seeds=seeds)

    result = diagnosed(Patient(fixed))
    assert result.causes.cause[0] == "dynamics"
    assert reasons(result, "model")["horizon"].str.contains("plans of six only").all()


def test_one_model_that_fails_costs_the_others_nothing():
    broken = Model(lambda context, actions, seeds: 1 / 0, "broken")
    with pytest.warns(UserWarning, match="go on"), pytest.raises(wp.ModelError, match="ZeroDivision") as caught:
        diagnosed([broken, gliding(-0.25), homing()], episodes=6)
    assert first(caught.value.result)[0] == "wiring"
    assert "no futures" in reasons(caught.value.result, "policy")["causes"]


def test_workers_and_the_cache_change_nothing(tmp_path):
    model = Model(lambda context, actions, seeds: {"states": signless(context, actions)}, revision="1")
    plain = diagnosed(model, episodes=4, steps=12)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            assert diagnosed(model, episodes=4, steps=12, cache_dir=tmp_path, executor=pool).causes.equals(plain.causes)


def test_the_command(command, tmp_path):
    (tmp_path / "m.py").write_text("from support import gliding\nmodel = gliding(-0.25)")
    line = "diagnose --benchmark pointmass --model m.py:model --episodes 6 --contexts 12 --planner shooting --horizon 4"
    status, printed, _ = command(f"{line} --stop-at-success --output run")
    assert (status, "Likeliest cause: wiring" in printed) == (0, True)
    assert wp.Result.load("run").kind == "diagnosis"
    assert command("diagnose")[2] == "error: name a model with --model\n"
