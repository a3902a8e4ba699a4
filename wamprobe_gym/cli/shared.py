"""The flags of the shared options, which follow from their declarations."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from wamprobe_gym.cli.benchmarks import environments, parsed_kwargs
from wamprobe_gym.cli.loading import load_model, load_named, loaded_models
from wamprobe_gym.cli.options import numbers, words
from wamprobe_gym.cli.running import working
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.core.model import Policy
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.goals.goals import SuiteChoice
from wamprobe_gym.harness.options import OPTIONS, Options
from wamprobe_gym.harness.study import shared_options
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.planners import BUILT_IN
from wamprobe_gym.planners.choosing import PolicyProposals
from wamprobe_gym.planners.protocol import Planner
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import Cache

_FROM_A_FILE = "Named as FILE.py:NAME or MODULE:NAME."


class Reader(NamedTuple):
    """For an option that is no plain number, word or switch."""

    read: Callable[[str, Any], Any]  # from the flag's name and its text
    hint: str = ""


def _named(_: str, text: str) -> Any:
    return load_named(text)


def _planner(_: str, text: str) -> Any:
    if ":" in text:
        return load_named(text)
    require_choice("planner", text, BUILT_IN)
    return BUILT_IN[text]()


def _expert(_: str, text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    return load_model(text) if text.startswith(("ws://", "wss://")) else load_named(text)


# By the option's declared type. Any other that isn't plain is an object in the user's code.
_READERS: dict[Any, Reader] = {
    Planner | None: Reader(_planner, f"One of {', '.join(BUILT_IN)}; or FILE.py:NAME of an instance."),
    Policy | float | None: Reader(_expert, "A number, or FILE.py:NAME."),
    FrameDistance | str | None: Reader(
        lambda _, text: load_named(text) if ":" in text else text, "A function is FILE.py:NAME."
    ),
    SuiteChoice: Reader(lambda _, text: text),
    StrPath | Cache | None: Reader(lambda _, text: Path(text)),
    Mapping[str, Any] | None: Reader(lambda flag, text: parsed_kwargs(text, flag), "As a JSON object."),
    Sequence[int]: Reader(numbers, "Such as 4,16,64."),
    Sequence[str] | None: Reader(
        lambda _, text: [each for each in words(text) if each != "none"], "With commas; or none."
    ),
}
_PLAIN: dict[Any, type] = {declared: kind for kind in (int, float, bool, str) for declared in (kind, kind | None)}
# --task names a LIBERO task.
_RENAMED = {"task": "task_spec"}
# These stand for an option that no text can.
_COMPANIONS: dict[str, dict[str, tuple[type, str]]] = {
    "executor": {
        "workers": (int, "Local processes to work in."),
        "scheduler": (str, "The address of a dask.distributed scheduler to work on."),
    },
    "planner": {"policy": (str, "The policy that proposes chunks, named as a model is.")},
}
_DECLARED = {each.name: each for each in fields(Options)}


def flag_of(name: str) -> str:
    return "--" + _RENAMED.get(name, name).replace("_", "-")


def _reader(name: str) -> Reader | None:
    declared = _DECLARED[name].type
    return None if declared in _PLAIN else _READERS.get(declared, Reader(_named, _FROM_A_FILE))


def _parameter(name: str, kind: Any, text: str) -> Parameter:
    spelled = f"{flag_of(name)}/--no-{flag_of(name)[2:]}" if kind is bool else flag_of(name)
    annotation: Any = Annotated[kind | None, typer.Option(spelled, help=text.replace("`", ""))]
    return Parameter(f"shared_{name}", Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parameters(name: str, text: str) -> Iterator[Parameter]:
    default = _DECLARED[name].default
    if reader := _reader(name):
        yield from [] if name == "executor" else [_parameter(name, str, f"{text} {reader.hint}")]
    else:
        shown = "" if default is None or default is False else f" [default: {default}]"
        yield _parameter(name, _PLAIN[_DECLARED[name].type], text + shown)
    yield from (_parameter(companion, *declared) for companion, declared in _COMPANIONS.get(name, {}).items())


@dataclass(frozen=True)
class SharedFlags:
    taken: Collection[str]  # the names of the options that the command has
    given: Mapping[str, Any]  # the flags that were given, as they were typed

    def environments(self, benchmark: str | None, env: str | None, libero_task: str | None) -> dict[str, EnvHandle]:
        return environments(benchmark, env, libero_task, parsed_kwargs(self.given.get("env_kwargs")))

    @contextmanager
    def read(self) -> Iterator[dict[str, Any]]:
        """As the keyword arguments of a study. A policy that was named stays loaded meanwhile."""
        values = {name: value for name, value in self.given.items() if name in OPTIONS}
        for name, text in values.items():
            values[name] = reader.read(flag_of(name), text) if (reader := _reader(name)) else text
        Options.of(values)  # which refuses a bad value before any work
        if "policy" in self.given and (planner := self.given.get("planner", "proposals")) != "proposals":
            raise WamprobeError(f"--policy goes with --planner proposals, not {planner}")
        with loaded_models(self.given.get("policy")) as policies:
            yield values | ({"planner": PolicyProposals(policies[0])} if policies else {})

    @contextmanager
    def working(self, output: Path, *, resumes: bool = True) -> Iterator[dict[str, Any]]:
        """The same, with the workers started and with a cache to resume from."""
        with self.read() as values:
            sees_to_itself = "progress" in self.taken  # to its own progress, and its own unfinished work
            resumes = resumes and "cache_dir" in self.taken and "cache_dir" not in values and not sees_to_itself
            workers = self.given.get("workers", 1), self.given.get("scheduler")
            with working(output, *workers, resumes=resumes, shows_pieces=not sees_to_itself) as means:
                yield values | means


def with_options(
    *studies: Callable[..., Any], only: Collection[str] = OPTIONS, says: Mapping[str, str] = {}
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each shared option of these studies. Its first parameter gets the `SharedFlags`."""
    helps = {name: says.get(name, text) for name, text in shared_options(*studies).items() if name in only}

    def decorate(body: Callable[..., None]) -> Callable[..., None]:
        _, *own = inspect.signature(body).parameters.values()
        added = [each for name, text in helps.items() for each in _parameters(name, text)]

        @wraps(body)
        def command(**values: Any) -> None:
            shared = {each.name.removeprefix("shared_"): values.pop(each.name) for each in added}
            body(SharedFlags(helps, {name: value for name, value in shared.items() if value is not None}), **values)

        vars(command)["__signature__"] = inspect.Signature([*own, *added])
        command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return command

    return decorate
