"""The steps that each controller took, kept so that an episode can be looked at and played again."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.columns import field_columns
from wamprobe_gym.core.errors import StorageError, WamprobeError, require_choice
from wamprobe_gym.core.mesa import shield_triton
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.beginnings import Beginnings, statistics_held
from wamprobe_gym.simulation.description import StateReader
from wamprobe_gym.simulation.driver import action_converter
from wamprobe_gym.snapshots.generators import seeded_globals
from wamprobe_gym.snapshots.journal import followed
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.storage.archives import archive_bytes, file_sha256, read_archive

if TYPE_CHECKING:
    import pandas as pd

_OTHER_COLUMNS = re.compile(r"model_id|context_id|seed|step|reward|action_\d+")


def _reset_as_a_study_does(env: Env, seed: int) -> Any:
    with seeded_globals(seed):
        return Beginnings(followed(env)).begin(seed)[0]


def _rendered(env: Env) -> Any:
    """Some envs run their physics forward to draw."""
    shield_triton()
    family = family_of(base := env.unwrapped)
    saved, frame = family.save and family.save(base), env.render()
    if family.save:
        family.load(base, saved)
    return frame


@dataclass(frozen=True, eq=False)
class Trajectories:
    """For M controllers and N episodes. Step 0 is the start, with no action. What didn't happen is NaN."""

    PATHS: ClassVar = ("states", "actions", "rewards")

    model_ids: Array  # [M]
    context_ids: Array  # [N]
    seeds: Array  # [N]
    fields: Array  # [D]
    states: Array  # [M, N, steps + 1, D]
    actions: Array  # [M, N, steps + 1, A], with A = 1 for Discrete actions
    rewards: Array  # [M, N, steps + 1]
    own_dtype: Array = field(default_factory=lambda: np.array(False))  # up to version 2, a Box got float64

    @classmethod
    def of(
        cls, totals: Mapping[str, Mapping[str, Array]], ids: Array, seeds: Array, fields: Sequence[str]
    ) -> Trajectories:
        paths = (np.stack([own[name] for own in totals.values()]) for name in cls.PATHS)
        return cls(np.array(list(totals)), ids, seeds, np.array(fields), *paths, np.array(True))  # type: ignore[call-arg]

    @classmethod
    def firsts_of(cls, runs: Mapping[str, Trajectories]) -> Trajectories:
        """The first controller of each run, under that run's name. Shorter ones are padded."""
        first, steps = next(iter(runs.values())), max(each.rewards.shape[2] for each in runs.values())

        def padded(path: Array) -> Array:
            return np.pad(path, [(0, 0), (0, steps - path.shape[1]), (0, 0)][: path.ndim], constant_values=np.nan)

        paths = {name: {part: padded(getattr(each, part)[0]) for part in cls.PATHS} for name, each in runs.items()}
        return cls.of(paths, first.context_ids, first.seeds, first.fields.tolist())

    def to_bytes(self) -> bytes:
        return archive_bytes(vars(self))

    @classmethod
    def read(cls, path: Path, checksum: str) -> Trajectories:
        if file_sha256(path) != checksum:
            raise StorageError(f"{path} doesn't match the checksum in its summary: it was cut, altered or replaced")
        return cls(**read_archive(path, str(path)))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        models, episodes, steps = at = np.nonzero(~np.isnan(self.states[..., 0]))
        return pd.DataFrame(
            {"model_id": self.model_ids[models], "context_id": self.context_ids[episodes]}
            | {"seed": self.seeds[episodes], "step": steps}
            | {f"action_{index}": values for index, values in enumerate(self.actions[at].T)}
            | dict(zip(field_columns(self.fields.tolist(), _OTHER_COLUMNS), self.states[at].T, strict=True))
            | {"reward": self.rewards[at]}
        )

    def replay(self, model_id: str, context_id: str, env: Env) -> list[Any]:
        layers_of(env)
        models, episodes = self.model_ids.tolist(), self.context_ids.tolist()
        require_choice("model", model_id, models)
        if context_id not in episodes:
            raise WamprobeError(f"{context_id!r} is not a context_id of this result; per_context lists them")
        at, reader, frames = (models.index(model_id), episodes.index(context_id)), StateReader(env), []
        if np.isnan(self.states[at][0, 0]):
            raise WamprobeError(f"{model_id!r} didn't play the episode {context_id!r}; trajectories lists those it did")
        native, shape = action_converter(env, own_dtype=bool(self.own_dtype)), flat_space(env.action_space).shape
        for step, kept in enumerate(self.states[at][~np.isnan(self.states[at][:, 0])]):
            with statistics_held(env):
                if step == 0:
                    observation = _reset_as_a_study_does(env, int(self.seeds[at[1]]))
                else:
                    observation = env.step(native(self.actions[at][step].reshape(shape or ())))[0]
            if (state := reader.state(observation)).shape != kept.shape or not np.allclose(state, kept, atol=1e-9):
                raise WamprobeError(
                    f"at step {step} this env is not in the kept state: make it with the id, arguments and "
                    "wrappers of the run"
                )
            if env.render_mode == "rgb_array":
                frames.append(_rendered(env))
        return frames
