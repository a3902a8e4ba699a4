"""Stepping an env so that nothing outside the snapshot keeps a trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gymnasium import wrappers

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.accounts import Account
from wamprobe_gym.snapshots.graph import Graph
from wamprobe_gym.snapshots.instructions import writes_files
from wamprobe_gym.snapshots.kinds import FUNCTION
from wamprobe_gym.snapshots.layers import FILMING, Env, is_collector, layers_of, stateful_layers


class EpisodeOver(WamprobeError):
    """The env can't go on past its time limit."""


def _writers(env: Env, *, may_film: bool) -> Iterator[Env]:
    # Stable-Baselines3's Monitor has a `results_writer` when it writes a file.
    for layer in layers_of(env):
        if (isinstance(layer, FILMING) and not may_film) or vars(layer).get("results_writer"):
            yield layer
    graph = Graph(layers := stateful_layers(env), "carried")
    functions = (index for index, kind in enumerate(graph.kinds) if kind is FUNCTION)
    writing = [index for index in functions if writes_files([graph.objects[index]])]
    holders = graph.table.leading_to([*graph.outputs, *writing])
    for place, (layer, account) in enumerate(zip(layers, graph.kinds, strict=False)):
        if place and isinstance(account, Account) and (place in holders or account.reading.writes_files):
            yield layer


def require_unrecorded(env: Env, remedy: str = "pass the env without it", *, may_film: bool = False) -> None:
    """Refuse wrappers whose output no restore can take back. `remedy` may use {name}."""
    if (layer := next(_writers(env, may_film=may_film), None)) is not None:
        name = type(layer).__name__
        raise WamprobeError(f"{name} would record forked steps: {remedy.format(name=name)}")


@contextmanager
def unwatched(env: Env) -> Iterator[None]:
    """Keep an env in `human` mode from drawing each step, and wrappers that collect or film from seeing it."""
    base, *stack = layers_of(env)
    with ExitStack() as undo:
        if base.render_mode == "human":
            undo.callback(setattr, base, "render_mode", "human")
            base.render_mode = None
        for layer in (each for each in stack if is_collector(each) or isinstance(each, FILMING)):
            undo.enter_context(shadowed(layer, **{name: _handing_on(layer, name) for name in ("step", "reset")}))
        yield


def _handing_on(wrapper: Any, method: str) -> Any:
    return lambda *arguments, **named: getattr(wrapper.env, method)(*arguments, **named)


def _never_truncated(layer: Env) -> Any:
    step, unlimited = layer.step, family_of(layer).unlimited

    def going_on(action: Any) -> tuple[Any, ...]:
        with unlimited(layer):
            observation, reward, terminated, _, info = step(action)
        return observation, reward, terminated, False, info

    return going_on


def _refuse_reset(**arguments: Any) -> None:
    raise EpisodeOver("the env begins another episode at its time limit")


@contextmanager
def past_the_time_limit(env: Env) -> Iterator[None]:
    """Meanwhile the clocks run on, but no layer is told that the episode is over."""
    base, *stack = layers_of(env)
    with ExitStack() as undo:
        undo.enter_context(shadowed(base, reset=_refuse_reset))
        for layer in (base, *(each for each in stack if isinstance(each, wrappers.TimeLimit))):
            undo.enter_context(shadowed(layer, step=_never_truncated(layer)))
        yield
