"""Saving a MuJoCo simulation: its state, the fields derived from that, and edits to its model."""

import zlib
from io import BytesIO
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.storage.packing import pack, unpack

# These lag `qpos` by one physics step, and envs read and draw them before they step. Snapshots hold them in this order.
_DERIVED = (
    *("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"),
    *("subtree_com", "cinert", "cvel", "cfrc_ext", "qfrc_actuator", "qfrc_constraint", "sensordata"),
    *("ten_length", "ten_velocity", "xanchor", "xaxis", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir"),
    *("cdof", "cacc", "cfrc_int", "qacc", "actuator_force", "subtree_linvel", "subtree_angmom", "wrap_xpos"),
)
# Likewise, for controllers that compensate gravity or inertia. Snapshots of format 1 end before these.
_FORCES = ("qfrc_bias", "qfrc_passive", "actuator_length", "actuator_velocity", "qM", "M")
# Large assets, and what MuJoCo works out from them.
_ASSETS = ("mesh_", "tex_", "skin_", "flex", "bvh_", "oct_", "key_")
_SWITCHES = ("geom_contype", "geom_conaffinity", "geom_condim", "geom_group", "geom_matid", "eq_active0")
_OPTIONS = ("timestep", "density", "viscosity", "impratio", "disableflags", "enableflags", "integrator", "iterations")
_options_of = attrgetter(*_OPTIONS)


def _parameters(model: Any, *, with_terrain: bool) -> dict[str, Array]:
    """Views of the arrays that envs and wrappers edit, to move goals and to vary physics."""
    left_out = ("_", *_ASSETS, *([] if with_terrain else ["hfield_"]))
    named = {name: getattr(model, name) for name in dir(model) if not name.startswith(left_out)}
    named |= {f"opt.{name}": getattr(model.opt, name) for name in ("gravity", "wind", "magnetic")}
    return {
        name: array.reshape(-1)
        for name, array in named.items()
        if isinstance(array, np.ndarray) and array.size and (array.dtype.kind == "f" or name in _SWITCHES)
    }


class Physics:
    """Holds views into one model and its data, since asking MuJoCo for them costs more than copying them."""

    def __init__(self, model: Any, data: Any, *, with_terrain: bool) -> None:
        import mujoco

        self.model, self.data, self._options, self._mujoco = model, data, model.opt, mujoco
        self._everything = int(mujoco.mjtState.mjSTATE_INTEGRATION)
        self._size = mujoco.mj_stateSize(model, self._everything)
        self._parameters = _parameters(model, with_terrain=with_terrain)
        self._parameter_memory = [view.data.cast("B") for view in self._parameters.values()]
        self._derived = [memoryview(view).cast("B") for name in _DERIVED if (view := getattr(data, name)).size]
        self._derived_sizes = [sum(map(len, self._derived))]
        self._derived += [view.data.cast("B") for name in _FORCES if (view := getattr(data, name, np.empty(0))).size]
        self._derived_sizes.append(sum(map(len, self._derived)))
        # The parameters when they were last looked at: as they lie in memory, and as a snapshot holds them.
        self._raw = self._stored = b""

    def _unchanged(self) -> bool:
        return b"".join(self._parameter_memory) == self._raw

    def _note(self, stored: bytes) -> None:
        self._raw, self._stored = b"".join(self._parameter_memory), stored

    def save(self) -> dict[str, Any]:
        if not self._unchanged():
            self._note(zlib.compress(pack({name: view.tobytes() for name, view in self._parameters.items()}), 1))
        state = np.empty(self._size)
        self._mujoco.mj_getState(self.model, self.data, state, self._everything)
        return {
            "integration": state.tobytes(),
            "derived": b"".join(self._derived),
            "model": self._stored,
            "options": [value + 0 for value in _options_of(self._options)],
        }

    def _load_model(self, saved: dict[str, Any]) -> None:
        if saved["model"] != self._stored or not self._unchanged():
            for name, content in unpack(zlib.decompress(saved["model"])).items():
                if (view := self._parameters.get(name)) is not None:
                    view[:] = np.frombuffer(content, view.dtype)
            self._note(saved["model"])
        if tuple(saved["options"]) != _options_of(self._options):
            for name, value in zip(_OPTIONS, saved["options"], strict=True):
                setattr(self._options, name, value)

    def collide(self) -> None:
        self._mujoco.mj_collision(self.model, self.data)

    def load(self, saved: dict[str, Any]) -> None:
        """Snapshots of 0.1.0 leave the model as it is, hold the derived fields by name, and the state as an array."""
        mujoco, model, data = self._mujoco, self.model, self.data
        state, derived = np.frombuffer(saved["integration"]).copy(), saved.get("derived")
        if len(state) != self._size or (derived and len(derived) not in self._derived_sizes):
            raise SnapshotError("the snapshot is of another env: its MuJoCo model has other bodies or joints")
        if "model" in saved:
            self._load_model(saved)
        mujoco.mj_setState(model, data, state, self._everything)
        mujoco.mj_forward(model, data)
        # The forward pass changed the solver's warm start.
        mujoco.mj_setState(model, data, state, self._everything)
        if derived is None:
            for name in saved.keys() & _DERIVED:
                getattr(data, name)[...] = saved[name]
        else:
            fill = BytesIO(derived).readinto
            for view in self._derived:
                fill(view)


_KNOWN: WeakKeyDictionary[Any, Physics] = WeakKeyDictionary()


def physics_of(env: Any, model: Any, data: Any, *, with_terrain: bool = True) -> Physics:
    known = _KNOWN.get(env)
    if known is None or known.model is not model or known.data is not data:
        known = _KNOWN[env] = Physics(model, data, with_terrain=with_terrain)
    return known


def save_physics(env: Any) -> dict[str, Any]:
    return physics_of(env, env.model, env.data).save()


def load_physics(env: Any, saved: dict[str, Any]) -> None:
    physics_of(env, env.model, env.data).load(saved)


def settle_contacts(env: Any, names: set[str]) -> None:
    """Contacts lag like the derived fields, and follow from those. Few envs read them before they step."""
    if "contact" in names:
        physics_of(env, env.model, env.data).collide()


def has_position_servos(model: Any) -> bool:
    """Under those, an action of zero moves the joints to one pose."""
    return bool(((model.actuator_biastype == 1) & (model.actuator_biasprm[:, 1] < 0)).any())


def is_live_view(value: Any) -> bool:
    """An attribute that looks into MuJoCo's memory follows the physics, and a copy in its place would not."""
    if type(value) is not np.ndarray or value.base is None:
        return False
    owner = value.base
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    return not isinstance(owner, np.ndarray | bytes | bytearray | memoryview)
