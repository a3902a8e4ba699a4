"""Loading the model that a `--model` flag names."""

import importlib
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from wamprobe_gym.compat.adapters import from_wamprobe, is_wamprobe_adapter
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.model import Model
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.privileged import PrivilegedModel


class _Reloadable:
    """Stands for a model, and travels to a worker as its name, so that the worker loads it there."""

    def __init__(self, model: Model, spec: str) -> None:
        self._model, self._spec = model, spec

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Studies ask a model of `from_latent` or `from_recurrent` in stages, and tell it by its class."""
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_model, (self._spec,)


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if (folder := str(Path(source).parent if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    if not is_file:
        return importlib.import_module(source)
    # Named by its path, so that it neither runs as the main script nor replaces a module of the same name.
    name = f"_wamprobe_model_{Path(source).stem}_{source.encode().hex()}"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec is not None
    assert spec.loader is not None
    if name not in sys.modules:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _built(found: Any, spec: str) -> Any:
    """A model as it is, or what a class or function returns when called with no arguments."""
    if not isinstance(found, type) and (hasattr(found, "capabilities") or not callable(found)):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError:
        raise WamprobeError(
            f"{spec} needs arguments: name a model, or something that builds one from none; "
            "wp.from_step makes a model of a step function"
        ) from None
    return found()


def load_model(spec: str) -> Any:
    if spec.startswith(("ws://", "wss://")):
        from wamprobe_gym.models.remote.client import connect

        return connect(spec)
    model, place = _loaded(spec, "--model takes FILE.py:NAME, MODULE:NAME or ws://HOST:PORT", "model", _built)
    model = from_wamprobe(model) if is_wamprobe_adapter(model) else model
    capabilities_of(model, spec)
    return model if isinstance(model, PrivilegedModel) else _Reloadable(model, place)


def load_named(spec: str) -> Any:
    found, place = _loaded(spec, "code of your own is named as FILE.py:NAME or MODULE:NAME", "Python", lambda it, _: it)
    # No worker can import a file by the name that it has here, so its code travels with the work.
    if (source := place.rpartition(":")[0]).endswith(".py"):
        cloudpickle.register_pickle_by_value(_import(source))
    return found


def _loaded(spec: str, form: str, kind: str, build: Callable[[Any, str], Any]) -> tuple[Any, str]:
    """With a name that finds it from any folder."""
    source, _, name = spec.rpartition(":")
    if not source or not name.isidentifier():
        raise WamprobeError(f"{form}, not {spec!r}")
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise WamprobeError(f"there is no {kind} file {source}")
        source = str(Path(source).resolve())
    try:
        module = _import(source)
        if not hasattr(module, name):
            raise WamprobeError(f"{source} defines no {name!r}")
        return build(getattr(module, name), spec), f"{source}:{name}"
    except WamprobeError:
        raise
    except (Exception, SystemExit) as error:
        raise WamprobeError(f"can't load the {kind} {spec}: {one_line(error)}") from error


def _close(model: Model, close: Callable[[], object]) -> None:
    """A failure here mustn't hide the finished run, or an earlier error."""
    try:
        close()
    except Exception as error:
        warnings.warn(f"model {model.capabilities.model_id!r} failed to close: {one_line(error)}", stacklevel=1)


@contextmanager
def loaded_models(specs: Sequence[str] | str | None) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        models = []
        for spec in [specs] if isinstance(specs, str) else specs or ():
            models.append(load_model(spec))
            if callable(close := getattr(models[-1], "close", None)):
                stack.callback(_close, models[-1], close)
        yield models
