"""Counters that keep their count in many kinds of place, and envs and wrappers that depend on one only late."""

import array
import collections
import ctypes
import dataclasses
import datetime
import enum
import fractions
import functools
import io
import itertools
import queue
import random
import sqlite3
import threading
import types
import weakref

import gymnasium as gym
import numpy as np

WEARS_AFTER = 40


class Helper:
    count = 0

    def tick(self):
        self.count += 1
        return self.count


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


@dataclasses.dataclass(frozen=True)
class Frozen:
    count: int


class Phase(enum.Enum):
    EVEN, ODD = 0, 1


class Node:
    def __init__(self, before):
        self.before, self.depth = before, before.depth + 1 if before else 0


Pair = collections.namedtuple("Pair", "counts name")


def closure():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def with_default():
    def tick(counts=[]):  # noqa: B006
        counts.append(0)
        return len(counts)

    return tick


def running():
    count = 0
    while True:
        yield (count := count + 1)


def aliased():
    counts = np.zeros(2)
    return {"written": counts, "read": counts, "view": counts[:1]}


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table ticks (x)")
    return connection


def grown(held, by):
    held[0] = by(held[0])
    return held[0]


def added(held, name="count"):
    setattr(held, name, getattr(held, name) + 1)
    return getattr(held, name)


def put(held, key):
    held[key] += 1
    return held[key]


def rotated(jobs):
    jobs["time"] += 1
    jobs["waiting"].add(jobs["time"] * 37 % 1009)
    return jobs["waiting"].pop() if jobs["time"] > WEARS_AFTER else 0


def reordered(table):
    table[first] = table.pop(first := next(iter(table))) + 1
    return sum(table.values()) + first


# For each: how to make it, and how to advance it and read its count.
COPIED = {
    "list": (lambda: [0], lambda held: put(held, 0)),
    "nested dict": (lambda: {"a": [{"b": 0}]}, lambda held: put(held["a"][0], "b")),
    "order of a dict": (lambda: dict.fromkeys(range(7), 0), reordered),
    "array": (lambda: np.zeros(1), lambda held: put(held, 0)),
    "array of objects": (lambda: np.array([Helper()]), lambda held: held[0].tick()),
    "shared memory": (aliased, lambda held: put(held["written"], 0) * 0 + held["view"][0] * (held["read"][0] > 0)),
    "helper": (Helper, Helper.tick),
    "bound method": (lambda: Helper().tick, lambda held: held()),
    "slots": (Slotted, added),
    "namespace": (lambda: types.SimpleNamespace(count=0), added),
    "replaced object": (lambda: [Frozen(0)], lambda held: grown(held, lambda old: Frozen(old.count + 1)).count),
    "growing chain": (lambda: [Node(None)], lambda held: grown(held, Node).depth),
    "named tuple": (lambda: Pair([0], "ticks"), lambda held: put(held.counts, 0)),
    "closure": (closure, lambda held: held()),
    "default argument": (with_default, lambda held: held()),
    "partial": (lambda: functools.partial(put, [0], 0), lambda held: held()),
    "deque": (collections.deque, lambda held: held.append(0) or len(held)),
    "defaultdict": (lambda: collections.defaultdict(int), lambda held: put(held, "ticks")),
    "Counter": (collections.Counter, lambda held: put(held, "ticks")),
    "queue": (queue.Queue, lambda held: held.put(0) or held.qsize()),
    "bytearray": (bytearray, lambda held: held.append(0) or len(held)),
    "array.array": (lambda: array.array("d", [0]), lambda held: put(held, 0)),
    "text buffer": (io.StringIO, lambda held: held.write(".") * held.tell()),
    "fraction": (lambda: [fractions.Fraction(0)], lambda held: float(grown(held, lambda old: old + 1))),
    "date": (lambda: [datetime.date.min], lambda held: grown(held, lambda d: d + datetime.timedelta(1)).toordinal()),
    "enum": (lambda: [Phase.EVEN], lambda held: 99 * grown(held, lambda old: Phase(1 - old.value)).value),
    "beside a lock": (lambda: types.SimpleNamespace(count=0, lock=threading.Lock()), added),
    "count": (itertools.count, next),
    "cycle": (lambda: itertools.cycle(range(0, 90, 3)), next),
    "iterator": (lambda: iter(list(range(5000))), next),
    "weak reference": (lambda: (weakref.ref(own := Helper()), own), lambda held: held[0]().tick()),
}
NOISY = {
    "Generator": (lambda: [np.random.default_rng(1)], lambda held: 99 * held[0].random()),
    "RandomState": (lambda: {"rng": np.random.RandomState(1)}, lambda held: 99 * abs(held["rng"].normal())),
    "Random": (lambda: types.SimpleNamespace(rng=random.Random(1)), lambda held: 99 * held.rng.random()),
    "method of a generator": (lambda: np.random.default_rng(1).random, lambda held: 99 * held()),
    "space": (lambda: gym.spaces.Discrete(99, seed=1), lambda held: held.sample()),
}
REPLAYED = {
    "order of a set": (lambda: {"time": 0, "waiting": set()}, rotated),
    "running generator": (running, next),
    "count that only a method holds": (lambda: itertools.count().__next__, lambda held: held()),
    "mapped iterator": (lambda: map(abs, range(5000)), next),
    "ctypes": (ctypes.c_int, lambda held: added(held, "value")),
    "database": (database, lambda held: held.execute("insert into ticks values (0)").lastrowid),
}
PLACES = COPIED | NOISY | REPLAYED


def slowed(count):
    return 1.0 if count <= WEARS_AFTER else 1 / (1 + count % 7 + count // 50)


class Cart(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, place="list", renewed=True, name="held"):
        self.make, self.tick = PLACES[place]
        self.renewed, self.name = renewed, name
        setattr(self, name, self.make())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform()
        if self.renewed:
            setattr(self, self.name, self.make())
        return np.array([self.x]), {}

    def step(self, action):
        self.x += float(action[0]) * slowed(self.tick(getattr(self, self.name)))
        return np.array([self.x]), self.x, False, False, {}


class Worn(gym.Wrapper):
    def __init__(self, env, place="list", renewed=True):
        super().__init__(env)
        (self.make, self.tick), self.renewed = PLACES[place], renewed
        self.held = self.make()

    def reset(self, **arguments):
        self.held = self.make() if self.renewed else self.held
        return self.env.reset(**arguments)

    def step(self, action):
        return self.env.step(action * slowed(self.tick(self.held)))


SHARED = {
    "global number": "global COUNT; COUNT += 1; count = COUNT",
    "global list": "TICKS.append(0); count = len(TICKS)",
    "global helper": "count = HELPER.tick()",
    "global closure": "count = TICK()",
    "class attribute": "type(self).count += 1; count = self.count",
    "attribute of a function": "tally.count += 1; count = tally.count",
    "by way of a function": "count = tally()",
}
_MODULE = """
from hiding_places import Cart, Helper, closure, slowed
import numpy as np
COUNT, TICKS, HELPER, TICK, CALLS = 0, [], Helper(), closure(), []

def tally():
    TICKS.append(0)
    return len(TICKS)

tally.count = 0

class Sharing(Cart):
    count = 0

    def step(self, action):
        {}
        CALLS.append(action)
        self.x += float(action[0]) * slowed(count)
        return np.array([self.x]), self.x, False, False, {{}}
"""


def module_with(place):
    """Fresh each time, so that an env and its twin share nothing."""
    exec(_MODULE.format(SHARED[place]), names := {"__name__": "their_env"})
    return names
