"""Lists every public name, signature, flag and id. `python tests/interface.py` prints the list."""

import ast
import dataclasses
import inspect
import re
from importlib import import_module

import gymnasium as gym
import typer

from wamprobe_gym.cli import build_app
from wamprobe_gym.evaluators.findings import QUESTION_OF
from wamprobe_gym.evaluators.metric import METRICS
from wamprobe_gym.models.staged import StagedModel

MODULES = ("wamprobe_gym", "wamprobe_gym.models", "wamprobe_gym.planners", "wamprobe_gym.wrappers")
NOT_BUILT_BY_USERS = {"BranchLog", "Result", "Scorecard", "Snapshot", "Branches", "Decision"}


def signature(function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([each for each in parameters if each.name != "self"]))


def described(name, thing):
    if not inspect.isclass(thing):
        yield name + signature(thing)
        return
    is_built = not (
        thing.__name__ in NOT_BUILT_BY_USERS or issubclass(thing, Exception) or vars(thing).get("_is_protocol")
    )
    yield name + (signature(thing) if is_built else "")
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    documented = re.findall(r"^ {4}(\w+): ", inspect.getdoc(thing).partition("Attributes:")[2], re.MULTILINE)
    members = {*vars(thing), *fields, *documented, *vars(thing).get("__annotations__", ())}
    if issubclass(thing, StagedModel):
        members = members - {*dir(StagedModel), *StagedModel.__annotations__} | {"predict_future"}
    for member in sorted(members):
        if not member.startswith("_"):
            value = getattr(thing, member, None)
            yield f"{name}.{member}" + (
                signature(value) if inspect.isroutine(value) and member not in fields and callable(value) else ""
            )


def described_env(name, entry_point, base):
    kind = gym.envs.registration.load_env_creator(entry_point)
    yield name + signature(kind.__init__)
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_") and not hasattr(base, member):
            yield f"{name}.{member}" + (signature(value) if callable(value) else "")


def interface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name, spec in gym.registry.items():
        if name.startswith("wamprobe/"):
            yield from described_env(name, spec.entry_point, gym.Env)
            if spec.vector_entry_point:
                yield from described_env(f"{name} vector", spec.vector_entry_point, gym.vector.VectorEnv)
    for name, command in typer.main.get_command(build_app()).commands.items():
        for parameter in command.params:
            default = "" if parameter.default is None else f"={parameter.default}"
            yield f"wamprobe-gym {name} {' '.join(parameter.opts).lower()}{default}"
    yield from (f"metric {name}" for name in METRICS)
    yield from (f"finding {name}" for name in QUESTION_OF)


def _parameters(line):
    """A line's name, and each parameter as (name, default, whether it can be given by position)."""
    name, bracket, rest = line.partition("(")
    if not bracket:
        return name, None
    found = ast.parse(f"def f({rest.replace('<factory>', '...')}: ...").body[0].args
    defaults = [None] * (len(found.args) - len(found.defaults)) + found.defaults + found.kw_defaults
    return name, [
        (each.arg, default and ast.unparse(default), each in found.args)
        for each, default in zip(found.args + found.kwonlyargs, defaults, strict=True)
    ] + [(f"**{each.arg}", "{}", False) for each in [found.kwarg] if each]


def _takes_the_same_calls(old, new):
    if old is None or new is None:
        return old == new
    by_position = [each for each in old if each[2]]
    kept, added = {each[:2] for each in old}, [each for each in new if each[0] not in {name for name, *_ in old}]
    return (
        new[: len(by_position)] == by_position
        and kept <= {each[:2] for each in new}
        and all(default is not None for _, default, _ in added)
    )


def broken_promises(released, today):
    """The released lines that a program can no longer rely on."""
    offered = dict(map(_parameters, today))
    return [
        line
        for line, (name, parameters) in zip(released, map(_parameters, released), strict=True)
        if name not in offered or not _takes_the_same_calls(parameters, offered[name])
    ]


if __name__ == "__main__":
    print(*interface(), sep="\n")
