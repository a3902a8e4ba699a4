"""Where frames come from on an env that can't draw given states: its observations, or else its rendering."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import AbstractContextManager
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.errors import WamprobeError, one_line, require_choice
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.images import Place, as_frame, as_rgb, image_places, part_at
from wamprobe_gym.snapshots.layers import FILMING, Env, is_transparent, layers_of
from wamprobe_gym.snapshots.snapshot import Snapshot

# What a model's `image_size`, `history` and `frame_format` ask of its frames anyway.
_LAYOUT_ONLY = (wrappers.ResizeObservation, wrappers.FrameStackObservation, wrappers.FilterObservation)
_REMEMBERED_BYTES = 64 * 2**20


def _repainter(env: Env) -> Env | None:
    """The outermost wrapper that has a `render` of its own."""
    own = (layer for layer in layers_of(env)[:0:-1] if type(layer).render is not gym.Wrapper.render)
    return next((layer for layer in own if not (is_transparent(layer) or isinstance(layer, FILMING))), None)


def _may_change_pixels(env: Env, *harmless: type) -> bool:
    return not all(is_transparent(layer) or type(layer) in (*_LAYOUT_ONLY, *harmless) for layer in layers_of(env)[1:])


def needs_past_snapshots(env: Env) -> bool:
    """Whether the frames of earlier steps can be had only by going back there and rendering."""
    base = env.unwrapped
    if image_places(env) or (hasattr(base, "draw_states") and _repainter(env) is None):
        return False
    return family_of(base).render is not None or "rgb_array" in base.metadata.get("render_modes", ())


def _shows_only_its_own_images(env: Env, places: list[Place], observation: Any) -> bool:
    base: Any = env.unwrapped
    own = base.observe()
    images = [part_at(own, place) for place in image_places(base)]
    drawn = list(map(as_rgb, images + ([base.render()] if base.render_mode == "rgb_array" else [])))
    seen = (as_rgb(part_at(observation, place)) for place in places)
    return all(any(np.array_equal(image, each) for each in drawn) for image in seen)


class Filmed(Protocol):
    """What a camera needs of the simulator that steps an env."""

    @property
    def env(self) -> Env: ...

    def in_use(self) -> AbstractContextManager[None]: ...

    def put_back(self, saved: Snapshot) -> None: ...

    def go_to(self, starts: StateBatch, row: int) -> None: ...

    def watch(self, start: StateBatch, actions: Array, steps: Array, noise: int | None, look: Any) -> list[Any]: ...


class EnvCamera:
    def __init__(self, simulator: Filmed) -> None:
        self._simulator, self._places = simulator, image_places(simulator.env)
        self._rendered: OrderedDict[tuple[Snapshot, View], Array] = OrderedDict()
        self._sees_changed_pixels = False

    def is_needed(self, start: StateBatch) -> bool:
        """It isn't where the env can draw any state, and its wrappers leave the pixels as they are."""
        env = self._simulator.env
        base = env.unwrapped
        if not hasattr(base, "draw_states") or _repainter(env) is not None:
            return True
        if self._places and _may_change_pixels(env) and hasattr(base, "observe") and not self._sees_changed_pixels:
            self._simulator.go_to(start, 0)
            observation = map_nest(lambda past: past[0, -1], start.observations)
            self._sees_changed_pixels = not _shows_only_its_own_images(env, self._places, observation)
        return self._sees_changed_pixels

    def _observed(self, observation: Any, view: View) -> Array:
        """A camera's name is the key of an image, or the start of just one."""
        named = {"/".join(str(key) for key in place if key != -1): place for place in self._places}
        places = []
        for camera in view.cameras:
            matching = [name for name in named if name == camera] or [name for name in named if name.startswith(camera)]
            if len(matching) != 1:
                require_choice("camera among the observation's images:", camera, filter(None, named))
            places.append(named[matching[0]])
        images = (part_at(observation, place) for place in places or self._places[:1])
        return np.concatenate([as_frame(image, view.size) for image in images], axis=1)

    def _images(self, view: View) -> list[Any]:
        env = self._simulator.env
        base, repainter = env.unwrapped, _repainter(env)
        family = family_of(base)
        if view.cameras:
            if family.cameras is None or repainter is not None:
                raise WamprobeError(f"{type(base).__name__} has no cameras to choose from: leave `cameras` empty")
            return [family.cameras(base, view.size, camera) for camera in view.cameras]
        if family.render is not None and repainter is None:
            return [family.render(base, view.size)]
        if "rgb_array" not in base.metadata.get("render_modes", ()):
            raise WamprobeError(
                f"{type(base).__name__} has no frames for models: it has no image observations, no 'rgb_array' render "
                "mode and no draw_states(states, size, cameras) method"
            )
        with shadowed(base, render_mode="rgb_array"):
            return [(repainter or base).render()]

    def _render(self, view: View) -> Array:
        try:
            return np.concatenate([as_frame(image, view.size) for image in self._images(view)], axis=1)
        except WamprobeError:
            raise
        except Exception as error:
            base = self._simulator.env.unwrapped
            hint = "; try making it with render_mode='rgb_array'" * (base.render_mode != "rgb_array")
            if "mujoco" in family_of(base).libraries:
                hint = "; with no display, set MUJOCO_GL=egl before Python starts"
            raise WamprobeError(f"the env can't render ({one_line(error)}){hint}") from error

    def _at(self, starts: StateBatch, row: int, position: int, view: View) -> Array:
        if self._places:
            return self._observed(map_nest(lambda past: past[row, position], starts.observations), view)
        assert starts.snapshots is not None
        is_present = position == starts.states.shape[1] - 1 or not starts.elapsed[row]
        if not is_present and starts.earlier is None:
            raise WamprobeError(
                "the frames of earlier steps can't be rendered, since no snapshots of them were kept: record again, "
                "and give an env that you fork yourself render_mode='rgb_array'"
            )
        saved = starts.snapshots[row] if is_present or starts.earlier is None else starts.earlier[row, position]
        if (saved, view) not in self._rendered:
            with self._simulator.in_use():
                self._simulator.put_back(saved)
            frame = self._rendered[saved, view] = self._render(view)
            if len(self._rendered) * frame.nbytes > _REMEMBERED_BYTES:
                self._rendered.popitem(last=False)
            return frame
        return self._rendered[saved, view]

    def past(self, starts: StateBatch, window: Array, view: View) -> Array:
        # The present first, since the env may still be there.
        rows = ([self._at(starts, row, at, view) for at in window[::-1]][::-1] for row in range(len(starts)))
        return np.array(list(rows))

    def film(
        self, start: StateBatch, actions: Array, steps: Array, view: View, noise: int | None
    ) -> tuple[Array, Array]:
        def shot(observation: Any, state: Array) -> tuple[Array, Array]:
            return self._observed(observation, view) if self._places else self._render(view), state

        frames, states = zip(*self._simulator.watch(start, actions, steps, noise, shot), strict=True)
        return np.array(frames), np.array(states)

    def goal(self, starts: StateBatch, view: View) -> Array | None:
        env, images = self._simulator.env, []
        # The env's own picture has been through no wrapper.
        if (
            view.cameras
            or _repainter(env) is not None
            or (self._places and _may_change_pixels(env, wrappers.AddRenderObservation))
        ):
            return None
        for row in range(len(starts)):
            self._simulator.go_to(starts, row)
            if (image := family_of(env.unwrapped).goal_image(env.unwrapped)) is None:
                return None
            images.append(as_frame(image, view.size))
        return np.array(images)
