"""Serve a world model or a policy over openpi's wire format.

This file stands alone: copy it beside a model that can't share an environment with wamprobe-gym. It needs
Python 3.9 or later, numpy, msgpack and websockets 13 or later.

    python server.py my_model.py:model --port 8000
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import functools
import hmac
import importlib
import inspect
import ipaddress
import logging
import os
import queue
import re
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import msgpack
import numpy as np
from websockets.asyncio.server import ServerConnection
from websockets.asyncio.server import serve as listen
from websockets.exceptions import ConnectionClosed

PROTOCOL = 1
METHOD = "wamprobe/method"
KEY_VARIABLE = "WAMPROBE_API_KEY"
MAX_MESSAGE_BYTES = 512 * 2**20
MAX_CONNECTIONS = 256
IDLE_SECONDS = 3600.0
HEADS, EXTRAS = ("policy", "value"), {"goal", "noise"}
METHODS = ("predict_future", "predict_action", "encode", "policy", "value", "with_settings", "infer")
OUTPUTS = ("states", "frames", "latents", "rewards", "terminated", "scores")

log = logging.getLogger("wamprobe_gym.server")

_CHAIN = re.compile(r"^(?:The above exception was the direct|During handling of the above exception).*:$", re.M)
_GROUP_MARGIN = re.compile(r"^ +(?:\| ?|\+[-+].*|\+ )", re.M)
_HEADER = re.compile(r"^(?:\w+ ){0,2}Traceback \(most recent call last\):$", re.M)
_FRAME = re.compile(r"^  (?:File |\[Previous line repeated ).*(?:\n(?:    .*)?$)*", re.M)
# JAX's remark on its hidden frames: a note since Python 3.11, and before that a cause.
_JAX_REMARK = re.compile(r"^(?:-+\n|[\w.]+: )?For simplicity, JAX has removed .*", re.M)


def _shortened(text: str, limit: int) -> str:
    """Both ends stay: an error that quotes another's traceback has the cause last."""
    return text if len(text) <= limit else f"{text[: limit * 3 // 5]} ... {text[5 - limit * 2 // 5 :]}"


def error_line(text: str) -> str:
    """A traceback without its frames: the exception with its notes, then the first of its chain, if any."""
    errors = []
    for part in _CHAIN.split(text.replace("\r\n", "\n")):
        if "+ Exception Group Traceback" in part or "+-+-" in part:
            part = _GROUP_MARGIN.sub("", part)
        for noise in (_CHAIN, _HEADER, _FRAME, _JAX_REMARK):
            part = noise.sub("", part)
        if part.strip():
            errors.append(" ".join(part.split()))
    if not errors:
        return "(no message)"
    first, last = errors[0], errors[-1]
    if (first.partition(": ")[2] or first) in last:
        return _shortened(last, 500)
    cause = f" (after {_shortened(first, 240)})"
    return _shortened(last, 500 - len(cause)) + cause


def _checked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biufUS":
        raise ValueError(f"arrays of dtype {dtype} can't travel: use numbers or text")
    return dtype


def _to_wire(value: Any) -> Any:
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": _checked(value.dtype).str}
    if isinstance(value, Mapping):
        return dict(value)
    array = np.asarray(value)
    dtype = _checked(array.dtype).str
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": dtype, b"shape": array.shape}


def _from_wire(entry: dict[Any, Any]) -> Any:
    if b"__ndarray__" in entry:
        return np.frombuffer(entry[b"data"], _checked(np.dtype(entry[b"dtype"]))).reshape(entry[b"shape"])
    if b"__npgeneric__" in entry:
        dtype = _checked(np.dtype(entry[b"dtype"]))
        if not isinstance(entry[b"data"], {"S": bytes, "U": str}.get(dtype.kind, (int, float))):
            raise ValueError(f"a scalar of dtype {dtype} holds something else")
        return dtype.type(entry[b"data"])
    return entry


def pack(message: Mapping[str, Any]) -> bytes:
    return bytes(msgpack.packb(message, default=_to_wire))


def unpack(data: bytes) -> dict[str, Any]:
    """A message, with read-only arrays. Anything malformed is a ValueError; nothing in it is run."""
    try:
        message = msgpack.unpackb(data, object_hook=_from_wire, strict_map_key=False)
    except Exception as error:
        raise ValueError(f"not a valid msgpack message ({error!r:.200})") from error
    if not isinstance(message, dict):
        raise ValueError(f"a message must be a map, not {type(message).__name__}")
    return message


def _array(value: Any) -> Any:
    """Also of a torch tensor, on any device and with gradients. NumPy has no bfloat16."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return np.asarray(value)


def _nest(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """Apply `leaf` to each array. msgpack has turned the tuples of a Tuple space into lists."""
    if isinstance(value, dict):
        return {name: _nest(part, leaf) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return tuple(_nest(part, leaf) for part in value)
    return None if value is None else leaf(value)


class Context:
    """The attributes of `wamprobe_gym.Context`, for where that package is not installed."""

    action_mask = None

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __len__(self) -> int:
        return len(vars(self)["ids"])

    def __getitem__(self, rows: Any) -> Context:
        return Context(**_nest(vars(self), lambda array: array[rows]))

    @property
    def state(self) -> Any:
        return vars(self)["states"][:, -1]

    @property
    def observation(self) -> Any:
        return _nest(vars(self)["observations"], lambda history: history[:, -1])


def is_loopback(host: str) -> bool:
    """Decided from the text alone: what a name resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_key(host: str, api_key: str | None) -> str | None:
    """The key to use, from the argument or the environment. Only loopback may go without one."""
    key = api_key or os.environ.get(KEY_VARIABLE) or None
    if key is None and not is_loopback(host):
        raise ValueError(f"other machines could reach host {host!r}, so it needs an API key: set {KEY_VARIABLE}")
    if key is not None and not (key.isascii() and key.isprintable() and key == key.strip()):
        raise ValueError("the API key must be printable ASCII, with no space at either end")
    return key


def _capabilities(model: Any) -> dict[str, Any]:
    declared = model.capabilities
    fields = dict(declared if isinstance(declared, Mapping) else vars(declared))
    # An older client knows nothing of heads.
    return {name: each for name, each in fields.items() if fields.get("heads") or name not in ("heads", "discount")}


class Server:
    """Binds on creation. The model is only ever called by the thread that runs `serve_forever`.

    Args:
        model: Has `capabilities` (a dict will do) with `predict_future` or `predict_action`; or openpi's
            `infer(observation) -> dict`; or both.
        port: 0 takes a free one; see `url`.
        idle_timeout: Seconds after which a client that neither asks nor reads is dropped.
        context_type: What the model's contexts are built with.
    """

    def __init__(
        self,
        model: Any,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        api_key: str | None = None,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        idle_timeout: float = IDLE_SECONDS,
        context_type: Callable[..., Any] = Context,
    ) -> None:
        self._key = require_key(host, api_key)
        if not 0 <= port <= 65535 or max_message_bytes <= 0 or not 0 < idle_timeout <= 1e6:
            raise ValueError("give a port up to 65535, a positive size limit, and a time-out up to 1e6 seconds")
        self._model, self._context_type = model, context_type
        self._limit, self._idle = max_message_bytes, idle_timeout
        heads = _capabilities(model).get("heads", ()) if hasattr(model, "capabilities") else ()
        offered = (name for name in METHODS if name in heads or name not in HEADS)
        self._methods = [name for name in offered if callable(getattr(model, name, None))]
        metadata = dict(getattr(model, "metadata", None) or {}) if "infer" in self._methods else {}
        if hasattr(model, "capabilities") and {"predict_future", "predict_action"} & set(self._methods):
            metadata["wamprobe"] = {
                "protocol": PROTOCOL,
                "capabilities": _capabilities(model),
                "methods": self._methods,
                "max_message_bytes": max_message_bytes,
            }
        elif "infer" not in self._methods:
            raise ValueError("a model needs capabilities with predict_future or predict_action, or else infer")
        self._greeting = pack(metadata)
        self._jobs: queue.Queue[tuple[bytes, Future[bytes | str]] | None] = queue.Queue()
        self._stopped: Future[None] = Future()
        self._clients = 0
        self._sibling = functools.lru_cache(maxsize=64)(lambda packed: model.with_settings(**unpack(packed)))
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family)
        self.url = f"ws://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def serve_forever(self) -> None:
        """Answer requests, one at a time, until `shutdown` or Ctrl-C."""
        network = threading.Thread(target=lambda: asyncio.run(self._listen()), daemon=True)
        network.start()
        try:
            for data, reply in iter(self._jobs.get, None):
                if reply.set_running_or_notify_cancel():
                    reply.set_result(self._reply(data))
        finally:
            self._stopped.set_result(None)
            network.join(5)

    def shutdown(self) -> None:
        self._jobs.put(None)

    def _reply(self, data: bytes) -> bytes | str:
        try:
            return pack(self._answer(unpack(data)))
        except Exception:
            # The traceback stays here: it shows the server's paths and code.
            log.exception("a request failed")
            return error_line(traceback.format_exc()).encode(errors="replace").decode()

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        method = request.get(METHOD, "infer")
        if method not in self._methods:
            raise ValueError(f"this model answers {', '.join(self._methods)} under {METHOD!r}, not {method!r:.80}")
        if method == "infer":
            return dict(self._model.infer(request))
        model = self._sibling(pack(request["settings"])) if request.get("settings") else self._model
        if method == "with_settings":
            return {"capabilities": _capabilities(model)}
        if method == "encode":
            return {"latents": _array(model.encode(_nest(request["inputs"], np.array)))}
        if method in HEADS:
            head = getattr(model, method)
            extras = {
                name: np.array(request[name])
                for name in inspect.signature(head).parameters
                if name in EXTRAS & {*request}
            }
            return {method: _array(head(np.array(request["latents"]), **extras))}
        context = self._context_type(**_nest(request["context"], np.asarray))
        seeds = np.array(request["seeds"])
        if method == "predict_action":
            fields: Mapping[str, Any] = {"actions": model.predict_action(context, seeds=seeds)}
        else:
            found = model.predict_future(context, np.array(request["actions"]), seeds=seeds)
            fields = {o: found.get(o) if isinstance(found, Mapping) else getattr(found, o, None) for o in OUTPUTS}
        reply = {name: _array(value) for name, value in fields.items() if value is not None}
        return {**reply, "peak_memory_bytes": getattr(model, "peak_memory_bytes", None)}

    def _admit(self, connection: ServerConnection, request: Any) -> Any:
        if request.path == "/healthz":
            return connection.respond(200, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._key and not hmac.compare_digest(given, f"Api-Key {self._key}".encode()):
            return connection.respond(401, "This server needs its API key.\n")
        # Any web page may open a WebSocket to loopback; browsers give themselves away by this header.
        if not self._key and "Origin" in request.headers:
            return connection.respond(403, "A server with no API key does not answer web pages.\n")
        return connection.respond(503, "Too many clients.\n") if self._clients >= MAX_CONNECTIONS else None

    async def _talk(self, connection: ServerConnection) -> None:
        self._clients += 1
        try:
            reply: bytes | str = self._greeting
            while isinstance(reply, bytes):
                await asyncio.wait_for(connection.send(reply), self._idle)
                data = await asyncio.wait_for(connection.recv(), self._idle)
                reply = "requests must be binary msgpack frames"
                if isinstance(data, bytes):
                    answer: Future[bytes | str] = Future()
                    self._jobs.put((data, answer))
                    reply = await asyncio.wrap_future(answer)
            await asyncio.wait_for(connection.send(reply), self._idle)
            await connection.close(1011, "the request failed")
        except (ConnectionClosed, asyncio.TimeoutError):  # noqa: UP041 (distinct from TimeoutError before 3.11)
            pass
        finally:
            self._clients -= 1

    async def _listen(self) -> None:
        # No pings: a model that holds the interpreter for long would be taken for a dead client.
        async with listen(
            self._talk,
            sock=self._socket,
            compression=None,
            process_request=self._admit,
            max_size=self._limit,
            max_queue=2,
            ping_interval=None,
            close_timeout=1,
        ):
            await asyncio.wrap_future(self._stopped)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Serve a model to wamprobe-gym or to an openpi client.")
    parser.add_argument("model", help="FILE.py:NAME or MODULE:NAME: a model, or what makes one when called")
    parser.add_argument("--host", default="127.0.0.1", help=f"any but loopback needs {KEY_VARIABLE}")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-message-mb", type=int, default=MAX_MESSAGE_BYTES >> 20)
    parser.add_argument("--idle-timeout", type=float, default=IDLE_SECONDS)
    given = parser.parse_args(arguments)
    try:
        require_key(given.host, None)
        source, _, name = given.model.rpartition(":")
        if not source:
            raise ValueError(f"name the model as FILE.py:NAME or MODULE:NAME, not {given.model!r}")
        folder, module = os.path.split(source[:-3]) if source.endswith(".py") else ("", source)
        sys.path.insert(0, os.path.abspath(folder))
        model = getattr(importlib.import_module(module), name)
        if isinstance(model, type) or not any(hasattr(model, method) for method in METHODS if method not in HEADS):
            model = model()
        limit, idle = given.max_message_mb << 20, given.idle_timeout
        server = Server(model, given.host, given.port, max_message_bytes=limit, idle_timeout=idle)
    except (ValueError, OSError, ImportError, AttributeError, TypeError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"serving at {server.url}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
