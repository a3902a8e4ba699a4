"""What is particular to the families in the `farama` environment."""

import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from family_cases import CASES, Frozen
from support import FIXTURES, Policy, findings, sampled
from test_docs import blocks

import wamprobe_gym as wp
from wamprobe_gym.core.arrays import stack_nests
from wamprobe_gym.envs.families import import_package_of
from wamprobe_gym.planners import RandomShooting
from wamprobe_gym.wrappers import CounterfactualWrapper

PUSHT = "gym_pusht/PushT-v0"


def make(env_id, **kwargs):
    import_package_of(env_id)
    return gym.make(env_id, **kwargs)


@pytest.mark.parametrize("obs_type", ["state", "pixels", "pixels_agent_pos"])
def test_pusht_has_one_state_and_its_own_pixels_whatever_is_observed(obs_type):
    env, stock, model = (
        CounterfactualWrapper(make(PUSHT, obs_type=obs_type)),
        make(PUSHT, obs_type="pixels"),
        Frozen(96, 2),
    )
    frames = [stock.reset(seed=3)[0]]
    env.reset(seed=3)
    for action in ([200.0, 250.0], [300.0, 250.0]):
        frame, _, _, _, info = stock.step(np.array(action))
        frames.append(frame)
        env.step(np.array(action))
    env.fork()
    wp.evaluate(model, env.log)
    assert np.array_equal(model.contexts[0].frames[0], frames[1:])
    assert model.contexts[0].state[0, :4].tolist() == [*info["pos_agent"], *info["block_pose"][:2]]


def test_pushts_success_is_its_own_and_a_stored_log_keeps_it(tmp_path):
    wp.record(PUSHT, contexts=1, horizon=1, output=tmp_path)
    task, stock, agreed = wp.BranchLog.load(tmp_path).task, make(PUSHT).unwrapped, []
    stock.reset(seed=0)
    for offset in np.random.default_rng(0).normal(size=(200, 3)) * [1.5, 1.5, 0.02]:
        stock.block.angle = stock.goal_pose[2] + offset[2]
        stock.block.position = tuple(stock.goal_pose[:2] + offset[:2])
        agreed.append((task.success(stock.get_obs(), stock.goal_pose), stock._get_coverage() > 0.95))
    ours, theirs = np.array(agreed).T
    assert np.array_equal(ours, theirs)
    assert 20 < theirs.sum() < 180


@pytest.mark.parametrize("case", [case for case in CASES["farama"] if case.family != "Atari"], ids=lambda case: case.id)
def test_the_no_op_holds_still(case):
    result = wp.evaluate_closed_loop(
        [], case.make(), episodes=2, steps=50, controls=["no-op", "random"], keep_trajectories=True
    )
    task = wp.record(case.make(), contexts=1, horizon=1).task
    paths = result.trajectories.set_index(["model_id", "context_id"])[[task.fields[i] for i in task.groups["effector"]]]
    moved = paths.groupby(level=[0, 1]).agg(np.ptp).max(axis=1).groupby(level=0).max()
    assert moved["no-op"] <= 0.1 * moved["random"]


@pytest.mark.parametrize(("env_id", "size"), [("FetchReach-v4", 3), ("PointMaze_Open-v3", 2)])
def test_success_in_robotics_is_the_envs_own(env_id, size):
    env, told = make(env_id), []
    task = wp.record(env_id, contexts=1, horizon=1).task
    seen = env.reset(seed=1)[0]
    for _ in range(50 * (4 - size) ** 2):
        move = 10 * (seen["desired_goal"] - seen["achieved_goal"]) - (seen["observation"][2:] if size == 2 else 0)
        seen, _, _, _, info = env.step(np.resize(move.clip(-1, 1), env.action_space.shape))
        told.append(bool(info.get("is_success", info.get("success"))))
        assert task.success(gym.spaces.flatten(env.observation_space, seen), seen["desired_goal"]) == told[-1]
    assert set(told) == {False, True}


def test_the_oracle_solves_metaworld_and_minigrid_by_their_own_tests():
    for env_id, kwargs, steps in (("Meta-World/MT1", {"env_name": "reach-v3"}, 60), ("MiniGrid-Empty-5x5-v0", {}, 30)):
        planner = RandomShooting(samples=24, horizon=4)
        result = wp.evaluate_closed_loop(
            [],
            env_id,
            planner,
            1,
            steps=steps,
            execute_prefix=3,
            controls=["oracle", "no-op"],
            env_kwargs=kwargs,
            stop_at_success=True,
        )
        assert result.table.closed_loop_success.tolist() == [1, 0]


def test_a_fork_runs_past_metaworlds_own_time_limit():
    env = CounterfactualWrapper(make("Meta-World/MT1", env_name="reach-v3", seed=0))
    env.reset()
    for _ in range(499):
        seen = env.step(np.zeros(4))[0]
    assert env.fork(np.ones((1, 5, 4))).states[0, -1, 0] > seen[0]
    assert env.step(np.zeros(4))[3]
    assert np.array_equal(wp.restore(env.env, wp.snapshot(env.env)), env.observe())


@pytest.mark.parametrize("game", ["Breakout", "MsPacman"])
def test_sticky_actions_are_restored_at_every_step_of_an_unseeded_episode(game):
    env = CounterfactualWrapper(make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0.6))
    env.reset(seed=0)
    env.reset()
    actions = sampled(env, 400)
    for start in range(0, 400, 4):
        saved = wp.snapshot(env)
        expected = [env.step(action)[0] for action in actions[start : start + 4]]
        wp.restore(env, saved)
        assert np.array_equal([env.step(action)[0] for action in actions[start : start + 4]], expected)


def test_sticky_actions_are_drawn_at_their_rate():
    env = CounterfactualWrapper(make("ALE/Breakout-v5", obs_type="ram", frameskip=1, repeat_action_probability=0.25))
    env.reset(seed=0)
    for _ in range(20):
        env.step(0)
    env.fork([[2, 2], [0, 0]])
    ends = env.log.all_states[0, :, 0, -1]
    _, counts = np.unique(ends, axis=0, return_counts=True)
    # The first frame takes the new action three times in four.
    assert counts.max() / 64 == pytest.approx(0.75, abs=0.15)


def test_a_bare_atari_game_in_mid_episode_says_what_to_do():
    env = make("ALE/Pong-v5")
    env.reset(seed=0)
    env.step(2)
    with pytest.raises(wp.SnapshotError, match="CounterfactualWrapper before reset"):
        wp.snapshot(env)


def test_frames_of_two_mujoco_envs_in_one_process_are_their_own():
    models = Frozen(), Frozen(), Frozen()
    logs = [wp.record(make(env_id), contexts=1, horizon=1) for env_id in ("Swimmer-v5", "Hopper-v5")]
    for model, log in zip(models, [*logs, logs[0]], strict=True):
        wp.evaluate(model, log, by_step=False)
    assert np.array_equal(models[0].contexts[0].frames, models[2].contexts[0].frames)


def test_box2d_is_exact_or_refused():
    try:
        log = wp.record("BipedalWalker-v3", contexts=12, horizon=8)
    except wp.SnapshotError:
        return
    assert wp.evaluate(wp.baselines(log)[0], log).table.state_fde.tolist() == [0]


def test_a_snapshot_of_another_highway_is_refused():
    import highway_env  # noqa: F401

    narrow, wide = (CounterfactualWrapper(gym.make("highway-fast-v0", config={"lanes_count": n})) for n in (2, 5))
    narrow.reset(seed=0)
    with pytest.raises(wp.SnapshotError, match="another config="):
        wp.restore(wide, wp.snapshot(narrow))


def test_goals_come_from_a_minari_data_set(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = make("PointMaze_Open-v3"), []
    for seed in range(3):
        actions = np.tile(np.float32([1, seed - 1]), (40, 1))
        seen = stack_nests([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])
        ends = {"rewards": [0.0] * 40, "terminations": [False] * 40, "truncations": [False] * 39 + [True]}
        buffers.append(minari.data_collector.EpisodeBuffer(seed, seed, observations=seen, actions=actions, **ends))
    dataset = minari.create_dataset_from_buffers("test/open-v0", buffers, env)
    goals = wp.Goals.collect("PointMaze_Open-v3", episodes=dataset, pairs=3, ahead=20)
    context = wp.record("PointMaze_Open-v3", goals).context
    places = np.array([episode.observations["achieved_goal"] for episode in dataset])
    for start, goal, step in zip(context.state, context.goal, context.elapsed, strict=True):
        episode = np.abs(places[:, step] - start[:2]).sum(axis=1).argmin()
        assert np.array([start[:2], goal[:2]]) == pytest.approx(places[episode, [step, step + 20]], abs=1e-4)
    assert goals.dropped["not reproduced"] == 0


@pytest.mark.parametrize("name", ["fetch", "pong"])
def test_what_the_first_release_restored_by_replay_still_opens(name):
    """0.1.0 saved these three steps after `reset(seed=0)`, with the action 1 in every number."""
    env_id, kwargs = {"fetch": ("FetchReach-v4", {}), "pong": ("ALE/Pong-v5", {"obs_type": "ram"})}[name]
    env, stock = CounterfactualWrapper(make(env_id, **kwargs)), make(env_id, **kwargs)
    action = np.ones(4) if name == "fetch" else 1
    wp.restore(env, wp.Snapshot.load(FIXTURES / f"replayed/{name}.json"))
    stock.reset(seed=0)
    expected = [stock.step(action)[0] for _ in range(4)][-1]
    assert gym.utils.env_checker.data_equivalence(env.step(action)[0], expected, exact=True)


def test_the_cache_spares_a_family_its_simulation(tmp_path, monkeypatch):
    first = wp.record(PUSHT, contexts=2, horizon=2, cache_dir=tmp_path)
    monkeypatch.setattr("wamprobe_gym.recording.plan.fork_draws", None)
    again = wp.record(PUSHT, contexts=2, horizon=2, cache_dir=tmp_path)
    assert again.fingerprint == first.fingerprint
    assert wp.evaluate(Frozen(history=3), again).table.psnr.equals(wp.evaluate(Frozen(history=3), first).table.psnr)


def test_the_manuals_pusht_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "network": lambda frames, actions: np.broadcast_to(
            frames[:, None, None], (*actions.shape[:3], *frames.shape[1:])
        )
    }
    block = blocks("docs/families.md")[0]
    assert len([line for line in block.splitlines() if line.strip()]) <= 10
    exec(block.replace("contexts=50", "contexts=10").replace("horizon=5", "horizon=2"), names)
    assert "ignores_action" in findings(names["result"], "mine")


def test_a_collector_inside_gets_only_real_steps(tmp_path, monkeypatch):
    import minari

    def tree_map(function, first, *others):
        if isinstance(first, dict):
            return {key: tree_map(function, first[key], *(each[key] for each in others)) for key in first}
        return function(first, *others)

    # The collector needs jax for this one function.
    monkeypatch.setitem(sys.modules, "jax.tree_util", trees := SimpleNamespace(tree_map=tree_map))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(tree_util=trees))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(gym.make("LunarLanderContinuous-v3", max_episode_steps=6))
    env, taken = CounterfactualWrapper(collector), np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
    env.reset(seed=0)
    for action in taken:
        env.fork(np.ones((2, 3, 2)), log=False)
        env.step(action)
    wp.evaluate_closed_loop([], collector, episodes=1, controls=["random"])
    assert [episode.actions.tolist() for episode in collector.create_dataset("test/forked-v0")] == [taken.tolist()]


def test_babyai_gives_each_episode_its_mission_and_its_own_limit():
    heard = set()

    def waiting(context, seeds):
        heard.update(zip(context.instruction.tolist(), context.observation["mission"].tolist(), strict=True))
        return np.full((len(seeds), 1), 6)

    loop = wp.evaluate_closed_loop(
        Policy(waiting), "BabyAI-GoToSeqS5R2-v0", episodes=5, controls=[], keep_trajectories=True
    )
    plain, lengths = make("BabyAI-GoToSeqS5R2-v0"), loop.trajectories.groupby("seed").step.max()
    for seed, length in lengths.items():
        plain.reset(seed=seed)
        assert length == next(step for step in range(1, 999) if any(plain.step(6)[2:4]))
    assert lengths.nunique() > 1
    assert len(heard) > 1
    assert all(told == mission for told, mission in heard)


@pytest.mark.parametrize("change", [lambda reward: reward + 1, lambda reward: reward - 1])
def test_minigrids_success_is_not_read_off_a_changed_reward(change):
    def walking(context, seeds):
        return np.tile([2, 2, 1, 2, 2], (len(seeds), 1))

    env = gym.wrappers.TransformReward(make("MiniGrid-Empty-5x5-v0"), change)
    loop = wp.evaluate_closed_loop(Policy(walking), env, episodes=1, execute_prefix=5, controls=["no-op"])
    assert loop.table.closed_loop_success.tolist() == [1, 0]


@pytest.mark.parametrize("env_id", ["HandReach-v3", "AdroitHandPen-v1"])
def test_hands_whose_actions_are_positions_have_no_no_op(env_id):
    assert wp.record(env_id, contexts=1, horizon=1).task.noop is None


def test_rescaling_keeps_fetchs_task():
    env = gym.wrappers.NormalizeObservation(gym.wrappers.FlattenObservation(make("FetchPush-v4")))
    env.reset(seed=0)
    for action in sampled(env, 30):
        env.step(action)
    log = wp.record(gym.wrappers.RescaleAction(env, np.float32(0), np.float32(2)), contexts=3, horizon=2)
    plain = wp.record("FetchPush-v4", contexts=3, horizon=2)
    assert (log.task.groups, log.task.noop.tolist()) == (plain.task.groups, [1] * 4)
    assert log.returns == pytest.approx(plain.returns, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "env_id", "action"),
    [("minigrid", "MiniGrid-DoorKey-5x5-v0", 1), ("pusht", PUSHT, np.full(2, 200.0)), ("lander", "LunarLander-v3", 1)],
)
def test_what_the_second_release_restored_by_replay_opens_and_can_be_forked(name, env_id, action):
    """0.2.0 saved these three steps after `reset(seed=0)`, with that action."""
    env, stock = CounterfactualWrapper(make(env_id)), make(env_id)
    wp.restore(env, wp.Snapshot.load(FIXTURES / f"replayed/{name}.json"))
    stock.reset(seed=0)
    expected = [stock.step(action)[0] for _ in range(5)]
    for seen in expected[3:]:
        env.fork([[action] * 2], log=False)
        assert gym.utils.env_checker.data_equivalence(env.step(action)[0], seen, exact=True)
