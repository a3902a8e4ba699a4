"""Episodes side by side, each in an env of its own. None is ever put back, but to fork it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from wamprobe_gym.core.arrays import Array, concatenate_nests
from wamprobe_gym.core.simulator import Futures, Transition
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.tensors import rows_of
from wamprobe_gym.simulation.stepping import SteppingSimulator, object_array
from wamprobe_gym.snapshots.generators import global_state, globals_moved, set_global_state
from wamprobe_gym.snapshots.snapshot import Snapshot


class SharesGlobals(Exception):
    """The envs draw from the global generators, so they can't run side by side."""


@dataclass(eq=False)
class _Lane:
    """It stands for the present of its env in a `StateBatch`, where a snapshot would."""

    simulator: SteppingSimulator
    saved: Snapshot | None  # of that present, if the env may have been anywhere else since

    def present(self) -> Snapshot:
        self.saved = self.saved or self.simulator.snapshot()
        return self.saved

    def resumed(self) -> SteppingSimulator:
        if self.saved is not None:
            self.simulator.put_back(self.saved)
            self.saved = None
        return self.simulator


class Lanes:
    """The part of a `Simulator` that plays episodes forward, for models that see no frames."""

    vectorised = replays = False

    def __init__(self, simulators: Sequence[SteppingSimulator]) -> None:
        self._simulators, self._first = simulators, simulators[0]
        self._step_seconds = 5e-5

    def __getattr__(self, name: str) -> Any:
        return getattr(self._first, name)

    def taking_up(self, starts: StateBatch) -> StateBatch:
        assert starts.snapshots is not None
        return replace(
            starts, snapshots=object_array(list(map(_Lane, self._simulators, starts.snapshots))), earlier=None
        )

    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        lanes: Any = starts.snapshots
        simulators, users = [lane.resumed() for lane in lanes], global_state()
        rows = [(*each.stepped_on(starts, row, actions[row]), lanes[row]) for row, each in enumerate(simulators)]
        if globals_moved(users):
            set_global_state(users)
            raise SharesGlobals
        return self._first.transition(starts, actions, rows)

    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        lanes: Any = starts.snapshots
        real, began = replace(starts, snapshots=object_array([lane.present() for lane in lanes])), time.perf_counter()

        def of_one(row: int) -> Futures:
            rows = slice(row, row + 1)
            return cast(
                Futures,
                lanes[row].simulator.rollout(real[rows], actions[rows], noise=rows_of(noise, rows), observe=observe),
            )

        steps = math.prod(actions.shape[:3])
        cores = min(self._first.copier.cores_for(seconds := steps * self._step_seconds), len(lanes))
        parts = list(self._first.copier.spread(of_one, range(len(lanes)), seconds))
        self._step_seconds = (time.perf_counter() - began) * cores / steps
        return Futures(*concatenate_nests(parts))
