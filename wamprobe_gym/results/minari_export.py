"""Experience as a Minari data set."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import create_empty_array

from wamprobe_gym.core.arrays import Array, Nest, concatenate_nests, leaves, map_nest, stack_nests
from wamprobe_gym.core.errors import MissingDependencyError, one_line
from wamprobe_gym.core.native_actions import flat_space, native_action
from wamprobe_gym.core.tensors import rows_of
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.errors import StorageError, WamprobeError

NO_SEED = -1  # of an episode that begins where no reset leads


class Source(NamedTuple):
    """What Minari keeps of an env."""

    observation_space: Space[Any]
    action_space: Space[Any]
    spec: EnvSpec | None

    @classmethod
    def of(cls, env: str | Env) -> "Source":
        if not isinstance(env, str):
            return cls(env.observation_space, env.action_space, env.spec)
        try:
            with closing(gym.make(env)) as made:
                return cls.of(made)
        except gym.error.Error as error:
            raise WamprobeError(f"can't make the env {env!r}: {one_line(error)}") from error

    def require_fitting(self, columns: Mapping[str, Nest], env: str) -> None:
        seen = [part.shape[1:] for _, part in leaves(columns["observations"])]
        shapes = [np.shape(part)[1:] for _, part in leaves(create_empty_array(self.observation_space))]
        if (sorted(seen), columns["actions"].shape[1:]) != (sorted(shapes), flat_space(self.action_space).shape):
            raise WamprobeError(f"this experience is of {env}, whose observations or actions differ from that env's")


def _whole_paths(previous: Array) -> Iterator[list[int]]:
    """The rows from a reset to each step that no other follows."""
    earlier = previous.tolist()
    for row in np.setdiff1d(np.arange(len(previous)), previous).tolist():
        path = [row]
        while earlier[path[-1]] >= 0:
            path.append(earlier[path[-1]])
        yield path[::-1]


def _episode(columns: Mapping[str, Nest], rows: list[int], source: Source) -> dict[str, Any]:
    first, later = rows_of(columns["observations"], slice(rows[0], rows[0] + 1)), np.array(rows)
    seed, terminated = int(columns["seed"][rows[0]]), columns["terminated"][later]
    actions = [map_nest(np.asarray, native_action(source.action_space, each)) for each in columns["actions"][later]]
    truncated = (later == rows[-1]) & (columns["truncated"][later] | ~terminated)
    infos = {"states": np.r_[columns["states"][rows[:1]], columns["next_states"][later]]}
    infos["is_plan"] = np.r_[False, columns["is_plan"][later]]
    if "frames" in columns:
        infos["frames"] = np.r_[columns["frames"][rows[:1]], columns["next_frames"][later]]
    return {
        "seed": None if seed == NO_SEED else seed,
        "observations": concatenate_nests([first, rows_of(columns["next_observations"], later)]),
        "actions": stack_nests(actions),
        "rewards": columns["rewards"][later],
        "terminations": terminated,
        "truncations": truncated,
        "infos": infos,
    }


def require_minari(dataset_id: str) -> Any:
    """The package, if a data set can be made under that id."""
    try:
        minari, _ = import_module("minari"), import_module("h5py")
    except ImportError as error:
        raise MissingDependencyError("a Minari data set needs: pip install 'minari[hdf5]>=0.5.4'") from error
    try:
        is_versioned = minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[2] is not None
    except (ValueError, TypeError):
        is_versioned = False
    if not is_versioned:
        raise WamprobeError(f"a Minari id is like 'blockpush/mine-v0', not {dataset_id!r}")
    if minari.storage.get_dataset_path(dataset_id).exists():
        raise StorageError(f"Minari has a data set {dataset_id!r} already: give another version")
    return minari


def minari_dataset(dataset_id: str, columns: Mapping[str, Nest], source: Source, description: str) -> Any:
    minari, spec = require_minari(dataset_id), source.spec
    try:
        env = gym.make(spec) if spec and spec.to_json() else None
    except (TypeError, ValueError, gym.error.Error):
        env = None  # an env that can't be made again from text
    buffer = minari.data_collector.EpisodeBuffer
    episodes = (buffer(**_episode(columns, rows, source)) for rows in _whole_paths(columns["previous"]))
    spaces = {"observation_space": source.observation_space, "action_space": source.action_space}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`.*` is set to None")  # of an author, a link and the like
            return minari.create_dataset_from_buffers(
                dataset_id, episodes, env, description=description, jpeg_encoding=False, **spaces
            )
    except BaseException:
        shutil.rmtree(minari.storage.get_dataset_path(dataset_id), ignore_errors=True)
        raise
    finally:
        if env is not None:
            env.close()
