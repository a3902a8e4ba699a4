"""A model's encodings of the truth: of the present, of each branch, and of the present with one group moved."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from wamprobe_gym.core.arrays import Array, batches, leaves, length, map_nest
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.task import FLAGS, conceal, whole_state
from wamprobe_gym.core.tensors import as_numpy, regrouped
from wamprobe_gym.evaluators.appearance import FRAME_RESOLUTION, AppearanceEvidence, Appearances, latent_resolution
from wamprobe_gym.evaluators.encoder import Encodings, Interventions
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_present, inputs_of_states
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import ENCODE_BATCH, ModelInputs, encodes_the_past
from wamprobe_gym.profiling.truth import TrueBranches, flat


def _numbers(given: ModelInputs, axes: int) -> Array:
    parts = [flat(array, axes) for _, array in leaves(given) if array.dtype.kind in "biuf"]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def _encoded_frames(encoder: Callable[[Array], Array], frames: Array) -> Array:
    lead, batch = frames.shape[:-3], frames.reshape(-1, *frames.shape[-3:])
    try:
        parts = [
            as_numpy(encoder(np.array(batch[rows]))).astype(np.float64) for rows in batches(len(batch), ENCODE_BATCH)
        ]
        encoded = np.concatenate(parts)
    except Exception as error:
        raise WamprobeError(
            f"frame_encoder failed on uint8 frames {list(batch[:ENCODE_BATCH].shape)}: {one_line(error)}"
        ) from error
    if len(encoded) != len(batch) or not encoded.size or not np.isfinite(encoded).all():
        raise WamprobeError("frame_encoder must give a row of finite numbers for each frame")
    return encoded.reshape(*lead, -1)


class EncodedTruth:
    """By the model's own encoder, or for a model of frames by the user's `frame_encoder`."""

    def __init__(self, runner: ModelRunner, truth: TrueBranches, outputs: Outputs, seeds: Array) -> None:
        self._runner, self._truth, self._outputs, self._seeds = runner, truth, outputs, seeds
        self._is_own, self._view = "latents" in outputs, view_of(runner.capabilities)
        self._reads = inputs_read(runner.model) if self._is_own or "frames" not in outputs else ("frames",)
        self._has_belief = self._is_own and encodes_the_past(runner.model)

    def _encode(self, given: ModelInputs, axes: int) -> Array:
        if self._is_own:
            return self._runner.encode(given, axes, self._outputs["latents"].shape[-1])
        assert self._truth.options.frame_encoder is not None
        return _encoded_frames(self._truth.options.frame_encoder, given["frames"])

    def _along(self, given: ModelInputs) -> Array:
        """`[N, K, H, F]`. Encoding is costly, so a step that no metric reads repeats the next that one does."""
        needed, horizon = self._truth.layout.needed_steps, len(self._truth.kept)
        encoded = self._encode(map_nest(lambda path: path[:, :, needed], given), 3)
        places = np.searchsorted(needed, np.arange(horizon)).clip(max=len(needed) - 1)
        return encoded if len(needed) == horizon else encoded[:, :, places]

    @property
    def _shown(self) -> ModelInputs:
        return self._truth.shown(self._reads, self._view, at_every_step=False)

    @cached_property
    def followed(self) -> Outputs:
        """What a staged model would give if it foresaw the truth."""
        truth, reads = self._truth, inputs_read(self._runner.model)
        return self._runner.follow(truth.sorted(truth.log.actions), self._seeds, truth.shown(reads, self._view))

    @cached_property
    def futures(self) -> Array:
        if self._has_belief or (self._is_own and "followed" in vars(self)):
            return np.asarray(self.followed["latents"][:, 0])
        return self._along(self._shown)

    @cached_property
    def _resolution(self) -> Array:
        again = self.futures[:, 0, -1]
        if not self._has_belief:
            last, given = self._truth.layout.needed_steps[-1], self._shown
            again = self._encode(map_nest(lambda path: path[:, 0, last], given), 1)
        return latent_resolution(self.futures, again)

    def appearances(self) -> AppearanceEvidence:
        truth, others = self._truth, tuple(name for name in self._reads if name != "frames")
        looks = [truth.looks(self._view, at_every_step=False)] if "frames" in self._reads else []
        if others:
            numbers = _numbers(truth.shown(others, self._view), 3)
            looks.append(Appearances(numbers[:, None], truth.layout, truth.log.task.resolution["state"]))
        predicted, true = (
            Appearances(side, truth.layout, self._resolution[:, None, None, None])
            for side in (self._outputs["latents"], self.futures[:, None])
        )
        return AppearanceEvidence(predicted, true, reduce(np.logical_and, (each.identical for each in looks)))

    def _next(self, given: ModelInputs) -> Array:
        """`[N, J, F]` if it were shown each `given[N, J]` now. A belief takes it in after a step at rest."""
        if not self._has_belief:
            return self._encode(given, 2)
        count, shown = next(leaves(given))[1].shape[:2]
        actions = self._truth.situations.resting_actions[:, None, None].repeat(shown, axis=1)
        return np.asarray(
            self._runner.follow(actions, self._seeds, regrouped(given, 2, count, shown, 1))["latents"][:, 0, :, 0]
        )

    def _interventions(self) -> tuple[Interventions, ...]:
        """With each group moved alone, and with the whole state. There are none where the env can't show them."""
        task, start = self._truth.log.task, self._truth.log.starts.state[:, None]
        if not (groups := tuple(name for name in task.groups if name != FLAGS)):
            return ()
        alone = np.array([np.isin(np.arange(len(task.fields)), task.groups[name]) for name in groups])
        together = alone | np.isin(np.arange(len(task.fields)), whole_state(task, flags=False))
        reached = self._truth.paths.mean.reshape(len(start), -1, len(task.fields))
        farthest = (difference(task, reached, start) ** 2 @ alone.T).argmax(axis=1)
        donors = np.take_along_axis(reached, farthest[..., None], axis=1)
        states = np.concatenate([start, *(np.where(moved, donors, start) for moved in (alone, together))], axis=1)
        if (given := inputs_of_states(self._truth.situations, self._reads, self._view, states)) is None:
            return ()
        sides, encoded = np.arange(1, states.shape[1]).reshape(2, -1), self._next(given)
        # An encoder can't be blamed for missing what is hidden, or what hardly changes a frame.
        hidden = (conceal(task, states) != states)[:, sides[0]] | (conceal(task, start) != start)
        shows = np.zeros(farthest.shape, dtype=bool)
        for name, part in given.items():
            numbers = _numbers({name: part}, 2)
            shows |= length(numbers[:, sides[0]] - numbers[:, :1]) > (FRAME_RESOLUTION if name == "frames" else 0)
        moves = difference(task, states, start)
        counts = (
            shows
            & ~(hidden & alone).any(axis=-1)
            & (length(moves[:, sides[0]]) > [task.resolution[name] for name in groups])
        )
        return tuple(
            Interventions(groups, moves[:, side] * counts[..., None], encoded[:, 0], encoded[:, side]) for side in sides
        )

    def encodings(self) -> Encodings:
        if self._is_own:
            samples = self._outputs["latents"]
            predicted = samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
        else:
            samples = self._outputs["frames"].swapaxes(0, 1)
            predicted = sum(self._along({"frames": sample}) for sample in samples) / len(samples)
        if self._has_belief:
            present = self._runner.present_latents()
        else:
            present = self._encode(inputs_of_present(self._truth.situations, self._reads, self._view), 1)
        return Encodings(predicted, self.futures, present, self._truth.layout, self._resolution, *self._interventions())
