"""Episodes that begin in the real env, and go on inside a world model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from wamprobe_gym.control.controller import decision_ids, history_needed
from wamprobe_gym.control.observing import observing
from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import clipped, random_actions
from wamprobe_gym.core.arrays import Array, Nest, Rows, map_nest
from wamprobe_gym.core.errors import ModelError, WamprobeError, one_line
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.simulator import Simulator, Transition, View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import judge
from wamprobe_gym.core.tensors import Native, as_numpy, joined, rows_of
from wamprobe_gym.models.checks import NON_FINITE, capabilities_of
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_present
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import encodes_the_past, is_staged
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.simulation.images import as_frame

SuccessJudge: TypeAlias = Callable[[Array], Any]
"""`frames[M, h, w, 3] -> [M]`; for a model that has no frames, of its states or else its latents."""
_WITNESSED_STEPS = 8
_SHOWN = ("frames", "states", "latents")


class _Frames(NamedTuple):
    """Predicted frames `[B, T, ...]`, in the place where a log would have its stored ones."""

    view: View
    frames: Array

    def read(self, name: str, ids: Array) -> Array | None:
        if name != "frames" or self.frames.shape[2:] == self.view.shape:
            return self.frames if name == "frames" else None
        resized = [as_frame(frame, self.view.shape[:2]) for frame in self.frames.reshape(-1, *self.frames.shape[2:])]
        return np.reshape(resized, (*self.frames.shape[:2], *self.view.shape))


def _unknown(array: Array) -> Array:
    """Whole numbers have no NaN, and their largest is the least likely to pass for the truth."""
    kind = array.dtype.kind
    return np.full_like(array, np.nan if kind == "f" else np.iinfo(array.dtype).max if kind in "iu" else 0)


def _with_rows(whole: Native, rows: Array, part: Native, count: int) -> Native:
    if len(rows) == count:
        return part
    source = np.arange(count)
    source[rows] = count + np.arange(len(rows))
    return rows_of(joined([whole, part]), source)


class Imagination:
    """A batch of episodes. What the model doesn't predict is NaN, so that nothing can quietly rest on it.

    A model goes on from its own latents or belief where it has them, or else from its predictions as its new past. One
    that reads more than it predicts is asked for the whole episode again at each step.
    """

    def __init__(
        self,
        model: Model,
        simulator: Simulator,
        space: spaces.Space[Any],
        success: SuccessJudge | None = None,
        *,
        history: int = 1,
        allow_non_finite: bool = False,
        witnessed: ModelCache | None = None,
    ) -> None:
        self._witnessed: ModelCache | None = None  # not yet, since its first questions hold stand-ins
        self.declared = declared = capabilities_of(model)
        if not {*_SHOWN} & {*declared.outputs}:
            raise WamprobeError(f"model {declared.model_id!r} predicts no states, frames or latents to go on from")
        if success is not None and not callable(success):
            raise WamprobeError(f"success must be a function of a batch of frames, not {success!r}")
        self._model, self.simulator, self._judge, self._allow_non_finite = model, simulator, success, allow_non_finite
        self.has_states, self.has_frames = ("states" in declared.outputs, "frames" in declared.outputs)
        self.judges_success = success is not None or (self.has_states and simulator.task.success is not None)
        self._history = max(history_needed(model, simulator.task), history) + declared.frame_skip - 1
        self._steps_on = is_staged(model) and model.steps_on
        self.samples = real = self._situations(simulator.reset(np.arange(3), self._history), np.arange(3))
        frames = real.present_frames(view_of(declared)) if self.has_frames else None
        self._observe = observing(simulator, space, real.starts, frames, has_states=self.has_states)
        self.observes = self._observe is not None
        self._replays = not self._steps_on and not self._feeds_back()
        self._witnessed = witnessed

    def _situations(self, starts: StateBatch, seeds: Array) -> Situations:
        simulator = self.simulator
        return Situations(starts, decision_ids(seeds, 0), simulator.task, simulator.action_space, simulator)

    def _runner(self, situations: Situations) -> ModelRunner:
        return ModelRunner(self._model, situations, allow_non_finite=self._allow_non_finite, witnessed=self._witnessed)

    def _as_imagined(self, starts: StateBatch) -> StateBatch:
        return replace(
            starts,
            mask=None,
            states=starts.states if self.has_states else _unknown(starts.states),
            observations=starts.observations if self.observes else map_nest(_unknown, starts.observations),
        )

    def _true_frames(self, real: Situations) -> Array | None:
        return real.history_frames(view_of(self.declared), np.arange(self._history)) if self.has_frames else None

    def _shown_to(self, reader: Any, situations: Situations, frames: Array | None) -> Situations:
        view = view_of(reader.capabilities)
        fits = frames is not None and view.cameras == self.declared.cameras
        return replace(situations, stored_frames=_Frames(view, frames) if frames is not None and fits else None)

    def suffices_for(self, reader: Any, answer: Callable[[Situations], Any]) -> bool:
        """Whether a model or a policy answers the same, on some real starts, from no more than is predicted."""
        real = self.samples
        imagined = replace(real, starts=self._as_imagined(real.starts))
        imagined = self._shown_to(reader, imagined, self._true_frames(real))
        is_drawn = self.has_states and real.can_draw
        if "frames" in reader.capabilities.inputs and imagined.stored_frames is None and not is_drawn:
            return False
        if self.has_states and self.observes:
            return True
        expected = answer(real)
        try:
            with np.errstate(invalid="ignore"):
                return all(np.allclose(expected[name], own, 1e-3, 1e-5) for name, own in answer(imagined).items())
        except ModelError:
            return False

    def _feeds_back(self) -> bool:
        actions = self.samples.resting_actions[:, None, None].repeat(self.declared.frame_skip, axis=2)
        seeds = np.zeros((len(actions), 1), dtype=int)
        return (
            not isinstance(self._model, PrivilegedModel)
            and (self.has_states or self.has_frames)
            and self.suffices_for(self._model, lambda each: self._runner(each).predict(actions, seeds))
        )

    def _latents_of(self, runner: ModelRunner) -> Array | None:
        """Of the real starts, where there is nothing else to show."""
        if self.has_states or self.has_frames:
            return None
        if encodes_the_past(self._model):
            return runner.present_latents()
        return runner.encode(inputs_of_present(runner.situations, inputs_read(self._model), view_of(self.declared)), 1)

    def begin(self, seeds: Array, options: Mapping[str, Any] | None = None, rows: Array | None = None) -> None:
        """New episodes, as the env's `reset(seed=...)` begins them; with `rows`, in place of those alone."""
        real = self._situations(self.simulator.reset(seeds, self._history, options), seeds)
        runner = self._runner(real)
        if self._steps_on and self._witnessed is not None:
            # Its later questions start from latents, which can't be stored.
            steps = _WITNESSED_STEPS * self.declared.frame_skip
            runner.predict(
                random_actions(self.simulator.action_space, np.asarray(seeds), 4, steps), np.zeros((len(seeds), 1), int)
            )
        fresh = {
            "seeds": np.array(seeds),
            "real": vars(real.starts),
            "now": vars(self._as_imagined(real.starts)),
            "frames": self._true_frames(real),
            "latents": self._latents_of(runner),
            "memory": runner.memory if self._steps_on else None,
        }
        if rows is None:
            self._held: dict[str, Native] = fresh
            self._taken: list[list[Array]] = [[] for _ in seeds]
        else:
            self._update(rows, fresh)
            for row in rows:
                self._taken[row] = []

    def _update(self, rows: Array, parts: dict[str, Native]) -> None:
        count = len(self._taken)
        self._held |= {name: _with_rows(self._held[name], rows, part, count) for name, part in parts.items()}

    def _of(self, name: str, rows: Rows) -> Native:
        return rows_of(self._held[name], rows)

    def now(self, rows: Rows = slice(None)) -> StateBatch:
        return StateBatch(**self._of("now", rows))

    def shown(self, name: str) -> Array:
        """The present "states", "frames" or "latents"."""
        found = self._held["now"][name] if name == "states" else self._held[name]
        return np.asarray(found if name == "latents" else found[:, -1])

    def situations_for(self, reader: Any, situations: Situations, rows: Array) -> Situations:
        return self._shown_to(reader, situations, self._of("frames", rows))

    def _replayed(self, rows: Array) -> Outputs:
        answers: dict[int, Outputs] = {}
        lengths = np.array([len(self._taken[row]) for row in rows])
        for steps in np.unique(lengths):
            some = rows[lengths == steps]
            real, seeds = StateBatch(**self._of("real", some)), self._of("seeds", some)
            actions = np.array([self._taken[row] for row in some])[:, None]
            noise = seeding.seeds(seeding.derive(seeds, "imagined"), 1)
            outputs = self._runner(self._situations(real, seeds)).predict(actions, noise)
            last = {name: own if own.ndim == 3 else own[:, :, :, -1:] for name, own in outputs.items()}
            answers |= {row: rows_of(last, slice(place, place + 1)) for place, row in enumerate(some)}
        return dict(joined([answers[row] for row in rows]))

    def _predicted(self, rows: Array, actions: Array) -> Outputs:
        """The model's step that `actions` complete. The steps since its last one have held the state."""
        if self._replays:
            return self._replayed(rows)
        now, held, seeds = self.now(rows), self.declared.frame_skip - 1, self._of("seeds", rows)
        kept = self._history - held
        block = np.concatenate([now.actions[:, kept - 1 :], actions[:, None]], axis=1)[:, None]
        pasts = map_nest(lambda past: past[:, :kept], {"states": now.states, "observations": now.observations})
        before = replace(now, **pasts, actions=now.actions[:, : kept - 1], elapsed=now.elapsed - held, earlier=None)
        noise = seeding.seeds(seeding.derive(seeds, "imagined") + before.elapsed.astype(np.uint64), 1)
        situations = self._situations(before, seeds + before.elapsed)
        if not self._steps_on:
            frames = map_nest(lambda past: past[:, :kept], self._of("frames", rows))
            return self._runner(self._shown_to(self._model, situations, frames)).predict(block, noise)
        memory = self._of("memory", rows)._replace(elapsed=before.elapsed)
        outputs, present = self._runner(replace(situations, memory=memory)).step_on(block, noise[:, 0])
        self._update(rows, {"memory": memory._replace(present=present)})
        return outputs

    def success(self, rows: Rows = slice(None)) -> Array:
        """1 or 0; NaN where nothing can tell."""
        now, test = self.now(rows), self.simulator.task.success
        if self._judge is None:
            return judge(test, now.state, now.goal) * 1.0 if test and self.has_states else np.full(len(now), np.nan)
        name = next(name for name in _SHOWN if name in self.declared.outputs)
        try:
            said = as_numpy(self._judge(np.array(self.shown(name)[rows]))).astype(np.float64).reshape(len(now))
        except Exception as error:
            raise WamprobeError(
                f"success must give one answer for each of a batch of {name}: {one_line(error)}"
            ) from error
        if not ((said >= 0) & (said <= 1)).all():
            raise WamprobeError("success must give flags, or probabilities from 0 to 1")
        return (said >= 0.5) * 1.0

    def _outcome(self, rows: Array, before: StateBatch, actions: Array) -> dict[str, Array]:
        """Each output after one step of the env. Between the model's steps, and where it blew up, nothing changes."""
        frames, never = self._of("frames", rows), np.zeros(len(rows), dtype=bool)
        held = {"states": before.state, "latents": self._of("latents", rows), "rewards": never * 0.0}
        held |= {"frames": map_nest(lambda past: past[:, -1], frames), "terminated": never, NON_FINITE: never}
        after = {name: np.array(values) for name, values in held.items() if values is not None}
        if len(due := np.flatnonzero((before.elapsed + 1) % self.declared.frame_skip == 0)):
            outputs = self._predicted(rows[due], actions[due])
            if NON_FINITE in outputs:
                after[NON_FINITE][due] = outputs.pop(NON_FINITE)[:, 0, 0]
            sound = ~after[NON_FINITE][due]
            for name in outputs.keys() & after.keys():
                after[name][due[sound]] = outputs[name][sound, 0, 0, 0]
        return after

    def _observed(self, before: StateBatch, after: dict[str, Array]) -> Nest:
        seen = map_nest(lambda past: past[:, -1], before.observations)
        if self._observe is None:
            return seen
        made = self._observe(before, after["states"], after.get("frames"))
        with np.errstate(over="ignore"):
            return map_nest(lambda real, own: np.asarray(own, real.dtype), seen, made)

    def _rewards(self, before: StateBatch, after: dict[str, Array], success: Array) -> Array:
        if "rewards" in self.declared.outputs:
            return after["rewards"]
        if self.has_states and (score := self.simulator.task.score) is not None:
            return np.asarray(judge(score, after["states"], before.goal) - judge(score, before.state, before.goal))
        return np.asarray(np.nan_to_num(success))

    def step(self, rows: Array, actions: Array) -> tuple[Transition, Array]:
        """With whether each prediction wasn't finite, which ends its episode as a failure."""
        before, actions = self.now(rows), clipped(np.array(actions), self.simulator.action_space)
        for row, action in zip(rows, actions, strict=True) if self._replays else ():
            self._taken[row].append(action)
        after = self._outcome(rows, before, actions)
        now, frames = before.after(actions, after["states"], self._observed(before, after), before.snapshots), None
        if self.has_frames:
            frames = np.concatenate([self._of("frames", rows)[:, 1:], after["frames"][:, None]], axis=1)
        self._update(rows, {"now": vars(now), "frames": frames, "latents": after.get("latents")})
        lost = after[NON_FINITE]
        success, never = self.success(rows) * ~lost, np.zeros(len(rows), dtype=bool)
        return Transition(now, self._rewards(before, after, success), after["terminated"] | lost, never, success), lost
