"""Pins every public name, signature, flag and id. Programs rely on these lines: add to the file, never remove."""

import dataclasses
import inspect
import re
from importlib import import_module

import gymnasium as gym
import typer
from support import ROOT

from wamprobe_gym.cli import build_app
from wamprobe_gym.evaluators.catalog import METRICS
from wamprobe_gym.evaluators.findings import RULES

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
    for member in sorted({*vars(thing), *fields, *documented, *vars(thing).get("__annotations__", ())}):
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
    yield from (f"finding {rule.finding}" for rule in RULES)


def test_the_interface_is_as_pinned():
    assert list(interface()) == (ROOT / "tests/public_interface.txt").read_text().splitlines()


def test_every_public_name_and_command_is_in_the_manual():
    reference, commands = ((ROOT / f"docs/{page}.md").read_text() for page in ("api", "commands"))
    names = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    assert sorted(line[4:] for line in reference.splitlines() if line.startswith(":::")) == sorted(names)
    assert [name for name in typer.main.get_command(build_app()).commands if f"`{name}" not in commands] == []
