"""Adapters for models that a server runs."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import ModelError, require_choice
from wamprobe_gym.core.model import FUTURE_OUTPUTS, ModelCapabilities, Prediction
from wamprobe_gym.models.adapters import libero_inputs
from wamprobe_gym.models.remote.channel import Channel, printable
from wamprobe_gym.models.remote.server import METHOD, PROTOCOL

DEFAULT_TIMEOUT = 300.0
_MAX_TIMEOUT = 1e6
_URL_OPTIONS = ("timeout", "model_id", "revision")


def connect(
    url: str,
    *,
    api_key: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    model_id: str | None = None,
    revision: str | None = None,
) -> Any:
    """The model that a server runs, as an adapter.

    A `wamprobe-gym serve` gives the `WAMAdapter` or `ActionPredictorAdapter` that it holds. Any other openpi
    server is taken for a LIBERO policy. The adapter can be pickled, and reconnects when it has to.

    Args:
        url: `ws://HOST:PORT` or `wss://...`. The last three arguments can also follow it, as in
            `ws://localhost:8000#timeout=600&model_id=pi0&revision=1`.
        api_key: By default, the environment variable `WAMPROBE_API_KEY`.
        timeout: Seconds to wait for each answer.
        model_id: Replaces the name that the server declares.
        revision: Replaces the server's. openpi takes no seed, so `cache_dir` reuses its answers only under one.
    """
    address, options = _parse(url)
    try:
        seconds = float(options.get("timeout", timeout))
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 < seconds <= _MAX_TIMEOUT:
        raise ModelError(f"timeout must be a number of seconds above 0 and up to {_MAX_TIMEOUT:,.0f}")
    given = {"model_id": options.get("model_id", model_id), "revision": options.get("revision", revision)}
    renamed = {name: value for name, value in given.items() if value is not None}

    channel = Channel(address, api_key, seconds)
    channel.open()
    try:
        return _adapter(channel, renamed)
    except BaseException:
        channel.close()
        raise


def _parse(url: str) -> tuple[str, dict[str, str]]:
    address, _, fragment = url.partition("#")
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("ws", "wss") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if "@" in address:
        raise ModelError("a server's URL must hold no user or password: give its key in WAMPROBE_API_KEY")
    if not valid or not address.isprintable():
        raise ModelError(f"{address!r} is not a server's URL: write ws://HOST:PORT")
    if misplaced := [name for name, _ in parse_qsl(parts.query) if name in _URL_OPTIONS]:
        raise ModelError(f"{misplaced[0]} goes after #, not after ?, as in ws://HOST:PORT#{misplaced[0]}=...")
    options = dict(parse_qsl(fragment, keep_blank_values=True))
    for name in options:
        require_choice("option after # in the URL:", name, _URL_OPTIONS)
    return address, options


def _adapter(channel: Channel, renamed: dict[str, str]) -> Any:
    if "wamprobe" not in channel.metadata:
        return OpenpiPolicy(channel, renamed)
    ours = channel.metadata["wamprobe"]
    if not isinstance(ours, dict) or not isinstance(ours.get("methods"), list):
        raise channel.error("sent a garbled description of its model")
    if ours.get("protocol") != PROTOCOL:
        raise channel.error(f"speaks protocol {ours.get('protocol')!r:.20}, not {PROTOCOL}: upgrade the older side")
    # Only what the served model has, since callers tell models apart by their methods.
    parts = tuple(part for method, part in _PARTS.items() if method in ours["methods"])
    if not {_Futures, _Chunks} & set(parts):
        raise channel.error("serves a model that predicts neither futures nor actions")
    return _assemble(parts, channel, _capabilities(ours, channel, renamed), {}, renamed)


def _capabilities(message: Mapping[str, Any], channel: Channel, renamed: Mapping[str, str]) -> ModelCapabilities:
    try:
        return ModelCapabilities(**{**message["capabilities"], **renamed})
    except (KeyError, TypeError, ValueError) as error:
        raise channel.error(f"declares capabilities that can't be used: {printable(str(error))}") from error


def _array(reply: Mapping[str, Any], name: str, channel: Channel) -> Array:
    try:
        array = np.array(reply.get(name))
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise channel.error(f"sent a reply with no array of numbers under {name!r}")
    return array


@dataclasses.dataclass(eq=False)
class _Served:
    """What every served model has. Each method of the protocol is a subclass."""

    _channel: Channel
    capabilities: ModelCapabilities
    _settings: dict[str, Any]
    _renamed: dict[str, str]
    peak_memory_bytes: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (type(self).__bases__, self._channel, self.capabilities, self._settings, self._renamed)

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        return self._channel.call({METHOD: method, "settings": self._settings, **arguments})

    def _predict(self, method: str, context: Context, **arguments: Any) -> dict[str, Any]:
        text = {name: np.array(getattr(context, name).tolist(), dtype=str) for name in ("ids", "instruction")}
        fields = {name: each for name, each in vars(context).items() if name != "action_mask" or each is not None}
        reply = self._call(method, context=fields | text, **arguments)
        peak = reply.get("peak_memory_bytes")
        self.peak_memory_bytes = int(peak) if isinstance(peak, int | np.integer) else None
        return reply


class _Futures(_Served):
    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        reply = self._predict("predict_future", context, actions=np.asarray(actions), seeds=np.asarray(seeds))
        return Prediction(**{name: _array(reply, name, self._channel) for name in FUTURE_OUTPUTS if name in reply})


class _Chunks(_Served):
    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        return _array(self._predict("predict_action", context, seeds=np.asarray(seeds)), "actions", self._channel)


class _Encoder(_Served):
    def encode(self, inputs: Nest) -> Array:
        return _array(self._call("encode", inputs=inputs), "latents", self._channel)


class _PolicyHead(_Served):
    def policy(self, latents: Array, goal: Array, noise: Array) -> Array:
        return _array(self._call("policy", latents=latents, goal=goal, noise=noise), "policy", self._channel)


class _ValueHead(_Served):
    def value(self, latents: Array, goal: Array) -> Array:
        return _array(self._call("value", latents=latents, goal=goal), "value", self._channel)


class _Adjustable(_Served):
    def with_settings(self, **settings: Any) -> Self:
        merged = self._settings | settings
        declared = _capabilities(self._call("with_settings", settings=merged), self._channel, self._renamed)
        return type(self)(self._channel, declared, merged, self._renamed)


_PARTS = {
    "predict_future": _Futures,
    "predict_action": _Chunks,
    "encode": _Encoder,
    "policy": _PolicyHead,
    "value": _ValueHead,
    "with_settings": _Adjustable,
}


def _assemble(parts: tuple[type, ...], *fields: Any) -> Any:
    return type("RemoteModel", parts, {"__module__": __name__})(*fields)


class OpenpiPolicy:
    """A plain openpi server, fed as openpi's own LIBERO client feeds it. That protocol carries no seed."""

    def __init__(self, channel: Channel, renamed: Mapping[str, Any]) -> None:
        self._channel = channel
        declared = dataclasses.replace(libero_inputs.CAPABILITIES, model_id=f"openpi@{urlsplit(channel.url).netloc}")
        self.capabilities = dataclasses.replace(declared, **renamed)

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        chunks: list[Array] = []
        for row in range(len(context)):
            agent, wrist, state, prompt = libero_inputs.policy_inputs(context, row, self.capabilities.model_id)
            observation = {"image": agent, "wrist_image": wrist, "state": state}
            request = {f"observation/{name}": value for name, value in observation.items()}
            chunk = _array(self._channel.call({**request, "prompt": prompt}), "actions", self._channel)
            if chunk.shape[1:] != (libero_inputs.ACTION_SIZE,) or not chunk.size:
                raise self._channel.error(f"sent actions of shape {list(chunk.shape)}, where LIBERO needs [H, 7]")
            if chunks and len(chunk) != len(chunks[0]):
                raise self._channel.error(f"sent chunks of {len(chunks[0])} and of {len(chunk)} steps")
            chunks.append(chunk)
        return np.stack(chunks)

    def close(self) -> None:
        self._channel.close()
