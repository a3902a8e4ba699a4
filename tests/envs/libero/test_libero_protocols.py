"""Published protocols, the order of init states, and variations."""

import mujoco
import numpy as np
import pytest
from libero_support import WAIT_OPEN, DawdlingExpert, Stock, make, physics, stock_protocol_steps

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.protocols import PROTOCOLS


def test_the_protocols_are_those_of_their_sources():
    suites = ("libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90")
    found = {
        name: (*map(each.step_limit, suites), each.settling_steps, each.replan_every)
        for name, each in PROTOCOLS.items()
    }
    assert found == {
        "openpi": (220, 280, 300, 520, 400, 10, 5),
        "openvla": (220, 280, 300, 520, 400, 10, 1),
        "lerobot": (280, 280, 300, 520, 400, 10, 10),
        "starwam": (400, 400, 400, 700, 700, 30, 10),
    }


def test_under_openpi_each_episode_goes_as_in_stock_libero(tmp_path, shared):
    policy = DawdlingExpert(shared("spatial-task0"))
    result = wp.evaluate_libero_suite(policy, "libero_spatial", "openpi", tasks=[0], episodes=5)
    theirs = stock_protocol_steps("spatial-task0", policy, 5)
    assert np.array_equal(result.per_context.steps_to_success, theirs, equal_nan=True)
    assert 0 < result.table.closed_loop_success.item() < 1
    assert "follows the protocol of openpi, but with 1 of the suite's 10 tasks" in " ".join(str(result).split())


@pytest.mark.parametrize(("protocol", "seeds"), [("openpi", [7, None, None]), ("lerobot", [1000, 1001, 1002])])
def test_fixtures_stand_where_stocks_later_resets_put_them(protocol, seeds):
    """This task has a drawer that starts open, which stock draws for again at every reset."""
    env, stock = make("libero_spatial/4", starts=protocol), Stock("libero_spatial/4")
    for episode, seed in enumerate(seeds):
        env.reset()
        ours, theirs = physics(env), physics(stock.start(seed, episode, settling=10))
        assert ours[0].body_pos == pytest.approx(theirs[0].body_pos, abs=1e-12)
        assert ours[1].qpos == pytest.approx(theirs[1].qpos, abs=1e-6)
    env.close()


def test_the_command_has_a_row_for_each_task(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy, support\nidle = support.Policy(lambda context, seeds: numpy.zeros((len(context), 10, 7)))"
    )
    status, out, _ = command(
        "libero-suite --suite libero_goal --protocol StarWAM --model mine.py:idle --tasks 0,7 --episodes 1"
    )
    assert status == 0
    header, *rows = (line.split() for line in out.split("Success in each task\n")[1].splitlines()[:3])
    assert header == ["task", "policy"]
    assert [row[:4] for row in rows] == [[f"libero_goal/{number}", "0", "of", "1"] for number in (0, 7)]
    assert wp.Result.load("runs/libero-suite").by_phase.phase.nunique() == 2


def test_no_init_state_comes_twice_before_all_have_come(shared, monkeypatch):
    env, taken = shared("object-task0"), []
    monkeypatch.setattr(env.unwrapped._world, "reset", lambda start: taken.append(start.init_state))
    for seed in [3, *[None] * 99]:
        env.reset(seed=seed)
    assert sorted(taken[:50]) == sorted(taken[50:]) == list(range(50))
    taken.clear()
    result = wp.evaluate_closed_loop(env.unwrapped.task_spec.policy, env, episodes=50, steps=1, controls=())
    assert sorted(taken[-50:]) == list(range(50)) != taken[-50:]
    assert "follows no published LIBERO protocol" in str(result)


@pytest.fixture(scope="module")
def varied():
    looks = {"light": (0.3, 0.6), "camera_shift": (0, 0.1, 0), "camera_turn": (0, 0, 0.1)}
    with make("object-task0", physics={"object_mass": (5, 10), "friction": 0.5}, appearance=looks) as env:
        yield env


def test_masses_and_what_mujoco_derives_from_them(varied, shared):
    varied.reset(seed=0)
    model, usual = physics(varied)[0], physics(shared("object-task0"))[0]
    can = model.body("alphabet_soup_1_main").id
    assert 5 <= model.body_mass[can] / usual.body_mass[can] <= 10
    assert model.body("robot0_link3").mass == usual.body("robot0_link3").mass
    assert np.array_equal(model.geom_friction, usual.geom_friction / 2)
    derived = model.__copy__()
    mujoco.mj_setConst(derived, mujoco.MjData(derived))
    for name in ("dof_M0", "dof_invweight0", "body_invweight0"):
        assert getattr(model, name) == pytest.approx(getattr(derived, name), rel=1e-6)


def test_a_snapshot_brings_back_its_episodes_physics_and_looks(varied, shared):
    def seen():
        states = [varied.step([0, 0, -1, 0, 0, 0, 1])[0] for _ in range(3)]
        return np.array(states), varied.unwrapped.draw_states(varied.unwrapped.state, (32, 32))

    varied.reset(seed=0)
    saved, (states, frame) = wp.snapshot(varied), seen()
    varied.reset(seed=1)
    wp.restore(varied, saved)
    assert all(map(np.array_equal, seen(), (states, frame)))
    with pytest.raises(wp.SnapshotError, match="object_mass=5 to 10"):
        wp.restore(usual := shared("object-task0"), saved)
    usual.reset(seed=0)
    assert frame.mean() < 0.8 * usual.unwrapped.draw_states(usual.unwrapped.state, (32, 32)).mean()


def test_absurd_values_are_refused_with_the_choices():
    with pytest.raises(wp.WamprobeError, match="object_mass, friction"):
        make("object-task0", physics={"speed": 1})
    with pytest.raises(wp.WamprobeError, match="openpi"):
        wp.evaluate_libero_suite([], "libero_goal", "mine")


def test_an_imagined_episode_observes_as_libero_and_ends_at_success(shared):
    env = wp.imagine(
        shared("goal-task0"),
        wp.from_step(lambda states, actions: shared("goal-task0").unwrapped.task_spec.solved(states, None)),
    )
    seen, _ = env.reset(seed=0)
    assert np.array_equal(seen, shared("goal-task0").reset(seed=0)[0])
    assert env.step(WAIT_OPEN)[2]
