"""Finding each model's own part of the cache, before a study asks it anything."""

import secrets
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from wamprobe_gym import __version__
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.harness.workers import run_pieces
from wamprobe_gym.models.checks import is_baseline
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.models.witnesses import ModelCache, answers_as_before
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.packing import NotPlainData


def declared_key(capabilities: ModelCapabilities) -> str:
    """All that a model declares which can change its answers."""
    declared = asdict(replace(capabilities, batch_size=None, settings=dict(sorted(capabilities.settings.items()))))
    try:
        return cache_key(declared, __version__)
    except NotPlainData as error:
        raise WamprobeError(
            f"the settings of model {capabilities.model_id!r} must be plain data, not {error}"
        ) from error


@dataclass
class ModelCaches:
    """For one study. A model's weights are read once, since a call may leave scratch numbers among them."""

    _digests: dict[int, tuple[Any, str]] = field(default_factory=dict)
    _found: dict[str, ModelCache] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelCaches, ()

    def of(self, model: Model, cache: Cache | None, work: Any, executor: Executor | None) -> ModelCache | None:
        """`work` is plain data that names what the model is asked about, so that it is asked again about the same."""
        # Stored predictions are read as quickly as a cache, and their files may have been written again.
        if cache is None or (isinstance(model, PrivilegedModel) and not is_baseline(model)):
            return None
        declared = model.capabilities
        if is_baseline(model):
            return ModelCache(cache, declared_key(declared))
        if id(model) not in self._digests:
            self._digests[id(model)] = model, weights_digest(model)
        if (name := cache_key("model", declared_key(declared), self._digests[id(model)][1], work)) not in self._found:
            earlier = ModelCache(cache, cache.get(name) or "", name)
            # What noise hides of a change, only a revision can tell; or that the command was just interrupted.
            check = partial(answers_as_before, model, forgives_noise=cache.is_temporary or bool(declared.revision))
            asked = earlier.witnesses() if earlier.key else []
            is_same = asked and all(run_pieces(check, [asked], executor))
            self._found[name] = earlier if is_same else ModelCache(cache, secrets.token_hex(16), name)
        return self._found[name]
