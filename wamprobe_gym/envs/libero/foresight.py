"""Running the physics of several branches at once, on threads, before the env is stepped through them.

Each step is left one physics step short. The env takes that one itself, and so ends with all that MuJoCo derives, as
if it had taken them all. Wrappers, success tests and drawing never leave the caller's thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.cores import threaded
from wamprobe_gym.envs.libero.controls import SUBSTEPS
from wamprobe_gym.envs.libero.scene import Scene
from wamprobe_gym.envs.libero.steppers import Command, FastStepper

_MOST_THREADS = 8


class _NearlyDone(NamedTuple):
    saved: Array
    command: Command


def _key(saved: Array, action: Array) -> bytes:
    return saved.tobytes() + np.asarray(action, dtype=np.float64).tobytes()


class Foresight:
    def __init__(self, scene: Scene, stepper: FastStepper) -> None:
        self._scene, self._stepper = scene, stepper
        self._idle: SimpleQueue[tuple[Scene, FastStepper]] = SimpleQueue()
        self._steps: dict[bytes, _NearlyDone] = {}

    def _branch(self, start: Array, actions: Array) -> dict[bytes, _NearlyDone]:
        try:
            scene, stepper = self._idle.get_nowait()
        except Empty:
            stepper = FastStepper(scene := self._scene.twin())
        scene.load(start)
        steps = {}
        for action in actions:
            key = _key(scene.save(), action)
            stepper.drive(command := stepper.command(action), SUBSTEPS - 1)
            if scene.blew_up():
                break  # the env will find that out for itself
            steps[key] = _NearlyDone(scene.save(), command)
            stepper.drive(command, 1)
        scene.blew_up()
        self._idle.put((scene, stepper))
        return steps

    @contextmanager
    def along(self, branches: Array) -> Iterator[None]:
        """`branches[K, H, 7]` from the present state. A saved state doesn't show the model, so that must not change."""
        start = self._scene.save()
        found = threaded(lambda actions: self._branch(start, actions), branches, _MOST_THREADS)
        self._steps = {key: step for branch in found for key, step in branch.items()}
        try:
            yield
        finally:
            self._steps = {}

    def finish(self, saved: Array, action: Array) -> bool:
        """Take this step from the present state `saved`, if it was foreseen."""
        if (step := self._steps.get(_key(saved, action))) is not None:
            self._scene.load(step.saved)
            self._stepper.drive(step.command, 1)
        return step is not None
