"""`render`, for any env that can draw given states."""

import os
from typing import Any

import gymnasium as gym

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_choice


class _Window:
    def __init__(self, title: str, size: tuple[int, ...], fps: int) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        try:
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":
                # It would take EGL's display, and on closing end the context of every renderer in the process.
                os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
            self._screen = pygame.display.set_mode(size)
        except pygame.error as error:
            raise WamprobeError(f"can't open a window ({error}); use render_mode='rgb_array'") from error
        pygame.display.set_caption(title)
        self._pygame, self._clock, self._fps = pygame, pygame.time.Clock(), fps

    def show(self, frame: Array) -> None:
        self._screen.blit(self._pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        self._pygame.event.pump()
        self._pygame.display.flip()
        self._clock.tick(self._fps)

    def close(self) -> None:
        self._pygame.display.quit()


class DrawnEnv(gym.Env[Any, Any]):
    """A subclass has `state`, `task_spec` and `draw_states`."""

    def __init__(self, render_mode: str | None, side: int, cameras: tuple[str, ...] = ()) -> None:
        if render_mode is not None:
            require_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode, self._side, self._shown_cameras = render_mode, side, cameras
        self._window: _Window | None = None

    def render(self: Any) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() needs a render_mode, as in gym.make(..., render_mode='rgb_array')")
            return None
        frame = self.draw_states(self.state, (self._side, self._side), *filter(None, [self._shown_cameras]))
        if self.render_mode == "rgb_array":
            return frame
        if self._window is None:
            self._window = _Window(self.task_spec.instruction, frame.shape[1::-1], self.metadata["render_fps"])
        self._window.show(frame)
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None
