"""Wherever an env keeps its state, it goes on like a twin that never forked, or it is refused by name."""

import importlib
import itertools
import pickle
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from hiding_places import COPIED, NOISY, PLACES, REPLAYED, SHARED, Cart, Helper, Worn, database, module_with, slowed
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import POINTMASS, Walk, trace

import wamprobe_gym as wp
from wamprobe_gym.storage.packing import pack, unpack
from wamprobe_gym.wrappers import CounterfactualWrapper

PUSHES = np.random.default_rng(0).uniform(-1, 1, (60, 1))
STOCK = {
    "stack": lambda env: wrappers.FrameStackObservation(env, 2),
    "normaliser": wrappers.NormalizeObservation,
    "rewards": wrappers.NormalizeReward,
    "statistics": wrappers.RecordEpisodeStatistics,
    "delay": lambda env: wrappers.DelayObservation(env, 1),
}


def require_same_as_a_twin(make, fork_at=(5, 38, 45), episodes=2):
    twin, env = make(), CounterfactualWrapper(make())
    for seed in range(episodes):
        assert np.array_equal(env.reset(seed=seed)[0], twin.reset(seed=seed)[0])
        for start, end in itertools.pairwise([0, *fork_at, len(PUSHES)]):
            ahead = PUSHES[start:end]
            branch = env.fork([-ahead, ahead], log=False).states[1] if start else None
            expected = trace(twin, ahead)
            assert trace(env, ahead) == expected
            assert branch is None or [each.astype(env.observation_space.dtype).tobytes() for each in branch] == [
                step[0] for step in expected
            ]


layers = st.one_of(st.tuples(st.sampled_from(sorted(PLACES)), st.booleans()), st.sampled_from(sorted(STOCK)))


@settings(max_examples=120)
@given(
    st.tuples(st.sampled_from(sorted(PLACES)), st.booleans(), st.sampled_from(["held", "env", "clock", "window"])),
    st.lists(layers, max_size=3, unique=True),
    st.sets(st.integers(1, 59), min_size=1, max_size=3),
)
def test_any_stack_is_exact_or_refused_and_only_what_no_reset_renews_is_refused(base, stack, fork_at):
    def make():
        env = Cart(*base)
        for layer in stack:
            env = STOCK[layer](env) if layer in STOCK else Worn(env, *layer)
        return env

    # A reset that touches what can't be read has to be believed, as far as each replay's observations bear it out.
    assume(not any(each[:2] == ("database", False) for each in (base, *stack)))
    lasting = [each[0] for each in (base, *stack) if each not in STOCK and each[0] in REPLAYED and not each[1]]
    try:
        require_same_as_a_twin(make, sorted(fork_at))
    except wp.SnapshotError as error:
        refusal = str(error)
    else:
        return
    assert lasting, refusal
    assert "attribute" in refusal


@pytest.mark.parametrize("renewed", [True, False])
@pytest.mark.parametrize("place", COPIED | NOISY)
def test_a_bare_env_is_restored_here_and_in_an_equal_env(place, renewed):
    def make():
        return Worn(Cart(place, renewed), place, renewed)

    env, other = make(), make()
    env.reset(seed=0)
    other.reset(seed=1)
    trace(env, PUSHES[:35])
    saved, expected = wp.snapshot(env), trace(env, PUSHES)
    for target, snapshot in ((env, saved), (other, pickle.loads(pickle.dumps(saved))), (other, saved), (env, saved)):
        wp.restore(target, snapshot)
        assert trace(target, PUSHES) == expected
        target.reset(seed=2)


@pytest.mark.parametrize("place", REPLAYED)
@pytest.mark.parametrize("make", [Cart, lambda place: Worn(Cart(), place)], ids=["env", "wrapper"])
def test_what_cannot_be_copied_is_replayed_and_a_bare_env_names_it(make, place):
    require_same_as_a_twin(lambda: make(place))
    env = make(place)
    env.reset(seed=0)
    with pytest.raises(wp.SnapshotError, match=r"attribute 'held.*CounterfactualWrapper"):
        restored_after_a_few_steps(env)


def restored_after_a_few_steps(env):
    trace(env, PUSHES[:45])
    saved = wp.snapshot(env)
    trace(env, PUSHES[:5])
    wp.restore(env, saved)


@pytest.mark.parametrize("place", ["running generator", "ctypes"])
def test_what_no_reset_renews_is_refused_before_it_shows(place):
    env = CounterfactualWrapper(Cart(place, renewed=False))
    env.reset(seed=0)
    with pytest.raises(wp.SnapshotError, match="attribute 'held"):
        env.fork(PUSHES[None, :2])


class Billed(Cart):
    def __init__(self):
        super().__init__()
        self.ledger = database()

    def step(self, action):
        return super().step(action * slowed(self.ledger.execute("insert into ticks values (0)").lastrowid))


def test_what_cannot_be_read_and_no_reset_touches_is_refused():
    with pytest.raises(wp.SnapshotError, match="'ledger' can be neither copied nor read"):
        fork_once(Billed())


@pytest.mark.parametrize("place", SHARED)
def test_state_outside_the_instance_is_rewound_and_a_mere_count_of_calls_is_not(place):
    modules = []
    require_same_as_a_twin(lambda: (modules.append(module_with(place)), modules[-1]["Sharing"]())[1])
    assert len(modules[1]["CALLS"]) > len(modules[0]["CALLS"]) == 2 * len(PUSHES)


@pytest.mark.parametrize("place", NOISY)
@pytest.mark.parametrize("make", [Cart, lambda place, renewed: Worn(Cart(), place, renewed)], ids=["env", "wrapper"])
def test_a_generator_is_found_wherever_it_lies(make, place):
    logs = [wp.record(wrappers.TimeLimit(make(place, False), 3), contexts=2, horizon=2) for _ in range(2)]
    assert logs[0].all_states.shape[1] == 64
    assert logs[0].all_states.std(axis=1).max() > 0.05
    assert logs[0].fingerprint == logs[1].fingerprint


class Turning(Cart):
    """It starts an iterator only in mid-episode."""

    def step(self, action):
        if self.held[0] == 20:
            self.gusts = (1 / (1 + step % 3) for step in range(99))
        return super().step(action * (next(self.gusts) if self.held[0] >= 20 else 1.0))


def test_an_env_that_can_be_copied_only_at_first_is_replayed_from_there():
    require_same_as_a_twin(Turning, episodes=1)


class Coins(Cart):
    def reset(self, **arguments):
        self.visited, self.walls, self.prices = set(), {3, 5}, pd.DataFrame({"price": np.arange(99.0)})
        return super().reset(**arguments)

    def step(self, action):
        is_new = (cell := round(self.x * 9)) not in self.visited
        self.visited.add(cell)
        return super().step(
            action * (1 + is_new) * max(each for each in self.walls) / self.prices.price[len(self.visited)]
        )


def test_sets_whose_order_cannot_show_and_tables_that_never_change_need_no_replay():
    env = Coins()
    env.reset(seed=0)
    trace(env, PUSHES[:9])
    saved, expected = wp.snapshot(env), trace(env, PUSHES)
    wp.restore(env, saved)
    assert trace(env, PUSHES) == expected


def test_a_restore_fills_the_objects_that_the_user_holds_and_spares_those_that_were_returned():
    env = Cart("helper")
    env.reset(seed=0)
    helper, saved = env.held, wp.snapshot(env)
    env.step(PUSHES[0])
    env.held, env.later = Helper(), 1
    wp.restore(env, saved)
    assert env.held is helper
    assert (helper.count, hasattr(env, "later")) == (0, False)


class Hooked(Cart):
    """Its hooks leave out a count that nothing reads and, if it `wears`, one that shows only after 40 steps."""

    calls = wear = 0

    def __init__(self, wears):
        super().__init__()
        self.wears = wears

    def step(self, action):
        self.calls += 1
        self.wear += self.wears
        return super().step(action * slowed(self.wear))

    def snapshot_state(self):
        return [self.x, self.held]

    def restore_state(self, state):
        self.x, self.held = state


def fork_once(env):
    env = CounterfactualWrapper(env)
    env.reset(seed=0)
    env.fork()


@pytest.mark.parametrize("use", [wp.check_snapshot, wp.record, fork_once])
def test_what_hooks_leave_out_is_named_before_it_shows(use):
    use(Hooked(wears=False))
    with pytest.raises(wp.SnapshotError, match="attribute 'wear'"):
        use(Hooked(wears=True))


def test_a_subclass_of_an_env_with_hooks_may_add_state():
    class Windy(type(gym.make(POINTMASS).unwrapped)):
        wind = 0.0

        def step(self, action):
            self.wind += 0.01
            return super().step(np.asarray(action) * 0.1 + self.wind)

    env = CounterfactualWrapper(Windy())
    start = env.reset(seed=0)[0][:2]
    assert env.fork(np.zeros((2, 3, 2))).states[:, -1] == pytest.approx(np.tile(start + 0.25 * 0.06, (2, 1)))


def test_a_stored_snapshot_cannot_bring_in_what_the_env_does_not_name():
    env = Cart("helper")
    env.reset(seed=0)
    saved, modules = wp.snapshot(env), set(sys.modules)
    for label in ("threading.Thread", "this.Zen", "|posix.system"):
        stored = unpack(saved._data)
        next(node for node in stored["table"][0] if node[0] == "hiding_places.Helper")[0] = label
        with pytest.raises(wp.SnapshotError, match="its code doesn't name"):
            wp.restore(env, wp.Snapshot(saved.layers, pack(stored)))
    assert wp.snapshot(env) == saved
    assert set(sys.modules) == modules


SHARED_BY_A_MODULE = {
    "a default": "def tick(by, counts=[0]):\n    counts[0] = (counts[0] + 1) * by\n    return counts[0]",
    "a singleton": (
        "@functools.cache\ndef store():\n    return [0]\n"
        "def tick(by):\n    store()[0] = (store()[0] + 1) * by\n    return store()[0]"
    ),
    "a late import": "def tick(by):\n    import levels\n    levels.n = (levels.n + 1) * by\n    return levels.n",
    "a late attribute": "def tick(by):\n    tick.n = (getattr(tick, 'n', 0) + 1) * by\n    return tick.n",
    "a context": (
        "N = contextvars.ContextVar('n', default=0)\ndef tick(by):\n    N.set((N.get() + 1) * by)\n    return N.get()"
    ),
    "a class": (
        "class Odd:\n    n = 1\nclass Even:\n    n = 0\nheld = Even()\n"
        "def tick(by):\n    held.__class__ = Odd if by and not held.n else Even\n    return held.n"
    ),
}
TICKING = """
class Env(gym.Env):
    observation_space = action_space = gym.spaces.Box(-99, 99, (1,), float)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([float(tick(0))]), {}
    def step(self, action):
        return np.array([float(tick(1))]), 0.0, False, False, {}
"""


@pytest.mark.parametrize("place", SHARED_BY_A_MODULE)
def test_state_in_a_function_or_another_module_is_not_left_out(place, tmp_path, monkeypatch):
    source = f"import contextvars, functools, gymnasium as gym, numpy as np\n{SHARED_BY_A_MODULE[place]}\n{TICKING}"
    (tmp_path / f"{(name := 'ticking_' + place.split()[-1])}.py").write_text(source)
    (tmp_path / "levels.py").write_text("n = 0")
    monkeypatch.syspath_prepend(tmp_path)
    env = CounterfactualWrapper(importlib.import_module(name).Env())
    env.reset(seed=0)
    env.step(np.zeros(1))
    expected = [0, 1, 0] if place == "a class" else [2, 3, 4]
    assert env.fork(np.zeros((2, 3, 1)), log=False).states[..., 0].tolist() == [expected] * 2
    assert env.step(np.zeros(1))[0] == expected[0]


class Restless(Walk):
    def step(self, action):
        self.taken = getattr(self, "taken", 0) + 1
        return super().step(action + (np.random.default_rng().normal() if self.taken > 15 else 0))


class OnDisk(Walk):
    def __init__(self, path):
        super().__init__()
        self.path = str(path)

    def reset(self, **arguments):
        self.taken = 0
        return super().reset(**arguments)

    def step(self, action):
        self.taken += 1
        if self.taken > 15:
            with open(self.path, "a") as file:
                action = action + 0.01 * (file.write(".") + file.tell())
        return super().step(action)


def test_what_no_walk_can_find_is_refused_though_it_begins_late(tmp_path):
    for env in (Restless(), OnDisk(tmp_path / "wear")):
        with pytest.raises(wp.SnapshotError, match=r"default_rng|two futures"):
            wp.record(wrappers.TimeLimit(env, 100), contexts=8)


class ByAddress(Walk):
    def reset(self, **arguments):
        self.crates = [Helper()]
        self.weights = {id(self.crates[0]): 2.0}
        return super().reset(**arguments)


def test_addresses_are_not_handed_to_another_env():
    first, second = ByAddress(), ByAddress()
    first.reset(seed=0), second.reset(seed=0)
    wp.restore(first, saved := wp.snapshot(first))
    with pytest.raises(wp.SnapshotError, match=r"id\(\)"):
        wp.restore(second, saved)
