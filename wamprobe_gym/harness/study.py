"""Giving a study's function the shared options as its own keyword arguments."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar

from wamprobe_gym.core.copies import cores_allowed
from wamprobe_gym.core.watch import set_to
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.options import OPTIONS, Options, options_of

T = TypeVar("T")
_EVERY_STUDY = Topic.ENV | Topic.WORK


def _parameter(name: str, kind: Any) -> Parameter:
    declared = next(each for each in fields(Options) if each.name == name)
    return Parameter(name, kind, default=declared.default, annotation=declared.type)


def _with_arguments(doc: str, lines: Mapping[str, str]) -> str:
    """The docstring's "Args:" come last, or just before its "Raises:"."""
    before, raises, after = inspect.cleandoc(doc).partition("\n\nRaises:")
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8, "break_on_hyphens": False}
    added = (textwrap.fill(f"{name}: {text}", 116, **indents) for name, text in lines.items())
    return "\n".join([before, *added]) + raises + after


def study(
    topics: Topic, *, positional: Sequence[str] = (), without: Collection[str] = (), says: Mapping[str, str] = {}
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """For a function with the parameter `options: Options`, in whose place callers give the options themselves.

    Args:
        topics: It takes all their options, and those of the env and the work.
        positional: The options that may also be given by position, after the function's own such parameters.
        without: The options that make no sense for it.
        says: The help for options that mean more here, or have another default.
    """
    names = [name for name in options_of(topics | _EVERY_STUDY) if name not in without]
    helps = {name: says.get(name, OPTIONS[name].help) for name in names}

    def decorate(body: Callable[..., T]) -> Callable[..., T]:
        own = inspect.signature(body)
        parameters = [each for each in own.parameters.values() if each.name != "options"]
        parameters += [_parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in positional]
        parameters += [_parameter(name, Parameter.KEYWORD_ONLY) for name in names if name not in positional]
        signature = own.replace(parameters=sorted(parameters, key=lambda each: each.kind))

        @wraps(body)
        def function(*arguments: Any, **named: Any) -> T:
            try:
                given = signature.bind(*arguments, **named).arguments
            except TypeError as error:
                raise TypeError(f"{body.__name__}() {error}") from None
            options = Options.of({name: given.pop(name, None) for name in names})
            with set_to(cores_allowed, options.cores or cores_allowed.get()):
                return body(**given, options=options)

        vars(function).update(__signature__=signature, shared_options=helps)
        function.__doc__ = _with_arguments(body.__doc__ or "", helps)
        return function

    return decorate


def shared_options(*studies: Callable[..., Any]) -> dict[str, str]:
    """The help for each option that any of them takes."""
    helps = {name: text for each in reversed(studies) for name, text in vars(each)["shared_options"].items()}
    return {name: helps[name] for name in OPTIONS if name in helps}
