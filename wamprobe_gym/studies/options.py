"""What every study takes, checked before any work starts."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from typing import Any, Self

from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, require_resamples
from wamprobe_gym.models.checks import predicts_futures
from wamprobe_gym.models.valuation import FrameDistance, FrameEncoder
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.snapshots.bytecode import code_label
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import Cache, open_cache
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.model_caches import ModelCaches
from wamprobe_gym.studies.workers import require_executor


def name_of(function: Any) -> str:
    """Empty for None. Lambdas share a name, so theirs ends in a checksum of their code."""
    name = "" if function is None else getattr(function, "__name__", type(function).__name__)
    return "lambda " + code_label("", function.__code__).rpartition("#")[2] if name == "<lambda>" else str(name)


@dataclass(kw_only=True)
class StudyOptions:
    """The fields are the studies' arguments of the same names."""

    task: TaskSpec | None = None
    env_kwargs: Mapping[str, Any] | None = None
    seed: int = 0
    samples: int = DEFAULT_SAMPLES
    resamples: int = DEFAULT_RESAMPLES
    by_step: bool = True
    frame_distance: FrameDistance | None = None
    frame_encoder: FrameEncoder | None = None
    non_finite: str = "raise"
    cache_dir: StrPath | Cache | None = None
    executor: Executor | None = None
    draws_examples: bool = True  # no argument: false for a profile that gets no report
    model_caches: ModelCaches = field(default_factory=ModelCaches)  # no argument
    cache: Cache | None = field(init=False)

    def __post_init__(self) -> None:
        self.seed, self.resamples = require_seed(self.seed), require_resamples(self.resamples)
        self.samples = require_count("samples", self.samples, 1024, 2)
        require_choice("value of non_finite:", self.non_finite, ("raise", "diverge"))
        require_executor(self.executor)
        if self.frame_distance is not None and not callable(self.frame_distance):
            raise WamprobeError(f"frame_distance must be a function of two batches of frames: {self.frame_distance!r}")
        if self.frame_encoder is not None and not callable(self.frame_encoder):
            raise WamprobeError(f"frame_encoder must be a function of a batch of frames: {self.frame_encoder!r}")
        self.cache = open_cache(self.cache_dir)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Those of a study's `locals()` that are options. An argument that is None takes the default."""
        names = (each.name for each in fields(cls) if each.init)
        return cls(**{name: arguments[name] for name in names if arguments.get(name) is not None})

    def method_settings(self, models: Sequence[Any], *, steers: bool = False) -> dict[str, Any]:
        """Those that bear on these models' figures, and so must agree where two runs are compared."""
        declared, settings = [model.capabilities for model in models], dict[str, Any]()
        if any(each.goal_distance and {"scores", "latents"}.isdisjoint(each.outputs) for each in declared):
            settings["distance to the goal image"] = name_of(self.frame_distance) or "over all scales"
        if not steers and any("frames" in each.outputs for each in declared):
            settings["frame distance"] = name_of(self.frame_distance) or "Euclidean"
            settings |= {"frame encoder": name_of(self.frame_encoder)} if self.frame_encoder else {}
        if steers and any(each.stochastic and predicts_futures(each) for each in declared):
            settings["samples"] = self.samples
        return settings

    def cache_of(self, model: Any, work: Any) -> ModelCache | None:
        return self.model_caches.of(model, self.cache, work, self.executor)

    def environment(self, env: str | Env) -> EnvHandle:
        return EnvHandle.of(env, self.env_kwargs, self.task)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executor": None}

    @property
    def allow_non_finite(self) -> bool:
        return self.non_finite == "diverge"
