"""When one model fails, the others go on. The error comes at the end, and carries what they finished."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.run_summary import Skip


class Failures:
    def __init__(self, models: Iterable[Any]) -> None:
        self._own = {model.capabilities.model_id for model in models if not getattr(model, "is_baseline", False)}
        self.errors: dict[str, ModelError] = {}

    def add(self, model_id: str, error: ModelError) -> None:
        if self.errors.setdefault(model_id, error) is error and self.any_left:
            warnings.warn(f"{error}; the other models go on", stacklevel=2)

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
