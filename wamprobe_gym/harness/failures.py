"""When one model fails, the others go on. The error comes at the end, and carries what they finished."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.models.checks import is_baseline
from wamprobe_gym.records.run import Skip
from wamprobe_gym.results.result import Result


class Failures:
    def __init__(self, models: Iterable[Model]) -> None:
        self._own = {model.capabilities.model_id for model in models if not is_baseline(model)}
        self.errors: dict[str, ModelError] = {}

    def note(self, model_id: str, error: ModelError) -> None:
        if self.errors.setdefault(model_id, error) is error and self.any_left:
            warnings.warn(f"{error}; the other models go on", stacklevel=2)

    def add(self, model_id: str, error: ModelError) -> None:
        """As `note`, but the first error is raised once no model is left."""
        self.note(model_id, error)
        if not self.any_left:
            raise self.first

    @property
    def any_left(self) -> bool:
        """Baselines alone aren't worth waiting for."""
        return not self.errors or bool(self._own - set(self.errors))

    @property
    def first(self) -> ModelError:
        return next(iter(self.errors.values()))

    def skips(self, metrics: Sequence[str]) -> Iterator[Skip]:
        for model_id, error in self.errors.items():
            yield from (Skip(model_id=model_id, metric=metric, reason=str(error)) for metric in metrics)

    def raise_with(self, result: Any) -> None:
        """If any model failed, raise its error, with the `Result` of the rest."""
        if self.errors:
            self.first.result = result
            self.first.finished = result.per_context if self.first.finished is None else self.first.finished
            raise self.first


def outlasting(study: Callable[[], Result]) -> tuple[Result, ModelError | None]:
    """Its result; or, if a model failed, that of the other models, with the error."""
    try:
        return study(), None
    except ModelError as error:
        if error.result is None:
            raise
        return error.result, error
