"""What a result hands over to train on is true, whole, and from other starts."""

import pickle
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from agents import LINE, agent
from support import FIXTURES, POINTMASS, ROOT, Model, Walk, dynamics, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting
from wamprobe_gym.simulation.arrays import ArraySimulator

SMALL = {"planner": RandomShooting(samples=8, horizon=4), "episodes": 6, "controls": ()}


def played(model, env=POINTMASS, **more):
    return wp.evaluate_closed_loop(model, env, **SMALL | more)


def replayed(rows, env):
    """Each transition in a plain env, from the reset of its episode: what it saw before and after, and its reward."""
    for place in range(len(rows["actions"])):
        path = [place]
        while rows["previous"][path[0]] >= 0:
            path.insert(0, rows["previous"][path[0]])
        later, _ = env.reset(seed=int(rows["seed"][place]))
        for action in rows["actions"][path].astype(env.action_space.dtype):
            seen, (later, reward, terminated, _, _) = later, env.step(action)
        yield place, seen, later, reward, terminated


def pendulum():
    return wp.from_step(lambda states, actions: (states + 0.1 * actions, states[:, 0]), outputs=("states", "rewards"))


def cart():
    return wp.from_step(lambda states, actions: (states, states[:, 2] * actions), outputs=("states", "rewards"))


@pytest.mark.parametrize(
    ("model", "env"),
    [
        (gliding(0.1), POINTMASS),
        (pendulum(), "Pendulum-v1"),
        (cart(), "CartPole-v1"),
        (pendulum(), gym.wrappers.TimeLimit(Walk(noise_from=0), 12)),
    ],
)
def test_every_transition_happens_so_in_a_plain_env(model, env, tmp_path):
    experience = played(model, env, steps=12).experience(budget=300)
    experience.save(tmp_path / "data.npz")
    rows = dict(np.load(tmp_path / "data.npz"))
    assert experience.simulator_steps == 300
    assert 0 < rows["is_plan"].sum() < 0.15 * len(experience)
    for place, seen, later, reward, terminated in replayed(rows, gym.make(env) if isinstance(env, str) else env):
        assert np.array_equal(rows["observations"][place], seen)
        assert np.array_equal(rows["next_observations"][place], later)
        assert (rows["rewards"][place], rows["terminated"][place]) == (pytest.approx(reward), terminated)
    is_last = ~np.isin(
        np.arange(len(experience)), rows["previous"][rows["is_plan"] == rows["is_plan"][rows["previous"]]]
    )
    assert np.array_equal(is_last, rows["terminated"] | rows["truncated"])


def test_the_budget_counts_every_step_of_the_env(monkeypatch):
    result, counts, step = played(gliding(0.1)), [], ArraySimulator.advance
    monkeypatch.setattr(ArraySimulator, "advance", lambda *given: counts.append(len(given[2])) or step(*given))
    rollout = ArraySimulator.rollout
    monkeypatch.setattr(
        ArraySimulator, "rollout", lambda *given, **how: counts.append(given[2][..., 0].size) or rollout(*given, **how)
    )
    result.experience(budget=777)
    assert sum(counts) == 777


def test_the_kept_plans_are_those_that_it_got_most_wrong():
    def step(states, actions):  # wrong only in the right half
        return states + 0.25 * actions + 0.05 * (states[:, :1] > 0)

    rows = played(wp.from_step(step), steps=8).experience(budget=4000).transitions()
    on_the_right = rows["states"][:, 0] > 0
    assert on_the_right[rows["is_plan"]].mean() > 0.9 > 0.7 > on_the_right[~rows["is_plan"]].mean()


def test_no_start_is_one_that_was_measured_on():
    class FewStarts(Walk):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = float(self.np_random.integers(12))
            return np.array([self.x]), {}

    result = played(pendulum(), FewStarts(), steps=3, keep_trajectories=True)
    measured, rows = set(result.trajectories.query("step == 0").obs_0), result.experience(budget=200).transitions()
    starts = set(rows["states"][rows["step"] == 0, 0])
    assert starts == set(range(12)) - measured


def test_goals_come_from_other_episodes():
    result = played(gliding(), suite="goals", keep_trajectories=True)
    rows, measured = result.experience().transitions(), result.trajectories.query("step == 0")[["x", "y"]].to_numpy()
    starts = rows["states"][rows["step"] == 0]
    assert np.linalg.norm(starts[:, None] - measured, axis=2).min() > 0
    assert set(rows["seed"]) == {-1}
    assert rows["goals"].shape == rows["states"].shape


def test_it_is_the_same_again_and_differs_by_its_seed():
    result = played(gliding(0.1))
    first, again, other = (result.experience(seed=seed).transitions()["states"] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[0], other[0])
    assert result.experience().simulator_steps == 6 * gym.spec(POINTMASS).max_episode_steps


def test_sequences_are_stretches_of_one_path():
    experience = played(gliding(0.1), steps=10).experience(budget=400)
    clips = experience.sequences(4)
    assert clips["actions"].shape[1:] == (4, 2)
    assert np.array_equal(clips["states"][:, 1:], clips["next_states"][:, :-1])
    assert (np.diff(clips["step"]) == 1).all()
    assert (clips["is_plan"][:, -1] & ~clips["is_plan"][:, 0]).any()
    assert set(experience.sequences(4, stride=4)["step"][:, 0]) == {0, 4}
    assert experience.sequences(11)["states"].shape == (0, 11, 2)
    shuffled = np.concatenate([each["rewards"] for each in experience.batches(50, length=4, seed=0)])
    assert sorted(shuffled.tolist()) == sorted(clips["rewards"].tolist()) != shuffled.tolist()


def test_a_transition_is_one_step_of_the_model():
    model = wp.from_latent(
        lambda seen: seen[:, :2], lambda at, blocks: at + 0.2 * blocks.sum(axis=1), frame_skip=2, goal_distance=True
    )
    rows = played(model, steps=8).experience(budget=200).transitions()
    step = dynamics("PointMass")
    assert np.allclose(step(step(rows["states"], rows["actions"][:, 0]), rows["actions"][:, 1]), rows["next_states"])
    distance = [np.linalg.norm(rows[name] - rows["goals"], axis=1) for name in ("states", "next_states")]
    assert rows["rewards"] == pytest.approx(distance[0] - distance[1])


def frozen():
    def predict(context, actions, seeds):
        return {"frames": np.broadcast_to(context.frames[:, None, -1:], (*actions.shape[:3], 3, 16, 16))}

    layout = {"inputs": "frames", "image_size": (16, 16), "frame_format": "chw_float", "goal_distance": True}
    return Model(predict, outputs="frames", **layout)


def test_frames_come_as_the_model_takes_them_and_stream_from_disk(monkeypatch, tmp_path):
    monkeypatch.setattr("wamprobe_gym.storage.spooling.IN_MEMORY_BYTES", 10_000)
    experience, env = played(frozen(), steps=6).experience(budget=120), gym.make(POINTMASS).unwrapped
    rows = experience.transitions()
    env.reset(seed=int(rows["seed"][0]))
    drawn = env.draw_states(np.array([rows["states"][0], rows["next_states"][0]]), (16, 16), ())
    assert np.allclose([rows["frames"][0], rows["next_frames"][0]], np.moveaxis(drawn, -1, 1) / 255)
    experience.save(tmp_path / "data.npz")
    loaded = wp.Experience.load(tmp_path / "data.npz")
    assert all(isinstance(each._columns["frames"], np.memmap) for each in (experience, loaded))
    monkeypatch.setattr("wamprobe_gym.results.experience.MAX_BYTES", 10_000)
    with pytest.raises(wp.WamprobeError, match="batches"):
        loaded.transitions()
    assert np.array_equal(np.concatenate([each["next_frames"] for each in loaded.batches(7)]), rows["next_frames"])


def test_hidden_fields_stay_hidden():
    rows = played(wp.from_step(lambda states, actions: states), "wamprobe/OccludedObject-v0").experience().transitions()
    task = gym.make("wamprobe/OccludedObject-v0").unwrapped.task_spec
    assert (rows["next_states"] == 0)[:, list(task.groups["object"])].all(axis=1).any()


def test_a_dict_observation_is_saved_whole(tmp_path):
    space = gym.spaces.Dict(a=Walk.observation_space, b=gym.spaces.Tuple([Walk.observation_space]))
    env = gym.wrappers.TransformObservation(Walk(), lambda seen: {"a": seen, "b": (-seen,)}, space)
    played(pendulum(), env, steps=5).experience().save(tmp_path / "data.npz")
    seen = wp.Experience.load(tmp_path / "data.npz").transitions()["next_observations"]
    assert np.array_equal(seen["a"], -seen["b"][0])
    assert np.array_equal(np.load(tmp_path / "data.npz")["next_observations/a"], seen["a"])


def recurrent():
    def update(belief, actions, seen):
        return seen[:, :2]

    return wp.from_recurrent(lambda seen: seen[:, :2], update, lambda at, actions: at + 0.1 * actions, lambda at: at)


@pytest.mark.parametrize(
    "study",
    [
        lambda: wp.diagnose(gliding(), POINTMASS, SMALL["planner"], 4, contexts=10),
        lambda: wp.rank_models([gliding(), gliding(0.1, "slow")], POINTMASS, 12, SMALL["planner"]),
        lambda: wp.evaluate_robustness(
            gliding(), POINTMASS, {"slow": {"physics": {"speed": 0.1}}}, episodes=3, contexts=10
        ),
        lambda: wp.rank_policies([homing(model_id="glide"), homing(2)], gliding(model_id="world"), POINTMASS, 3),
        lambda: played(agent("glide"), LINE, planner=wp.planners.MCTS(simulations=3)),
    ],
)
def test_any_study_that_played_episodes_has_it(study):
    assert len(study().experience("glide", budget=50)) >= 40


def test_a_recurrent_model_has_it():
    rows = played(recurrent()).experience(budget=400).transitions()
    assert rows["is_plan"].any()


def test_what_has_none_says_why(tmp_path):
    result = played([gliding(), gliding(0.1, "slow")])
    result.save(tmp_path)
    for stored in (wp.Result.load(tmp_path), pickle.loads(pickle.dumps(result))):
        with pytest.raises(wp.WamprobeError, match="doesn't hold its models"):
            stored.experience("slow")
    with pytest.raises(wp.WamprobeError, match="no model steered"):
        wp.evaluate(gliding(), POINTMASS, contexts=10).experience()
    with pytest.raises(wp.WamprobeError, match="choose from glide, slow"):
        result.experience()
    with pytest.raises(wp.WamprobeError, match="budget must be"):
        result.experience("slow", budget=0)


def test_the_stored_fixture_opens():
    rows = wp.Experience.load(FIXTURES / "v3/experience.npz").transitions()
    assert np.allclose(dynamics("PointMass")(rows["states"], rows["actions"]), rows["next_states"])
    assert (len(rows["actions"]), rows["frames"].shape[1:]) == (32, (3, 16, 16))


def test_a_damaged_or_foreign_file_is_refused_and_never_replaced(tmp_path):
    whole, path = (FIXTURES / "v3/experience.npz").read_bytes(), tmp_path / "data.npz"
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(wp.WamprobeError, match="not a whole"):
        wp.Experience.load(path)
    with zipfile.ZipFile(FIXTURES / "v3/experience.npz") as source, zipfile.ZipFile(path, "w") as target:
        for name in set(source.namelist()) - {"actions.npy"}:
            target.writestr(name, source.read(name))
    with pytest.raises(wp.WamprobeError, match="lacks the array 'actions'"):
        wp.Experience.load(path)
    np.savez(path, mine=np.ones(3))
    with pytest.raises(wp.WamprobeError, match="not in the format"):
        wp.Experience.load(path)
    with pytest.raises(wp.WamprobeError, match="something else"):
        wp.Experience.load(FIXTURES / "v3/experience.npz").save(path)
    assert list(np.load(path)) == ["mine"]


def test_the_command(command, tmp_path):
    model = f"{ROOT}/examples/minimal_adapter.py:MyModel"
    status, printed, _ = command(f"experience --benchmark pointmass --model {model} --budget 100 --output a.npz")
    assert (status, "Wrote a.npz" in printed) == (0, True)
    assert wp.Experience.load(tmp_path / "a.npz").simulator_steps == 100
