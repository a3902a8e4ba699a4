"""A running LIBERO simulation: the env's one door to the modules that import the simulator."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.envs.libero.cameras import Cameras
from wamprobe_gym.envs.libero.controls import WAIT_OPEN
from wamprobe_gym.envs.libero.draft import DraftCameras
from wamprobe_gym.envs.libero.factors import ModelEditor
from wamprobe_gym.envs.libero.files import TaskFiles
from wamprobe_gym.envs.libero.foresight import Foresight
from wamprobe_gym.envs.libero.layout import StateLayout
from wamprobe_gym.envs.libero.scene import Scene
from wamprobe_gym.envs.libero.starts import Start
from wamprobe_gym.envs.libero.steppers import FastStepper, RobosuiteStepper


class _Moment(NamedTuple):
    physics: Array
    fixtures: Array
    state: Array
    success: bool


class World:
    def __init__(self, files: TaskFiles, *, fast_step: bool, quality: str) -> None:
        self.scene = Scene(files.problem)
        self.layout = StateLayout(self.scene)
        self._init_states = files.init_states
        self._stepper: FastStepper | RobosuiteStepper = (
            FastStepper(self.scene) if fast_step else RobosuiteStepper(self.scene)
        )
        self._foresight: Foresight | None = None
        if isinstance(self._stepper, FastStepper):
            self._foresight = Foresight(self.scene, self._stepper)
            # LIBERO's own walks the contacts in Python, which takes as long as the physics.
            self.scene.stock.check_contact = self.scene.touching
        self._quality, self._editor = quality, ModelEditor(self.scene.model)
        self._values: Mapping[str, Any] = {}
        self._cameras: Cameras | None = None
        # The last settled start of each init state. Where no fixture moves with the seed, it always fits.
        self._settled: dict[int, _Moment] = {}
        self.fixtures = np.zeros(7 * len(self.scene.fixtures))
        self.state, self.success = self.layout.read(), False
        self._sizes = len(self.scene.save()), len(self.state)

    def vary(self, values: Mapping[str, Any]) -> None:
        if values != self._values:
            self._editor.apply(values)
            self._values, self._settled = values, {}

    def reset(self, start: Start) -> None:
        init_state, fixtures = start.init_state, self.scene.sample_fixture_poses(start.seed, start.resets)
        known = self._settled.get(init_state)
        if known is not None and np.array_equal(known.fixtures, fixtures):
            self._resume(known)
            return
        self.fixtures = fixtures
        self.scene.place_fixtures(fixtures)
        self.scene.begin(self._init_states[init_state])
        self._stepper.first_step()
        for _ in range(start.settling_steps - 1):
            self._stepper.step(WAIT_OPEN)
        self._look()
        self._settled[init_state] = self._moment()

    def step(self, action: Array) -> None:
        before = self.scene.save()
        if self._foresight is None or not self._foresight.finish(before, action):
            self._stepper.step(action)
        if self.scene.blew_up():
            self.scene.load(before)
            raise WamprobeError(f"the simulation became unstable under the action {action.tolist()}")
        self._look()

    def foreseeing(self, branches: Array) -> AbstractContextManager[None]:
        return nullcontext() if self._foresight is None else self._foresight.along(branches)

    def _look(self) -> None:
        self.state = self.layout.read()
        self.success = bool(self.scene.stock._check_success())

    def _moment(self) -> _Moment:
        return _Moment(self.scene.save(), self.fixtures.copy(), self.state.copy(), self.success)

    def _resume(self, moment: _Moment) -> None:
        self.scene.place_fixtures(moment.fixtures)
        self.scene.load(moment.physics)
        self.fixtures, self.state, self.success = moment.fixtures.copy(), moment.state.copy(), moment.success

    def save(self) -> dict[str, Any]:
        return self._moment()._asdict()

    def load(self, saved: dict[str, Any]) -> None:
        moment = _Moment(**saved)
        if (len(moment.physics), len(moment.state)) != self._sizes:
            raise SnapshotError("the snapshot is of another LIBERO scene, or of another MuJoCo version")
        self._resume(moment)

    def cameras(self) -> Cameras:
        if self._cameras is None:
            is_draft = self._quality == "draft"
            self._cameras = DraftCameras(self.scene) if is_draft else Cameras(self.scene, fast=self._quality == "fast")
        return self._cameras

    def draw(self, states: Array, size: tuple[int, int], cameras: Sequence[str]) -> Array:
        return self.cameras().draw([self.layout.qpos(state) for state in states], size, cameras)

    def close(self) -> None:
        if self._cameras is not None:
            self._cameras.close()
        self._cameras = None
