"""One connection to a model server: opened when needed, bounded in time, and never reused after a fault."""

import os
import socket
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from wamprobe_gym.core.errors import ModelError, one_line
from wamprobe_gym.models.remote.server import KEY_VARIABLE, error_line, is_loopback, pack, require_key, unpack

MAX_REPLY_BYTES = 2**31 - 1
OPEN_SECONDS = 30.0
_TOO_BIG = 1009


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:500])


def _cut(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _release(stack: ExitStack, owner: int) -> None:
    # A forked child shares the socket, and must not hang up on its parent's behalf.
    if os.getpid() == owner:
        stack.close()


class Channel:
    """Picklable: a copy opens a connection of its own, and checks that the same model answers."""

    def __init__(self, url: str, api_key: str | None, timeout: float, identity: bytes | None = None) -> None:
        self.url, self._api_key, self._timeout, self._identity = url, api_key, timeout, identity
        self.metadata: dict[str, Any] = {}
        self._connection: ClientConnection | None = None
        self._lock, self._process = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Channel, (self.url, self._api_key, self._timeout, self._identity)

    def error(self, what: str) -> ModelError:
        return ModelError(f"the model server at {self.url} {what}")

    def open(self) -> ClientConnection:
        if self._connection is None:
            stack = ExitStack()
            self._connection = connection = self._dial(stack)
            self._hang_up = weakref.finalize(self, _release, stack, os.getpid())
            with self._guarded(connection):
                self.metadata = self._decode(connection.recv())
                ours = self.metadata.get("wamprobe")
                identity = pack({"model": ours.get("capabilities") if isinstance(ours, dict) else None})
                if self._identity not in (None, identity):
                    raise self.error("now serves another model, or another revision, than when the run began")
                self._identity = identity
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection = None
            self._hang_up()

    def call(self, request: Mapping[str, Any]) -> dict[str, Any]:
        if self._process != os.getpid():
            self._connection, self._lock, self._process = None, threading.Lock(), os.getpid()
        try:
            data = pack(request)
        except (ValueError, TypeError) as error:
            raise self.error(f"can't be sent this request: {error}") from error
        with self._lock:
            # The server may have dropped an idle connection, or restarted. Asking twice is harmless.
            if self._connection is not None:
                with suppress(_Dropped):
                    return self._exchange(data)
            return self._exchange(data)

    def _exchange(self, data: bytes) -> dict[str, Any]:
        connection = self.open()
        ours = self.metadata.get("wamprobe")
        limit = ours.get("max_message_bytes") if isinstance(ours, dict) else None
        if isinstance(limit, int) and len(data) > limit:
            raise self.error(
                f"takes requests of up to {limit:,} bytes, and this one has {len(data):,}: declare a smaller "
                "batch_size, or raise its --max-message-mb"
            )
        with self._guarded(connection):
            connection.send(data)
            return self._decode(connection.recv())

    def _dial(self, stack: ExitStack) -> ClientConnection:
        try:
            key = require_key("localhost", self._api_key)
            return stack.enter_context(
                connect(
                    self.url,
                    compression=None,
                    additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                    proxy=None if is_loopback(urlsplit(self.url).hostname or "") else True,
                    max_size=MAX_REPLY_BYTES,
                    open_timeout=min(self._timeout, OPEN_SECONDS),
                    close_timeout=1,
                    # openpi's server answers no ping while its model runs.
                    ping_interval=None,
                )
            )
        except InvalidStatus as error:
            status = error.response.status_code
            remedy = ": the API key that was sent is not its own" if key else f": set {KEY_VARIABLE} to its API key"
            hint = remedy if status in (401, 403) else ""
            raise self.error(f"refused the connection with HTTP {status}{hint}") from error
        except TimeoutError as error:
            raise self.error(f"did not answer within {min(self._timeout, OPEN_SECONDS):g} s") from error
        except (OSError, EOFError, ValueError, WebSocketException) as error:
            raise self.error(f"can't be reached ({printable(one_line(error))})") from error

    @contextmanager
    def _guarded(self, connection: ClientConnection) -> Iterator[None]:
        """Sending has no time-out of its own, so a timer cuts the socket under a server that hangs."""
        late = threading.Event()

        def expire() -> None:
            late.set()
            _cut(connection.socket)

        timer = threading.Timer(self._timeout, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        except BaseException as error:
            # Also on Ctrl-C: a late answer must never be taken for the next request's.
            _cut(connection.socket)
            self.close()
            if not isinstance(error, ConnectionClosed | OSError):
                raise
            if late.is_set():
                raise self.error(
                    f"did not answer within {self._timeout:g} s: add #timeout=SECONDS to the URL for longer"
                ) from None
            frames = (error.rcvd, error.sent) if isinstance(error, ConnectionClosed) else ()
            if any(frame and frame.code == _TOO_BIG for frame in frames):
                raise self.error("hit a message size limit: declare a smaller batch_size") from error
            raise _Dropped(str(self.error(f"closed the connection ({printable(str(error))})"))) from error
        finally:
            timer.cancel()

    def _decode(self, data: str | bytes) -> dict[str, Any]:
        if isinstance(data, str):
            # openpi sends a whole traceback.
            raise self.error(f"reported an error: {printable(error_line(data))}")
        try:
            return unpack(data)
        except ValueError as error:
            raise self.error(f"sent a garbled reply: {printable(str(error))}") from error


class _Dropped(ModelError):
    """The connection ended without a reply."""
