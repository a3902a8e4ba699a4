"""The arrays of one shard, which keep the model's inputs apart from the truth."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from wamprobe_gym.core.actions import ActionSpace, action_shape
from wamprobe_gym.core.arrays import Array, Nest, leaves
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, conceal
from wamprobe_gym.logs.format import LogHeader
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.snapshots.snapshot import Snapshot, snapshot_bytes

ShardArrays: TypeAlias = tuple[dict[str, Array], dict[str, Array]]
"""What a model may see, and the rest."""
# A log's arrays, and their names in a shard.
_TRUTH = {
    "phases": "phases",
    "episodes": "episodes",
    "all_states": "future_states",
    "all_rewards": "rewards",
    "all_terminated": "terminated",
    "all_returns": "returns",
}


def _filled(layout: Any, arrays: Mapping[str, Array]) -> Nest:
    if isinstance(layout, dict):
        return {key: _filled(part, arrays) for key, part in layout.items()}
    return tuple(_filled(part, arrays) for part in layout) if isinstance(layout, list) else arrays[layout]


def _snapshot_arrays(name: str, snapshots: Array | None) -> dict[str, Array]:
    if snapshots is None or not snapshots.size:
        return {}
    packed = list(map(snapshot_bytes, snapshots.ravel()))
    sizes = np.array(list(map(len, packed)), dtype=np.int64).reshape(snapshots.shape)
    return {f"{name}_sizes": sizes, f"{name}_bytes": np.frombuffer(b"".join(packed), np.uint8)}


def _snapshots(name: str, arrays: Mapping[str, Array], origin: Origin) -> Array | None:
    if (sizes := arrays.get(f"{name}_sizes")) is None:
        return None
    pieces = np.split(arrays[f"{name}_bytes"], np.cumsum(sizes)[:-1])
    return np.array([Snapshot(tuple(origin.layers), piece.tobytes()) for piece in pieces]).reshape(sizes.shape)


def _starts(arrays: Mapping[str, Array], header: LogHeader) -> StateBatch:
    present, earlier, at_goal = (
        _snapshots(f"{name}snapshot", arrays, header.origin) for name in ("", "earlier_", "goal_")
    )
    target = None
    if "scene_goal" in arrays:
        seen = {name.removeprefix("goal_"): array for name, array in arrays.items() if name.startswith("goal_")}
        target = {
            "observation": _filled(header.observation_layout, seen),
            "snapshot": at_goal,
            "scene": arrays["scene_goal"],
        }
    said = arrays["instruction"] if not header.task.instruction and any(arrays.get("instruction", ())) else None
    past = arrays["past_states"], _filled(header.observation_layout, arrays), arrays["past_actions"]
    return StateBatch(
        *past, arrays["goal"], arrays["elapsed"], present, earlier, target, arrays.get("action_mask"), said
    )


def shard_arrays(task: TaskSpec, starts: StateBatch, rows: Mapping[str, Array]) -> ShardArrays:
    inputs = {
        "ids": rows["ids"],
        "states": conceal(task, starts.states),
        **{".".join(("observations", *path)): array for path, array in leaves(starts.observations)},
        "past_actions": starts.actions,
        "elapsed": starts.elapsed,
        "goal": starts.goal,
        "instruction": starts.instructions(task),
        "actions": rows["actions"],
        **({} if starts.mask is None else {"action_mask": starts.mask}),
    }
    truth = {stored: rows[name] for name, stored in _TRUTH.items()} | {"past_states": starts.states}
    truth |= _snapshot_arrays("snapshot", starts.snapshots) | _snapshot_arrays("earlier_snapshot", starts.earlier)
    if (target := starts.target) is not None:
        inputs |= {".".join(("goal_observations", *path)): array for path, array in leaves(target["observation"])}
        truth |= {"scene_goal": target["scene"]} | _snapshot_arrays("goal_snapshot", target["snapshot"])
    return inputs, truth


def _require_shapes(arrays: Mapping[str, Array], size: int, space: ActionSpace) -> None:
    (count, draws, *branches, _), held = arrays["future_states"].shape, arrays["past_states"].shape[1]
    action = action_shape(space)
    expected = {
        **dict.fromkeys(("ids", "phases", "episodes"), ((count,), "U")),
        "elapsed": ((count,), "i"),
        "goal": ((count, arrays["goal"].shape[-1]), "f"),
        "past_states": ((count, held, size), "f"),
        "past_actions": ((count, held - 1, *action), "fi"),
        "actions": ((count, *branches, *action), "fi"),
        "future_states": ((count, draws, *branches, size), "f"),
        "rewards": ((count, draws, *branches), "f"),
        "terminated": ((count, draws, *branches), "b"),
        "returns": ((count, draws, branches[0]), "f"),
    }
    for name, (shape, kinds) in expected.items():
        array = arrays[name]
        if array.shape != shape or array.dtype.kind not in kinds:
            raise ValueError(f"{name} is {array.dtype} {list(array.shape)}, not {list(shape)}")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")


def log_fields(arrays: Mapping[str, Array], header: LogHeader, label: str) -> dict[str, Any]:
    """Those of the `BranchLog` that a shard holds."""
    task = header.task.task()
    try:
        space = header.action_space.space()
        _require_shapes(arrays, len(task.fields), space)
        starts = _starts(arrays, header)
    except (LookupError, ValueError, TypeError) as error:
        raise StorageError(f"{label} doesn't hold the arrays of a branch log: {error!r}") from error
    rows = {name: arrays[stored] for name, stored in (_TRUTH | {"ids": "ids", "actions": "actions"}).items()}
    return rows | {
        "task": task,
        "starts": starts,
        "action_space": space,
        "origin": header.origin,
        "scored": header.scored,
    }
