"""Beginning a study's episodes so that the seed alone decides each, and handing the env back as it was given."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.tensors import checksum
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.rescaling import normalisers
from wamprobe_gym.snapshots.generators import global_state, globals_at, seed_generators, seed_globals
from wamprobe_gym.snapshots.graph import Graph
from wamprobe_gym.snapshots.journal import Journal, journal_of
from wamprobe_gym.snapshots.layers import Env, stateful_layers
from wamprobe_gym.snapshots.rewinding import first_difference, put_back_copyable
from wamprobe_gym.snapshots.traces import unwatched


@contextmanager
def statistics_held(env: Env) -> Iterator[None]:
    """A normaliser that went on learning would give one state other numbers at every step."""
    with ExitStack() as undo:
        for layer in normalisers(env):
            undo.callback(setattr, layer, "update_running_mean", layer.update_running_mean)
            layer.update_running_mean = False
        yield


class Beginnings:
    """Before each reset, what a reset might not renew goes back to how it was found, and every generator is seeded."""

    is_near_its_object = False  # for a search, where the family can help it so

    def __init__(self, env: Env) -> None:
        self._env, self._layers, self._is_checked = env, stateful_layers(env), False
        self._found: Graph | None = None
        journal = journal_of(env)
        assert journal is not None
        self._journal: Journal = journal

    @contextmanager
    def underway(self) -> Iterator[None]:
        """Around all work on episodes that begin here."""
        self._found = self._found or Graph(self._layers, "carried")
        with statistics_held(self._env):
            yield

    def _rewind(self) -> None:
        if (found := self._found) is not None:
            live = Graph(self._layers, "carried")
            roots = range(0 if self._journal.may_rewind_base(live) else 1, found.table.roots)
            put_back_copyable(found.table, found.originals, live, roots)

    def hand_back(self) -> None:
        if self._found is not None:
            self._rewind()
            self._journal.forget()
            self._journal.has_begun = False

    def begin(
        self, seed: int, options: dict[str, Any] | None = None, *, rewinds: bool = True
    ) -> tuple[Any, dict[str, Any]]:
        if rewinds:
            self._rewind()
        # Each would otherwise give every episode the same numbers, unless the env seeds it itself.
        seed_generators(Graph(self._layers, "carried").generators(), seed ^ 2**62)
        for layer in normalisers(self._env):
            layer.update_running_mean = False
        base = self._layers[0]
        with (
            self._journal.lending(seed),
            family_of(base).near_its_object(base) if self.is_near_its_object else nullcontext(),
        ):
            return self._env.reset(seed=seed, options=options)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`begin`, once the env is known to start alike twice."""
        if not self._is_checked:
            with globals_at(global_state()), unwatched(self._env):
                self._require_even(options)
            self._is_checked = True
        return self.begin(seed, options)

    def _start(self, seed: int, options: dict[str, Any] | None, *, rewinds: bool = True) -> tuple[int, Graph]:
        seed_globals(seed)
        observation = self.begin(seed, options, rewinds=rewinds)[0]
        state = family_of(base := self._layers[0]).state(base)
        return checksum((observation, None if state is None else np.asarray(state)), 0), Graph(self._layers, "carried")

    def _require_even(self, options: dict[str, Any] | None) -> None:
        found: Any = self._found
        if not (
            found.readings or found.table.replayed or family_of(self._layers[0]).libraries or len(self._layers) > 2
        ):
            return
        while True:
            (seen, first), _, (again, live) = (self._start(seed, options) for seed in (0, 1, 0))
            older = set(map(id, first.objects))
            difference = first_difference(first.table, live, lambda thing: id(thing) in older)  # noqa: B023
            if self._journal.may_rewind_base(live) or (seen == again and difference is None):
                break
            self._journal.rewinds_base = True
        if seen != again:
            cause = f"{difference} differs" if difference else "it draws from something that the seed doesn't decide"
            raise SnapshotError(
                f"one seed gave {type(self._layers[0]).__name__} two different starts, since {cause} after its reset: "
                "have reset take all its randomness from self.np_random"
            )
        later, live = self._start(0, options, rewinds=False)
        if later != seen:
            warnings.warn(
                f"this env's starts depend on its earlier resets, by way of {first_difference(first.table, live)}. "
                "Every episode begins from the env as it was given, so that the seed alone decides it",
                stacklevel=2,
            )
