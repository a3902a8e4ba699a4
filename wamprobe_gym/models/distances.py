"""The distances between frames that `frame_distance=` knows by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, batches, length
from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, one_line, require_choice

_PIXELS_AT_ONCE = 2**19
_PATCH, _DINO_SIDE, _SMALLEST_FOR_VGG = 14, 224, 16


def at_all_scales(frames: Array) -> Array:
    """The spatial frequencies of `frames[..., h, w, 3]`, flat, and each weighed by its wavelength.

    A Euclidean distance between frames stops growing once two shapes no longer overlap. One between these goes on, as
    the work of moving the one onto the other does.
    """
    from scipy.fft import dctn

    height, width = frames.shape[-3:-1]
    frequencies = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width) * max(height, width)
    weighed = dctn(frames, axes=(-3, -2), norm="ortho") / frequencies.clip(min=1)[..., None]
    return np.asarray(weighed.reshape(*frames.shape[:-3], -1))


def _dinov2() -> Callable[[Any], Any]:
    """The distance is 1 − the cosine between all of two frames' tokens."""
    import torch
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small", use_safetensors=True).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def code(images: Any) -> Any:
        scale = min(_DINO_SIDE / min(images.shape[2:]), 1.0)
        size = [_PATCH * max(round(side * scale / _PATCH), 1) for side in images.shape[2:]]
        images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        tokens = network(pixel_values=(images - mean) / deviation).last_hidden_state
        return torch.nn.functional.normalize(tokens.flatten(1), dim=1) / 2**0.5

    return code


def lpips_network() -> Any:
    """The package's own, with VGG16's weights from the model hub, where timm keeps torchvision's."""
    import warnings

    import lpips
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    with warnings.catch_warnings(action="ignore"):  # of the old way in which it calls torchvision
        network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    network.net.load_state_dict(
        {name: weights[f"features.{name.partition('.')[2]}"] for name in network.net.state_dict()}
    )
    return network.eval()


def _lpips() -> Callable[[Any], Any]:
    import lpips
    import torch

    with torch.random.fork_rng(devices=[]):
        network = lpips_network()

    def code(images: Any) -> Any:
        if min(images.shape[2:]) < _SMALLEST_FOR_VGG:
            raise WamprobeError(f"LPIPS needs frames of at least {_SMALLEST_FOR_VGG} pixels a side")
        layers = zip(network.net(network.scaling_layer(2 * images - 1)), network.lins, strict=True)
        parts = [
            lpips.normalize_tensor(seen) * (lin.model[-1].weight / seen[0, 0].numel()).sqrt() for seen, lin in layers
        ]
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    return code


class _Perceptual(NamedTuple):
    """A squared Euclidean distance between codes, so that each frame goes through the network once."""

    load: Callable[[], Callable[[Any], Any]]
    needs: tuple[str, ...]


_PERCEPTUAL = {
    "dinov2": _Perceptual(_dinov2, ("torch", "transformers")),
    "lpips": _Perceptual(_lpips, ("torch", "torchvision", "lpips", "huggingface_hub", "safetensors")),
}
DISTANCES = ("all-scales", "euclidean", *_PERCEPTUAL)


@cache
def _coder(name: str) -> Callable[[Any], Any]:
    if not all(map(find_spec, _PERCEPTUAL[name].needs)):
        raise MissingDependencyError(f"the distance {name!r} needs an extra: pip install 'wamprobe-gym[{name}]'")
    try:
        return _PERCEPTUAL[name].load()
    except Exception as error:
        raise MissingDependencyError(f"the network of the distance {name!r} didn't load: {one_line(error)}") from error


def _between_codes(name: str, first: Array, second: Array) -> list[float]:
    import torch

    frames, places = np.concatenate([first, second]), dict[bytes, int]()
    which = np.array([places.setdefault(frame.tobytes(), len(places)) for frame in frames])
    distinct = torch.from_numpy(frames[np.unique(which, return_index=True)[1]])
    with torch.no_grad():
        codes = _coder(name)(distinct.permute(0, 3, 1, 2) / 255)
    return [float((codes[ours] - codes[theirs]).square().sum()) for ours, theirs in which.reshape(2, -1).T]


@dataclass(frozen=True)
class NamedDistance:
    name: str

    @classmethod
    def ready(cls, name: str) -> "NamedDistance":
        """With its network loaded, so that a missing one is known before any work."""
        require_choice("frame_distance", name, DISTANCES)
        if name in _PERCEPTUAL:
            _coder(name)
        return cls(name)

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, first: Array, second: Array) -> Array:
        if self.name in _PERCEPTUAL:
            some = batches(len(first), max(_PIXELS_AT_ONCE // first[0, ..., 0].size, 1))
            return np.concatenate([_between_codes(self.name, first[rows], second[rows]) for rows in some])
        difference = np.subtract(first, second, dtype=np.float32)
        return length(at_all_scales(difference) if self.name == "all-scales" else difference.reshape(len(first), -1))
