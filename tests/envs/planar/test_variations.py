"""`physics=` and `appearance=`."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import BLOCKPUSH, POINTMASS, TASKS, findings, gliding, sampled, trace

import wamprobe_gym as wp

IDS = [f"wamprobe/{name}-v0" for name in (*TASKS, "OccludedObject")]
DRAWN = {"speed": (0.03, 0.1), "action_delay": (0, 3)}
LOOKS = {"background": ("black", "white"), "effector_size": (0.5, 2), "distractors": (1, 4)}


def path(env_id, state, actions, **physics):
    env = gym.make(env_id, physics=physics)
    env.reset(seed=0, options={"state": state})
    return np.array([env.step(action)[0][: len(state)] for action in np.array(actions, dtype=float)])


def test_each_factor_by_hand():
    assert path(POINTMASS, [0, 0], [[1, -0.5]], speed=0.5).tolist() == [[0.5, -0.25]]
    assert path(POINTMASS, [0, 0], [[1, 0], [0, 1], [0, 0], [0, 0]], action_delay=2).tolist() == [
        [0, 0],
        [0, 0],
        [0.25, 0],
        [0.25, 0.25],
    ]
    apart = [0, 0, 0.2, 0, 0, 0, 0]
    assert path(BLOCKPUSH, apart, [[1, 0]])[0, 2] == 0.2
    assert path(BLOCKPUSH, apart, [[1, 0]], contact_radius=0.25)[0, 2] == pytest.approx(0.26)
    assert path(BLOCKPUSH, apart, [[1, 0]], contact_radius=0.25, push=0.5)[0, [0, 2]] == pytest.approx([0.06, 0.23])
    above = [0, 0, 0, 0.3, 0, 0, 0]
    assert path(IDS[2], above, [[0, 0, 1]], fall=0.1)[0, [3, 5]] == pytest.approx([0.2, 0])
    assert path(IDS[2], above, [[0, 0, 1]], fall=0.1, catch_radius=0.21)[0, [3, 5]] == pytest.approx([0, 1])


@pytest.mark.parametrize("make", [gym.make, lambda *given, **named: gym.make_vec(*given, 1, **named)])
def test_noise_has_the_deviation_that_was_asked_for(make):
    env, moves = make(POINTMASS, physics={"action_noise": 0.2}), []
    for seed in range(400):
        env.reset(seed=seed, options={"state": [0, 0]})
        moves.append(np.ravel(env.step(np.zeros(env.action_space.shape))[0])[:2])
    assert np.std(moves) == pytest.approx(0.25 * 0.2, rel=0.07)


def test_a_range_is_drawn_at_each_reset_and_holds_through_the_episode():
    envs = gym.make_vec(POINTMASS, 500, max_episode_steps=2, physics={"speed": (0.1, 0.2)})
    seen = [envs.reset(seed=0)[0], *(envs.step(np.tile([1.0, 0], (500, 1)))[0] for _ in range(4))]
    first, second, _, next_episode = np.diff(np.array(seen)[..., 0], axis=0)
    assert first == pytest.approx(second)
    assert np.quantile(first, [0, 0.5, 1]) == pytest.approx([0.1, 0.15, 0.2], abs=0.006)
    assert abs(np.corrcoef(first, next_episode)[0, 1]) < 0.15


def test_a_range_of_whole_numbers_includes_both_ends():
    envs = gym.make_vec(POINTMASS, 900, physics={"action_delay": (0, 2)})
    start = envs.reset(seed=0)[0]
    moved = [(envs.step(np.ones((900, 2)))[0] != start).any(axis=1).mean() for _ in range(3)]
    assert moved == pytest.approx([1 / 3, 2 / 3, 1], abs=0.05)


@given(st.sampled_from(IDS), st.integers(0, 2**31))
def test_the_vector_env_equals_single_ones(env_id, seed):
    arguments = {"physics": DRAWN, "appearance": LOOKS, "obs_type": "pixels_state", "image_size": 16}
    envs, single = gym.make_vec(env_id, 2, **arguments), gym.make(env_id, **arguments)
    envs.reset(seed=[seed + 1, seed])
    single.reset(seed=seed)
    for action in sampled(single, 5):
        together, alone = envs.step(np.stack([-action, action]))[0], single.step(action)[0]
        assert all(np.array_equal(together[name][1], alone[name]) for name in alone)


@pytest.mark.parametrize("env_id", IDS)
def test_looks_alone_leave_every_state_of_every_episode_as_it_was(env_id):
    plain, other = (gym.make_vec(env_id, 3, max_episode_steps=4, appearance=each) for each in (None, LOOKS))
    assert np.array_equal(plain.reset(seed=1)[0], other.reset(seed=1)[0])
    assert all(np.array_equal(plain.step(action)[0], other.step(action)[0]) for action in sampled(plain, 12))
    logs = [wp.record(env_id, contexts=4, env_kwargs={"appearance": each}) for each in (None, LOOKS)]
    assert np.array_equal(logs[0].states, logs[1].states)
    assert logs[0].fingerprint != logs[1].fingerprint


def frame(**appearance):
    env = gym.make(BLOCKPUSH, obs_type="pixels", image_size=128, appearance=appearance)
    return env.reset(seed=0, options={"state": [-0.4, 0, 0, 0, 0, 0, 0], "goal": [0.4, 0]})[0]


def area(image, colour):
    return (np.abs(image.astype(int) - colour) < 5).all(axis=-1).sum()


@pytest.mark.parametrize("part", ["effector", "object", "goal"])
def test_colours_and_sizes(part):
    usual, doubled = (area(frame(**{f"{part}_colour": "red", f"{part}_size": size}), (255, 0, 0)) for size in (1.5, 3))
    assert area(frame(), (255, 0, 0)) == 0
    assert 3.5 < doubled / usual < 7


def test_background_and_distractors():
    assert np.abs(frame(background=(10, 20, 30))[0, 0] - np.array([10, 20, 30])).max() <= 2
    changed = [(frame(distractors=count) != frame()).any(axis=-1).mean() for count in (0, 2, 20)]
    assert changed[0] == 0 < changed[1] < changed[2] / 3


@pytest.mark.parametrize("env_id", IDS)
def test_snapshots_carry_the_draws_the_waiting_actions_and_the_noise(env_id, tmp_path):
    arguments = {"physics": DRAWN | {"action_noise": 0.1, "action_delay": (1, 3)}, "appearance": LOOKS}
    env, other = (gym.make(env_id, obs_type="pixels_state", image_size=16, **arguments) for _ in range(2))
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=3)
    trace(env, sampled(env, 2))
    wp.snapshot(env).save(tmp_path / "saved.json")
    copy, expected = pickle.loads(pickle.dumps(env)), trace(env, actions := sampled(env, 6, 1))
    wp.restore(other, saved := wp.Snapshot.load(tmp_path / "saved.json"))
    assert trace(other, actions) == trace(copy, actions) == expected
    with pytest.raises(wp.SnapshotError, match="action_delay=1 to 3"):
        wp.restore(gym.make(env_id), saved)


def test_the_defaults_spelled_out_are_the_usual_env():
    spelled = {"physics": {"speed": 0.25, "action_delay": [0, 0]}, "appearance": {"background": "#f7f6f2"}}
    assert (
        wp.record(POINTMASS, contexts=3, env_kwargs=spelled).fingerprint == wp.record(POINTMASS, contexts=3).fingerprint
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("physics", [{"speed": np.float32(0.5)}, DRAWN, {"action_noise": 0.2}])
def test_a_stored_log_brings_its_physics_back(physics, tmp_path):
    wp.record(POINTMASS, contexts=10, env_kwargs={"physics": physics, "appearance": {"goal_size": 2}}).save(tmp_path)
    result = wp.evaluate([wp.baselines(tmp_path)[0], gliding()], tmp_path)
    assert findings(result, "oracle-pointmass") == set()
    assert ("wrong_magnitude" in findings(result, "glide")) == ("speed" in physics)
    assert next(iter(physics)) in str(result).splitlines()[0]


def test_caches_and_comparisons_tell_variations_apart(tmp_path):
    def played(**kwargs):
        options = {"episodes": 3, "steps": 2, "controls": (), "cache_dir": tmp_path, "env_kwargs": kwargs}
        return wp.evaluate_closed_loop(gliding(revision="1"), POINTMASS, **options)

    usual, slow, dark = played(), played(physics={"speed": 0.1}), played(appearance={"background": "black"})
    assert slow.table.closed_loop_return.item() < usual.table.closed_loop_return.item()
    assert len({each.fingerprint for each in (usual, slow, dark)}) == 3
    with pytest.raises(wp.WamprobeError, match=r"speed=0\.1"):
        usual.compare("glide", "glide", "closed_loop_return", other=slow)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"physics": {"sped": 1}}, "speed"),
        ({"physics": {"fall": 0.1}}, "action_delay"),
        ({"appearance": {"speed": 0.1}}, "distractors"),
        ({"appearance": {"object_colour": "red"}}, "effector_colour"),
        ({"physics": 0.5}, "must be a dict with any of speed"),
        *(
            ({"physics": {"speed": each}}, "from 0.025 to 2.5")
            for each in (0, -1, 1e9, np.nan, "0.5", True, None, (0.3, 0.1), (1, 1, 1), {})
        ),
        ({"physics": {"action_delay": 0.5}}, "a whole number from 0 to 10"),
        *(
            ({"appearance": {"background": each}}, "three whole numbers from 0 to 255")
            for each in ("blurple", (0.1, 0.2, 0.3), (1.0, 1.0, 0.0), (0, 0, 256), 7)
        ),
    ],
)
def test_unknown_and_absurd_values_are_refused_with_the_choices(make, arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        make(POINTMASS, **arguments)
