"""Frames between our layout (channels last, uint8) and the one that a model declares."""

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.simulator import View

# A network without a final squashing layer overshoots a little; a wrong range is off by far more.
_OVERSHOOT = 0.25


def view_of(capabilities: ModelCapabilities) -> View:
    return View(capabilities.image_size, capabilities.cameras)


def frame_shape(capabilities: ModelCapabilities) -> tuple[int, ...]:
    height, width, channels = view_of(capabilities).shape
    return (channels, height, width) if capabilities.frame_format.startswith("chw") else (height, width, channels)


def to_model(frames: Array, frame_format: str) -> Array:
    if frame_format.endswith("float"):
        frames = frames.astype(np.float32) / np.float32(255)
    return np.moveaxis(frames, -1, -3) if frame_format.startswith("chw") else frames


def range_problem(frames: Array, frame_format: str) -> str | None:
    top = 1.0 if frame_format.endswith("float") else 255.0
    low, high = float(frames.min()), float(frames.max())
    if top == 255 and 0 < high <= 1 + _OVERSHOOT:
        return f"frames from {low:g} to {high:g}, which look like 0 to 1; if so, declare a '..._float' frame_format"
    if low < -_OVERSHOOT * top or high > (1 + _OVERSHOOT) * top:
        return f"frames from {low:g} to {high:g}, but its frame_format {frame_format!r} means 0 to {top:g}"
    return None


def from_model(frames: Array, frame_format: str) -> Array:
    if frame_format.startswith("chw"):
        frames = np.moveaxis(frames, -3, -1)
    if frame_format.endswith("float"):
        frames = frames * np.float32(255)
    return frames if frames.dtype == np.uint8 else np.rint(frames).clip(0, 255).astype(np.uint8)
