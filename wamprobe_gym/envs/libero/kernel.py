"""The operational-space controller and its loop over MuJoCo's physics steps, compiled.

With J the grip site's Jacobian, M the arm's inertia and Λ(J) = (J M⁻¹ Jᵀ)⁻¹, the torque is

    Jᵀ [Λ(Jp) a_p ; Λ(Jr) a_r]  +  bias  +  (M u − Jᵀ Λ(J) J u)

where a_p and a_r are critically damped accelerations toward the target pose, and the last term pulls the
joints toward their home posture (acceleration u) without moving the site.

The arm's seven joints come first in every LIBERO model, then the two fingers. The code keeps to scalar loops,
which compile in a fraction of the time that array expressions take.
"""

import ctypes
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import numba
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.envs.libero.controls import GRIP_RATE, STIFFNESS
from wamprobe_gym.envs.libero.install import package_folder

F = TypeVar("F", bound=Callable[..., Any])
JOINTS = 7
_DAMPING = 2.0 * math.sqrt(STIFFNESS)
_POSTURE_STIFFNESS = 10.0
_POSTURE_DAMPING = 2.0 * math.sqrt(_POSTURE_STIFFNESS)


def _mujoco_function(name: str) -> Any:
    """A C function of (model, data). Linked by name, since code that holds an address can't be cached."""
    folder = package_folder("mujoco")
    library = ctypes.CDLL(str(next(iter([*folder.glob("libmujoco*"), *folder.glob("mujoco.dll")]))))
    address = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    import_module("llvmlite.binding").add_symbol(name, address)
    return numba.types.ExternalFunction(name, numba.types.void(numba.types.uintp, numba.types.uintp))


_before_control = _mujoco_function("mj_step1")
_after_control = _mujoco_function("mj_step2")


def _compiled(function: F) -> F:
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:
        # Neither the package's folder nor the user's cache can be written to.
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))


@_compiled
def _factor(matrix: Array, lower: Array, start: int, stop: int) -> None:
    """Cholesky factor of the block `start:stop` of a symmetric matrix, of which the lower half is read."""
    for row in range(start, stop):
        for column in range(start, row + 1):
            rest = matrix[row, column]
            for k in range(start, column):
                rest -= lower[row, k] * lower[column, k]
            if row > column:
                lower[row, column] = rest / lower[column, column]
            else:
                # A direction that the arm has lost gets no force, as under a pseudo-inverse.
                lower[row, row] = math.sqrt(rest) if rest > 1e-15 * matrix[row, row] else math.inf


@_compiled
def _solve(lower: Array, vector: Array, start: int, stop: int) -> None:
    """Replace that block of `vector` by the matrix's inverse times it."""
    for row in range(start, stop):
        for k in range(start, row):
            vector[row] -= lower[row, k] * vector[k]
        vector[row] /= lower[row, row]
    for row in range(stop - 1, start - 1, -1):
        for k in range(row + 1, stop):
            vector[row] -= lower[k, row] * vector[k]
        vector[row] /= lower[row, row]


@_compiled
def turn(rotation: Array, frame: Array, aim: Array) -> None:
    """Set `aim` to `frame` turned by the rotation vector, in world axes (Rodrigues' formula)."""
    angle = math.sqrt(rotation[0] ** 2 + rotation[1] ** 2 + rotation[2] ** 2)
    sine = math.sin(angle) / angle if angle > 0.0 else 1.0
    versine = 2.0 * (math.sin(angle / 2.0) / angle) ** 2 if angle > 0.0 else 0.5
    for column in range(3):
        along = 0.0
        for i in range(3):
            along += rotation[i] * frame[i, column]
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            across = rotation[j] * frame[k, column] - rotation[k] * frame[j, column]
            aim[i, column] = math.cos(angle) * frame[i, column] + sine * across + versine * along * rotation[i]


@_compiled
def drive(
    model: int,
    data: int,
    views: tuple[Array, ...],
    home: Array,
    target: Array,
    aim: Array,
    grip: Array,
    closing: float,
    substeps: int,
    coasting: int,
) -> None:
    """Run `substeps` physics steps toward the pose (`target`, `aim`), moving `grip` by the sign `closing`.

    `model` and `data` are addresses, and `views` are arrays inside them. In the first `coasting` steps the
    arm only carries its own weight.
    """
    qpos, qvel, ctrl, limits, bias, packed_inertia, motions, centre, position, frame = views
    jacobian, response = np.empty((6, JOINTS)), np.empty((6, JOINTS))
    inertia, lower, mobility = np.empty((JOINTS, JOINTS)), np.empty((JOINTS, JOINTS)), np.empty((6, 6))
    wrench, spill, posture = np.empty(6), np.empty(6), np.empty(JOINTS)

    for substep in range(substeps):
        _before_control(model, data)

        at = 0
        for joint in range(JOINTS):
            # MuJoCo gives each joint's motion about the robot's centre of mass, rotation first.
            for i in range(3):
                j, k = (i + 1) % 3, (i + 2) % 3
                jacobian[3 + i, joint] = motions[joint, i]
                jacobian[i, joint] = (
                    motions[joint, 3 + i]
                    + motions[joint, j] * (position[k] - centre[k])
                    - motions[joint, k] * (position[j] - centre[j])
                )
            # A row of the packed inertia runs from the joint itself back to the base.
            for ancestor in range(joint, -1, -1):
                inertia[joint, ancestor] = inertia[ancestor, joint] = packed_inertia[at]
                at += 1
            posture[joint] = _POSTURE_STIFFNESS * (home[joint] - qpos[joint]) - _POSTURE_DAMPING * qvel[joint]

        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            twist = 0.0
            for axis in range(3):
                twist += frame[j, axis] * aim[k, axis] - frame[k, axis] * aim[j, axis]
            wrench[i], wrench[3 + i] = STIFFNESS * (target[i] - position[i]), STIFFNESS * 0.5 * twist

        # Not a literal, for which numba would compile the helpers once more.
        zero: Any = np.intp(0)
        _factor(inertia, lower, zero, zero + JOINTS)
        for row in range(6):
            spill[row] = 0.0
            for joint in range(JOINTS):
                response[row, joint] = jacobian[row, joint]
                wrench[row] -= _DAMPING * jacobian[row, joint] * qvel[joint]
                spill[row] += jacobian[row, joint] * posture[joint]
            _solve(lower, response[row], zero, zero + JOINTS)
            for column in range(row + 1):
                mobility[row, column] = 0.0
                for joint in range(JOINTS):
                    mobility[row, column] += response[row, joint] * jacobian[column, joint]
        for start in range(0, 6, 3):
            _factor(mobility, lower, start, start + 3)
            _solve(lower, wrench, start, start + 3)
        _factor(mobility, lower, zero, zero + 6)
        _solve(lower, spill, zero, zero + 6)

        for joint in range(JOINTS):
            torque = bias[joint]
            if substep >= coasting:
                for row in range(6):
                    torque += jacobian[row, joint] * (wrench[row] - spill[row])
                for other in range(JOINTS):
                    torque += inertia[joint, other] * posture[other]
            ctrl[joint] = min(max(torque, limits[joint, 0]), limits[joint, 1])

        grip[0] = min(max(grip[0] + GRIP_RATE * closing, -1.0), 1.0)
        for finger in range(2):
            low, high = limits[JOINTS + finger, 0], limits[JOINTS + finger, 1]
            ctrl[JOINTS + finger] = 0.5 * (high + low) + 0.5 * (high - low) * (2 * finger - 1) * grip[0]

        _after_control(model, data)
