"""The state vector: its field names and groups, and its way from and to MuJoCo's arrays."""

import mujoco
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.libero.kernel import JOINTS
from wamprobe_gym.envs.libero.scene import Scene

_AXES = ("x", "y", "z")
_SECONDARY = ("orientation", "velocity", "gripper", "joints", "contacts")


class StateLayout:
    """Each field is one entry of a source: qpos, qvel, then the values derived from them."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        model, stock = scene.model, scene.stock
        self._fields: dict[str, int] = {}
        self._groups: dict[str, list[int]] = {}
        velocity, derived = model.nq, model.nq + model.nv

        self._add("effector", "effector_", _AXES, derived)
        self._add_quaternion("effector", derived + 3)
        self._add("gripper", "finger_", ("left", "right"), JOINTS)
        self._add("gripper", "gripper_", ("command",), derived + 10)
        self._add("velocity", "effector_v", _AXES, derived + 7)
        arm = tuple(str(number + 1) for number in range(JOINTS))
        self._add("joints", "joint_", arm, 0)
        self._add("velocity", "joint_", tuple(f"{name}_v" for name in arm), velocity)
        self._add("velocity", "finger_", ("left_v", "right_v"), velocity + JOINTS)
        for index in range(JOINTS + 2, model.njnt):
            name, kind = model.joint(index).name, model.jnt_type[index]
            position, speed = int(model.jnt_qposadr[index]), velocity + int(model.jnt_dofadr[index])
            if kind == mujoco.mjtJoint.mjJNT_FREE:
                name = name.removesuffix("_joint0")
                self._add("object", f"{name}_", _AXES, position)
                self._add_quaternion(name, position + 3)
                self._add("velocity", f"{name}_", ("vx", "vy", "vz", "wx", "wy", "wz"), speed)
            else:
                self._add("object" if kind == mujoco.mjtJoint.mjJNT_SLIDE else "joints", name, ("",), position)
                self._add("velocity", name, ("_v",), speed)

        # LIBERO's "on" asks for contact, which positions alone can't tell.
        pairs = [
            things
            for predicate, *things in stock.parsed_problem["goal_state"]
            if predicate == "on" and all(name in stock.objects_dict for name in things)
        ]
        self._add("contacts", "", tuple("_touches_".join(pair) for pair in pairs), derived + 11)
        self._pairs = [[stock.objects_dict[name] for name in pair] for pair in pairs]

        self._sources = np.array(list(self._fields.values()))
        self._qpos_fields = np.argsort(self._sources)[: model.nq]
        self._jacobian = np.empty((3, model.nv))

    def _add(self, group: str, prefix: str, names: tuple[str, ...], source: int) -> None:
        for offset, name in enumerate(names):
            self._groups.setdefault(group, []).append(len(self._fields))
            self._fields[prefix + name] = source + offset

    def _add_quaternion(self, name: str, source: int) -> None:
        # MuJoCo puts w first, robosuite's observations last.
        self._add("orientation", f"{name}_q", _AXES, source + 1)
        self._add("orientation", f"{name}_q", ("w",), source)

    def describe(self) -> TaskSpec:
        resolution = {"velocity": 0.01, "orientation": 0.005, "joints": 0.005, "contacts": 0.5}
        return TaskSpec(
            list(self._fields),
            groups=self._groups,
            secondary=[name for name in _SECONDARY if name in self._groups],
            resolution={name: resolution.get(name, 0.001) for name in (*self._groups, "returns")},
        )

    def read(self) -> Array:
        """The state at the end of the last physics step, which leaves MuJoCo's own poses one step behind."""
        scene = self._scene
        model, data = scene.model, scene.data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, self._jacobian, None, scene.site)
        effector = (data.site_xpos[scene.site], data.xquat[scene.hand], (self._jacobian * data.qvel).sum(axis=1))
        contacts = [scene.touching(*pair) for pair in self._pairs]
        sources: Array = np.concatenate([data.qpos, data.qvel, *effector, scene.grip, contacts])
        return np.asarray(sources[self._sources])

    def qpos(self, state: Array) -> Array:
        return state[self._qpos_fields]
