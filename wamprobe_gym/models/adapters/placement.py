"""Where a model's functions run: on NumPy arrays, or on tensors of some device and precision."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Nest, map_nest
from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, one_line
from wamprobe_gym.core.tensors import Native, differentiating, is_tensor, parts_of


def is_module(value: Any) -> bool:
    return hasattr(value, "parameters") and hasattr(value, "modules")


def modules_behind(functions: Iterable[Any]) -> tuple[Any, ...]:
    """Those that are torch modules, or methods of one."""
    return tuple(filter(is_module, (getattr(function, "__self__", function) for function in functions)))


@dataclass(frozen=True)
class Placement:
    """With neither a device nor modules, arguments are NumPy arrays. Modules are looked at anew, since they move."""

    device: Any = None
    modules: tuple[Any, ...] = ()

    @classmethod
    def of(cls, device: Any, modules: tuple[Any, ...] = ()) -> "Placement":
        if device is None or is_module(device):
            return cls(None, (device,) * (device is not None) + modules)
        if "torch" not in sys.modules:
            raise MissingDependencyError(f"device={device!r} is for torch, which hasn't been imported")
        try:
            return cls(sys.modules["torch"].device(device), modules)
        except (RuntimeError, TypeError) as error:
            raise WamprobeError(
                f"device must be a torch device or module, not {device!r}: {one_line(error)}"
            ) from error

    @property
    def takes_tensors(self) -> bool:
        return self.device is not None or bool(self.modules)

    def put(self, arrays: Nest, beside: Native = None) -> Native:
        """Copies for the model. Where its latents, `beside`, are tensors, so are these."""
        found = [part for part in parts_of(beside) if is_tensor(part)]
        if not (self.takes_tensors or found):
            return map_nest(np.array, arrays)
        torch = sys.modules["torch"]
        weights = chain(*(chain(module.parameters(), module.buffers()) for module in self.modules), found)
        example = next((each for each in weights if each.is_floating_point()), torch.zeros(0))

        def tensor(array: Any) -> Any:
            if is_tensor(array):
                return array
            if (array := np.array(array)).dtype.kind not in "biuf":
                return array
            dtype = example.dtype if array.dtype.kind == "f" else None
            return torch.from_numpy(array).to(self.device or example.device, dtype)

        return map_nest(tensor, arrays)

    @contextmanager
    def running(self, *, stochastic: bool) -> Iterator[None]:
        """Without gradients, unless a planner is `differentiating`.

        Batch norm and dropout are turned off meanwhile, unless the model is stochastic.
        """
        torch = sys.modules.get("torch")
        training = [] if stochastic else [each for whole in self.modules for each in whole.modules() if each.training]
        try:
            for module in training:
                module.training = False
            with torch.set_grad_enabled(differentiating.get()) if torch else nullcontext():
                yield
        finally:
            for module in training:
                module.training = True
