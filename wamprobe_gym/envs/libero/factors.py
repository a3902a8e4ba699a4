"""What can be varied in a LIBERO scene, and how that changes MuJoCo's model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wamprobe_gym.envs.libero.geometry import compose, from_rotation_vector
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, Factor

FACTORS = {
    "object_mass": Factor(PHYSICS, 1.0, 0.1, 100, (10.0,)),
    "friction": Factor(PHYSICS, 1.0, 0.01, 10, (0.25,)),
    "light": Factor(APPEARANCE, 1.0, 0.1, 3, (0.5,)),
    "camera_shift": Factor(APPEARANCE, (0.0, 0.0, 0.0), -0.5, 0.5, ((0.0, 0.1, 0.0),)),
    "camera_turn": Factor(APPEARANCE, (0.0, 0.0, 0.0), -0.8, 0.8, ((0.0, 0.0, 0.1),)),
}
_FREE_JOINT = 0


class ModelEditor:
    """Each change is made from the model as LIBERO built it."""

    def __init__(self, model: Any) -> None:
        bodies = np.flatnonzero(np.isin(model.body_rootid, model.jnt_bodyid[model.jnt_type == _FREE_JOINT]))
        dofs, lamps = np.flatnonzero(np.isin(model.dof_bodyid, bodies)), ("ambient", "diffuse", "specular")
        # The inverse weights set how soft contacts are. MuJoCo derives them from the masses when it compiles.
        self._scaled = [
            *(
                (getattr(model, f"body_{name}"), bodies, "object_mass", 1)
                for name in ("mass", "inertia", "subtreemass")
            ),
            (model.dof_M0, dofs, "object_mass", 1),
            (model.body_invweight0, bodies, "object_mass", -1),
            (model.dof_invweight0, dofs, "object_mass", -1),
            # A contact takes the larger of its two surfaces' frictions, so an object's alone can't lower it.
            (model.geom_friction, ..., "friction", 1),
            *((getattr(model, f"light_{name}"), ..., "light", 1) for name in lamps),
            *((getattr(model.vis.headlight, name), ..., "light", 1) for name in lamps),
        ]
        self._usual = [array[rows].copy() for array, rows, _, _ in self._scaled]
        self._camera = model.camera("agentview")
        self._position, self._rotation = self._camera.pos.copy(), np.roll(self._camera.quat, -1)

    def apply(self, values: Mapping[str, Any]) -> None:
        for (array, rows, name, power), usual in zip(self._scaled, self._usual, strict=True):
            if name in values:
                array[rows] = usual * values[name] ** power
        if "camera_shift" in values:
            self._camera.pos = self._position + values["camera_shift"]
        if "camera_turn" in values:
            turn = from_rotation_vector(np.array(values["camera_turn"]))
            self._camera.quat = np.roll(compose(turn, self._rotation), 1)
