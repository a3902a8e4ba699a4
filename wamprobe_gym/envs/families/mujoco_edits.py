"""Edits to a MuJoCo model. Envs and wrappers move goals and vary physics that way, so a snapshot holds them."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wamprobe_gym.core.arrays import Array

# Large assets, and what MuJoCo works out from them.
_ASSETS = ("mesh_", "tex_", "hfield_", "skin_", "flex", "bvh_", "oct_", "key_")
_SWITCHES = ("geom_contype", "geom_conaffinity", "geom_condim", "geom_group", "geom_matid", "eq_active0")
_OPTIONS = ("timestep", "density", "viscosity", "impratio", "disableflags", "enableflags", "integrator", "iterations")


def _parameters(model: Any) -> dict[str, Array]:
    """Views of the arrays that can be edited."""
    named = {name: getattr(model, name) for name in dir(model) if not name.startswith(("_", *_ASSETS))}
    named |= {f"opt.{name}": getattr(model.opt, name) for name in ("gravity", "wind", "magnetic")}
    return {
        name: array.reshape(-1)
        for name, array in named.items()
        if isinstance(array, np.ndarray) and array.size and (array.dtype.kind == "f" or name in _SWITCHES)
    }


class ModelEdits:
    """How a model differs from its file. Where that can't be compiled again, every parameter counts as edited."""

    def __init__(self, model: Any, path: str | None) -> None:
        self.model, self._views = model, _parameters(model)
        try:
            original = _parameters(type(model).from_xml_path(path))
        except (ValueError, TypeError):
            original = {}
        self._original = {
            name: original[name].copy()
            for name, view in self._views.items()
            if np.shape(original.get(name, ())) == view.shape
        }
        self._last: tuple[bytes, dict[str, Array]] = b"", {}

    def _bytes(self) -> bytes:
        return b"".join(self._views.values())  # type: ignore[arg-type]

    def _edited(self) -> dict[str, Array]:
        if (now := self._bytes()) != self._last[0]:
            differs = (
                name for name, view in self._views.items() if not np.array_equal(view, self._original.get(name, ()))
            )
            self._last = now, {name: self._views[name].copy() for name in differs}
        return self._last[1]

    def save(self) -> dict[str, Any]:
        return {"arrays": self._edited(), "options": {name: getattr(self.model.opt, name) + 0 for name in _OPTIONS}}

    def load(self, saved: dict[str, Any]) -> None:
        undone = {name: self._original[name] for name in self._edited() if name in self._original}
        for name, values in (undone | saved["arrays"]).items():
            self._views[name][:] = values
        for name, value in saved["options"].items():
            setattr(self.model.opt, name, value)


_KNOWN: WeakKeyDictionary[Any, ModelEdits] = WeakKeyDictionary()


def edits_of(env: Any) -> ModelEdits:
    if env not in _KNOWN or _KNOWN[env].model is not env.model:
        _KNOWN[env] = ModelEdits(env.model, getattr(env, "fullpath", None))
    return _KNOWN[env]
