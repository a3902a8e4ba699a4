"""`imagine` and `rank_policies`."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import pearsonr, spearmanr
from support import BLOCKPUSH, HOSTILE, POINTMASS, Model, Policy, dynamics, glide, gliding, homing, reasons, sampled

import wamprobe_gym as wp
from wamprobe_gym.evaluators.policies import agreement

MOVE = dynamics("PointMass")
PIXELS = {"obs_type": "pixels", "image_size": 32}


def centre(frames, weights):
    """Of what `weights` picks out, in the arena's units."""
    rows, columns = (weights.sum(axis=axis) @ np.arange(frames.shape[1]) / weights.sum(axis=(1, 2)) for axis in (2, 1))
    return (
        (np.stack([columns, -rows], axis=1) + np.array([1, -1]) * (0.5 - frames.shape[1] / 2)) * 4.32 / frames.shape[1]
    )


def disc(frames):
    return centre(frames, np.maximum(frames[..., 2] - frames[..., 1].astype(float) - 10, 0))


def sliding(context, actions, seeds):
    """A model of pixels alone: the whole picture moves by a pixel for each action."""
    shifts = np.sign(actions[..., 0]).cumsum(axis=2).astype(int)
    frames = [np.roll(context.frames[at[0], -1], shifts[at], axis=1) for at in np.ndindex(shifts.shape)]
    return {"frames": np.reshape(frames, (*shifts.shape, 32, 32, 3))}


def drawing(context, actions, seeds):
    """A model of frames that reads the state, which it doesn't predict."""
    env, frames = gym.make(POINTMASS).unwrapped, []
    for goal, states in zip(context.goal, glide(context, actions), strict=True):
        env.reset(options={"goal": goal})
        frames.append(env.draw_states(np.nan_to_num(states), (32, 32)))
    return {"frames": np.array(frames)}


def frames_by(predict):
    return Model(predict, outputs=("frames",), inputs=("frames",), image_size=(32, 32))


def odometer():
    return wp.from_recurrent(lambda seen: seen[:, :2], lambda *_: pytest.fail("it saw the truth"), MOVE, lambda at: at)


def extrapolating(context, actions, seeds):
    """Right only if its history holds its own last prediction, and the action that led to it."""
    return {"states": MOVE(MOVE(context.states[:, 0], context.actions[:, 0]), actions[:, 0, 0])[:, None, None]}


EXACT = {
    "step": lambda: wp.from_step(MOVE),
    "recurrent": odometer,
    "latent": lambda: wp.from_latent(
        lambda seen: -seen[:, :2], lambda at, push: (z := MOVE(at, -push), -z), outputs=("latents", "states")
    ),
    "history": lambda: Model(extrapolating, history=2),
    "oracle": lambda: wp.baselines(POINTMASS)[0],
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_model_is_the_real_env(name):
    real, imagined = gym.make(POINTMASS), wp.imagine(POINTMASS, EXACT[name](), render_mode="rgb_array")
    check_env(imagined, skip_close_check=True)
    assert imagined.observation_space == real.observation_space
    assert np.array_equal(imagined.reset(seed=5)[0], real.reset(seed=5)[0])
    for action in sampled(real, 30):
        ours, theirs = imagined.step(action), real.step(action)
        assert ours[0] == pytest.approx(theirs[0])
        assert (ours[1], *ours[2:]) == (pytest.approx(theirs[1]), *theirs[2:])
    assert ours[3]
    assert np.array_equal(imagined.render(), real.unwrapped.draw_states(ours[0][:2], (480, 480)))


@pytest.mark.parametrize("name", EXACT)
def test_the_vector_form_restarts_each_copy_on_its_own(name):
    def near_centre(states):
        return np.abs(states[:, 0]) < 0.3

    real = gym.make(POINTMASS)
    real.unwrapped._terminate_on_success = True
    envs = wp.imagine(real, EXACT[name](), num_envs=6, success=near_centre)
    seen, ended, endings = envs.reset(seed=3)[0], np.zeros(6, dtype=bool), []
    assert np.array_equal(seen[2], gym.make(POINTMASS).reset(seed=5)[0])
    for _ in range(12):
        actions = -np.sign(seen[:, :2])
        after, rewards, terminated, _, info = envs.step(actions)
        assert after[~ended, :2] == pytest.approx(MOVE(seen[:, :2], actions)[~ended])
        assert (after[ended, 2:] != seen[ended, 2:]).all()
        assert not rewards[ended].any()
        assert np.array_equal(terminated, info["is_success"] & ~ended)
        seen, ended = after, terminated
        endings.append(ended.sum())
    assert np.count_nonzero(endings) > 4
    assert max(endings) < 6


def test_the_steps_are_the_models_and_it_is_asked_once_for_each():
    asked = []
    env = wp.imagine(POINTMASS, wp.from_step(lambda states, actions: asked.append(0) or states + 0.1 * actions))
    env.reset(seed=0, options={"state": [0, 0]})
    asked.clear()
    assert [env.step(np.ones(2))[0][0] for _ in range(30)][-11:] == pytest.approx([2.0] * 11)
    assert len(asked) == 30


def test_a_frame_skip_holds_the_observation_between_the_models_steps():
    model = Model(
        lambda context, actions, seeds: {"states": glide(context, actions)[:, :, 2::3]}, frame_skip=3, history=2
    )
    env = wp.imagine(POINTMASS, model)
    env.reset(seed=0, options={"state": [0, 0]})
    assert [env.step([push, 0])[0][0] for push in (1, 1, 0, -1, 0, 0)] == [0, 0, 0.5, 0.5, 0.5, 0.25]


@pytest.mark.filterwarnings("ignore:every reward will be 0")
@pytest.mark.parametrize("kwargs", [PIXELS, {}])
def test_a_model_of_frames_goes_on_from_its_own(kwargs):
    horizons = []
    model = frames_by(
        lambda context, actions, seeds: horizons.append(actions.shape[2]) or sliding(context, actions, seeds)
    )
    env = wp.imagine(POINTMASS, model, env_kwargs=kwargs, render_mode="rgb_array")
    check_env(env, skip_close_check=True)
    first = env.reset(seed=1)[0]
    assert np.array_equal(first, gym.make(POINTMASS, **PIXELS).reset(seed=1)[0])
    last = [env.step(np.ones(2))[0] for _ in range(5)][-1]
    assert np.array_equal(last, np.roll(first, 5, axis=1))
    assert np.array_equal(env.render(), last)
    assert set(horizons) == {1}


def test_a_model_of_frames_that_reads_the_state_is_not_left_with_a_stale_one():
    env = wp.imagine(POINTMASS, frames_by(drawing), success=lambda frames: disc(frames)[:, 0] > 0.6)
    env.reset(seed=1, options={"state": [0, 0]})
    assert [env.step([1, 0])[1] for _ in range(4)] == [0, 0, 1, 1]


def test_latents_are_observed_as_they_are_and_no_reward_is_said():
    with pytest.warns(UserWarning, match="every reward will be 0"):
        env = wp.imagine(POINTMASS, wp.from_latent(lambda seen: seen[:, :3], lambda at, push: at + 1))
    assert env.step(env.reset(seed=0)[0][:2] * 0)[0] == pytest.approx(env.reset(seed=0)[0] + 1)


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("CartPole-v1", {}),
        (BLOCKPUSH, {"obs_type": "pixels_state", "physics": {"action_delay": 1}}),
        ("wamprobe/OccludedObject-v0", {}),
    ],
)
def test_the_oracle_is_the_real_env_anywhere(env_id, kwargs):
    real = gym.make(env_id, **kwargs)
    env = wp.imagine(env_id, wp.baselines(env_id)[0], env_kwargs=kwargs)
    env.reset(seed=2), real.reset(seed=2)
    for action in sampled(real, 19):
        ours, theirs = env.step(action), real.step(action)
        assert gym.utils.env_checker.data_equivalence(ours[0], theirs[0])
        assert ours[1:3] == pytest.approx(theirs[1:3])
        if theirs[2]:
            break


def test_a_stochastic_model_draws_anew_at_each_step_and_alike_for_a_seed():
    def noisy(states, actions, seeds):
        return states + 0.01 * np.array([np.random.default_rng(seed).normal(size=2) for seed in seeds])

    env = wp.imagine(POINTMASS, wp.from_step(noisy, stochastic=True))
    paths = [[env.reset(seed=seed)[0][0], *(env.step([0, 0])[0][0] for _ in range(5))] for seed in (0, 0, 1)]
    assert paths[0] == paths[1]
    assert len(np.unique(np.diff(paths[1:]).round(9))) == 10


def heading(pace):
    return lambda seen: np.clip(4 * (seen[2:] - seen[:2]), -pace, pace)


POLICIES = {HOSTILE: heading(1), "steady": heading(0.2), "slow": heading(0.1), "away": lambda seen: -heading(1)(seen)}


def measures(result, outcome):
    return result.agreement.set_index(["outcome", "measure"]).estimate[outcome]


@pytest.mark.parametrize("name", EXACT)
def test_the_true_dynamics_rank_policies_perfectly(name):
    result = wp.rank_policies(POLICIES | {"noisy": homing(1, 0.3, stochastic=True)}, EXACT[name](), POINTMASS, 20)
    assert result.table.true_success.nunique() >= 4
    assert result.table.imagined_success.tolist() == result.table.true_success.tolist()
    assert measures(result, "success").tolist() == pytest.approx([1, 1, 0, 0, 0])
    assert measures(result, "return").tolist() == pytest.approx([1, 1, 0, 0])


def test_true_figures_are_those_of_closed_loop():
    policies = [homing(1, 0.4, stochastic=True), homing(20, model_id="slow")]
    table = wp.rank_policies(policies, gliding(), POINTMASS, 20, seed=3).table
    loop = wp.evaluate_closed_loop(policies, POINTMASS, episodes=20, seed=3, controls=()).table
    assert np.array_equal(table[["true_success", "true_return"]], loop[["closed_loop_success", "closed_loop_return"]])


def test_reversed_and_hopeful_models_do_not(tmp_path):
    backwards = wp.rank_policies(POLICIES, gliding(-0.25), POINTMASS, 20)
    assert measures(backwards, "return").spearman < 0
    assert measures(backwards, "success").regret == 1

    def arriving(context, actions, seeds):
        return {"states": np.broadcast_to(context.goal[:, None, None], actions.shape)}

    hopeful = wp.rank_policies(POLICIES, Model(arriving), POINTMASS, 20)
    true = hopeful.table.true_success
    assert measures(hopeful, "success")[["pearson", "regret", "false_success"]].tolist() == pytest.approx(
        [0, 1 - true.mean(), 1 - true.mean()]
    )
    assert hopeful.table.false_success.tolist() == pytest.approx(1 - true)
    hopeful.save(tmp_path)
    assert wp.Result.load(tmp_path).agreement.equals(hopeful.agreement)
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_the_measures_by_hand_and_by_scipy():
    true, imagined = np.array([0.9, 0.6, 0.5, 0.1]), np.array([0.5, 0.8, 0.3, 0.4])
    found = {name: each[0] for name, each in agreement(true[:, None], imagined[:, None], 20, 0).items()}
    # The first two are swapped, with a true gap of 0.3; and the last two, with 0.4.
    expected = [pearsonr(true, imagined)[0], spearmanr(true, imagined)[0], 0.35, 0.3]
    assert list(found.values()) == pytest.approx(expected)


def test_the_intervals_cover_the_population():
    random, true, imagined = np.random.default_rng(0), np.array([0.9, 0.6, 0.5, 0.1]), np.array([0.5, 0.8, 0.3, 0.45])
    population = np.array([each[0] for each in agreement(true[:, None], imagined[:, None], 20, 0).values()])
    draws = (
        agreement(*(random.random((4, 100)) < side[:, None] for side in (true, imagined)), 200, 0) for _ in range(100)
    )
    _, lower, upper = np.array([list(each.values()) for each in draws]).transpose(2, 0, 1)
    assert (((lower <= population + 1e-9) & (population <= upper + 1e-9)).mean(axis=0) >= 0.9).all()


def looking(pace):
    def act(context, seeds):
        return np.clip(-4 * disc(context.frames[:, -1]), -pace, pace)[:, None]

    return Policy(act, f"pace {pace}", inputs=("frames",), image_size=(32, 32))


def test_on_frames_the_user_gives_the_judge_or_is_told():
    options = {"episodes": 4, "steps": 8}
    policies, model = [looking(1), looking(0.01)], frames_by(drawing)
    judged = wp.rank_policies(
        policies, model, POINTMASS, success=lambda frames: np.abs(disc(frames)).max(axis=1) < 0.1, **options
    )
    assert judged.table.imagined_success.tolist() == [1, 0]
    unjudged = wp.rank_policies(policies, model, POINTMASS, **options)
    assert "give success=" in reasons(unjudged, "pace 1")["imagined_success"]
    assert "There is no imagined success" in str(unjudged)
    assert unjudged.table.imagined_success.isna().all()


@pytest.mark.parametrize(
    ("policies", "model", "cause"),
    [
        (POLICIES, frames_by(sliding), "reads more than model"),
        ([homing(), homing(model_id="other")], frames_by(sliding), "reads more than model"),
        ([homing()], gliding(), "two policies or more"),
        ([gliding(), homing()], gliding(), "is no policy"),
        (POLICIES, homing(), "predicts no states, frames or latents"),
        ([heading(1), heading(2)], gliding(), "duplicate model id"),
    ],
)
def test_what_cannot_be_ranked_is_refused(policies, model, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.rank_policies(policies, model, POINTMASS, 2)


def test_a_model_that_blows_up_fails_those_episodes():
    model = wp.from_step(lambda states, actions: np.where(np.abs(states) > 1.9, np.inf, MOVE(states, actions)))
    with pytest.raises(wp.ModelError, match="inside the model, under policy 'away'"):
        wp.rank_policies(POLICIES, model, POINTMASS, 4)
    result = wp.rank_policies(POLICIES, model, POINTMASS, 4, non_finite="diverge")
    assert "Under away, 4 imagined episodes stopped being finite" in str(result)


def test_workers_and_the_cache_change_nothing_and_tell_models_apart(tmp_path):
    policies = [homing(1, revision="1"), homing(30, model_id="slow", revision="1")]

    def ranked(speed, **options):
        return wp.rank_policies(policies, gliding(speed, revision=str(speed)), POINTMASS, 6, **options).table

    with ThreadPoolExecutor(2) as pool:
        for speed in (0.25, -0.25, 0.25):
            assert ranked(speed, cache_dir=tmp_path, executor=pool).equals(ranked(speed))


def test_the_command(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from support import *\nslow = homing(30, model_id='slow')\nnever = lambda states: states[:, 0] > 9"
    )
    status, out, _ = command(
        "rank-policies --benchmark pointmass --model mine.py:gliding --policy mine.py:homing --policy mine.py:slow "
        "--episodes 4 --success mine.py:never"
    )
    assert (status, "mean maximum rank violation" in out) == (0, True)
    assert wp.Result.load("runs/policies").table.imagined_success.tolist() == [0, 0]


def test_discrete_observations_are_read_off_the_predicted_one_hot_state():
    def step(states, actions):
        row, column = np.divmod(states.argmax(axis=1), 4)
        cell = 4 * (row + (actions == 1)).clip(max=3) + (column + (actions == 2)).clip(max=3)
        return 0.8 * np.eye(16)[cell] + 0.01, 1.0 * (cell == 15), np.isin(cell, (5, 7, 11, 12, 15))

    model, kwargs = wp.from_step(step, outputs=("states", "rewards", "terminated")), {"is_slippery": False}
    policies = {"solves": lambda cell: 2 if cell in (8, 13, 14) else 1, "falls": lambda cell: 1}
    table = wp.rank_policies(policies, model, "FrozenLake-v1", 2, env_kwargs=kwargs).table
    assert table.imagined_return.tolist() == table.true_return.tolist() == [1, 0]
    check_env(env := wp.imagine("FrozenLake-v1", model, env_kwargs=kwargs), skip_render_check=True)
    assert env.observation_space == gym.spaces.Discrete(16)


def test_a_tuple_of_choices_is_observed_as_one():
    idle = wp.from_step(lambda states, actions: (states, 0.0 * actions), outputs=("states", "rewards"))
    env = wp.imagine("Blackjack-v1", idle)
    assert env.reset(seed=3)[0] == env.step(0)[0] == gym.make("Blackjack-v1").reset(seed=3)[0]


def test_an_observation_that_a_wrapper_makes_is_refused_by_name():
    env = gym.wrappers.TimeAwareObservation(gym.make(POINTMASS))
    with pytest.raises(wp.WamprobeError, match="If a wrapper"):
        wp.rank_policies({name: lambda seen: np.zeros(2) for name in "ab"}, gliding(), env, 2)


def test_an_exact_model_with_a_frame_skip_is_not_blamed_for_it():
    def every_fourth(context, actions, seeds):
        at = context.state[:, None]
        return {"states": np.stack([at := MOVE(at, each) for each in np.moveaxis(actions, 2, 0)], axis=2)[:, :, 3::4]}

    model, policies = Model(every_fourth, frame_skip=4), POLICIES | {"chunks": homing(4)}
    result = wp.rank_policies(policies, model, POINTMASS, 10, steps=28)
    assert result.table.imagined_return.tolist() == pytest.approx(result.table.true_return.tolist())
    assert "frame skip is 4" in str(result)
    with pytest.raises(wp.WamprobeError, match="doesn't divide steps=30: give steps=28"):
        wp.rank_policies(policies, model, POINTMASS, 10, steps=30)
    assert wp.rank_policies(policies, model, POINTMASS, 10).table.equals(result.table)
    with pytest.warns(UserWarning, match="give max_episode_steps=28"):
        wp.imagine(POINTMASS, model)
