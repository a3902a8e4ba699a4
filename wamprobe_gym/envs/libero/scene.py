"""One task's MuJoCo model, built once by LIBERO, with what robosuite keeps outside MuJoCo."""

import gc
import threading
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

import mujoco
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, one_line
from wamprobe_gym.envs.libero.install import assets_folder, load_libero

T = TypeVar("T")
_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
_UNSTABLE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
_GLOBAL_GENERATOR = threading.Lock()
_PLACEMENT_ATTEMPTS = 100


def _seeded(seed: int, place: Callable[[], T]) -> T:
    """Run LIBERO code that draws from NumPy's global generator, and put that generator back as it was."""
    from robosuite.utils.errors import RandomizationError

    legacy: Any = np.random
    with _GLOBAL_GENERATOR:
        before = legacy.get_state(legacy=False)
        try:
            legacy.seed(seed)
            for _ in range(_PLACEMENT_ATTEMPTS):
                try:
                    return place()
                except RandomizationError:
                    continue
        finally:
            legacy.set_state(before)
    raise WamprobeError(f"LIBERO found no room for the scene's objects with seed {seed}")


class Scene:
    """The model and its data, where things are in them, and the controller's memory.

    Attributes:
        stock: LIBERO's own env, which owns the model and knows the task's goal.
        aim: The orientation that the controller holds while the rotation command is zero.
        grip: The gripper's accumulated command, from -1 (open) to 1 (closed), as an array of one number.
    """

    def __init__(self, problem: Path) -> None:
        wrapper = load_libero()
        # Dropped scenes lie in reference cycles, each with hundreds of megabytes that Python doesn't count.
        gc.collect()
        settings = {"use_camera_obs": False, "has_offscreen_renderer": False, "ignore_done": True}
        try:
            self.stock = _seeded(0, lambda: wrapper.ControlEnv(str(problem), **settings).env)
        except (OSError, ValueError, SyntaxError) as error:
            raise MissingDependencyError(
                f"LIBERO's assets in {assets_folder()} are incomplete ({one_line(error)}); fetch the data "
                "set lerobot/libero-assets again"
            ) from error
        self.stock.visualize(vis_settings=dict.fromkeys(self.stock._visualizations, False))
        self.model, self.data = self.stock.sim.model._model, self.stock.sim.data._data
        self.robot = self.stock.robots[0]
        self.site = int(self.robot.eef_site_id)
        self.hand = int(self.model.body(self.robot.robot_model.eef_name).id)
        self.fixtures = [self.stock.obj_body_id[name] for name in self.stock.fixtures_dict]

        controller = self.robot.controller
        self.home_joints = np.array(controller.initial_joint)
        self.home_position = np.array(controller.initial_ee_pos)
        self.home_aim = np.array(controller.initial_ee_ori_mat)
        self.aim, self.grip = self.home_aim.copy(), np.zeros(1)
        self._integration_size = mujoco.mj_stateSize(self.model, _INTEGRATION)
        self._contact_masks: dict[str, Array] = {}

    def sample_fixture_poses(self, seed: int, resets: range = range(1)) -> Array:
        """Each fixture's position and quaternion (x, y, z, w) after stock's `seed(seed)` and these of its resets.

        It leaves the scene in no particular state.
        """
        if not self.fixtures:
            return np.zeros(0)

        left = list(resets)

        def place() -> Any:
            legacy: Any = np.random
            while left:
                # Stock draws these first: the arm's noise, then the joints' samplers, which each reset lists again.
                legacy.randn(len(self.home_joints))
                joints = {each.name: each.sample() for each in (left[0] + 2) * self.stock.object_property_initializers}
                placed = self.stock.placement_initializer.sample()
                if len(left) > 1:
                    self._place_the_rest(placed, joints)
                del left[0]
            return placed

        placements = _seeded(seed, place)
        poses = [placements[name] for name in self.stock.fixtures_dict]
        return np.concatenate([[*position, *np.roll(quaternion, -1)] for position, quaternion, _ in poses])

    def _place_the_rest(self, placed: Any, joints: dict[str, float]) -> None:
        """Spend the draws for what lies in or on other things. Stock makes them in a scene that it has just built."""
        self.place_fixtures(np.tile([0.0, 0, 0, 0, 0, 0, 1], len(self.fixtures)))
        mujoco.mj_resetData(self.model, self.data)
        for name, position in joints.items():
            self.stock.object_states_dict[name].set_joint(position)
        mujoco.mj_kinematics(self.model, self.data)
        within = self.stock.conditional_placement_initializer.sample(self.stock.sim, placed)
        self.stock.conditional_placement_on_objects_initializer.sample(within)

    def place_fixtures(self, poses: Array) -> None:
        rows = poses.reshape(-1, 7)
        self.model.body_pos[self.fixtures] = rows[:, :3]
        self.model.body_quat[self.fixtures] = rows[:, [6, 3, 4, 5]]

    def begin(self, init_state: Array) -> None:
        """Forget the past, and take up one of LIBERO's init states."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.time = init_state[0]
        self.data.qpos[:], self.data.qvel[:] = np.split(init_state[1:], [self.model.nq])
        self.aim[:], self.grip[:] = self.home_aim, 0.0

    def twin(self) -> "Scene":
        """The same model with data of its own, for physics alone: `stock` and `robot` remain this scene's."""
        twin = copy(self)
        twin.data, twin.aim, twin.grip = mujoco.MjData(self.model), self.aim.copy(), self.grip.copy()
        return twin

    def blew_up(self) -> bool:
        """Since this was last asked. MuJoCo answers a blow-up by starting again from the model's default pose."""
        if happened := bool(self.data.warning.number[_UNSTABLE].any()):
            self.data.warning.number[:] = 0
        return happened

    def save(self) -> Array:
        physics = np.empty(self._integration_size)
        mujoco.mj_getState(self.model, self.data, physics, _INTEGRATION)
        return np.concatenate([physics, self.aim.ravel(), self.grip])

    def load(self, saved: Array) -> None:
        # No forward pass is needed: a step and a drawing each derive all they read.
        mujoco.mj_setState(self.model, self.data, saved[:-10], _INTEGRATION)
        self.aim[:], self.grip[:] = saved[-10:-1].reshape(3, 3), saved[-1]

    def touching(self, first: Any, second: Any) -> bool:
        """Whether two of LIBERO's objects were in contact in the last physics step."""
        pairs = self.data.contact.geom
        return bool((self._contact_mask(first)[pairs] & self._contact_mask(second)[pairs[:, ::-1]]).any())

    def _contact_mask(self, thing: Any) -> Array:
        if thing.name not in self._contact_masks:
            names = [self.model.geom(index).name for index in range(self.model.ngeom)]
            self._contact_masks[thing.name] = np.isin(names, thing.contact_geoms)
        return self._contact_masks[thing.name]
