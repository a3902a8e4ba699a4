"""A served model's error reaches the user, from openpi's whole traceback and from our own server."""

import threading
import traceback
from types import SimpleNamespace

import pytest
import remote_support
from remote_support import SEEDS, libero_context
from websockets.sync.server import serve as raw_serve

from wamprobe_gym import ModelCapabilities, ModelError
from wamprobe_gym.models import connect

cleanup, serve = remote_support.cleanup, remote_support.serve


def raised(error, *notes, cause=None, context=None):
    for note in notes:
        error.add_note(note)
    error.__context__ = context
    if cause is not None:
        error.__cause__ = cause
    try:
        raise error
    except Exception:
        return error


@pytest.fixture(params=["openpi", "ours"])
def reported(request, cleanup, serve):
    def reported(error):
        def fail(*_, **__):
            raise error

        def handler(connection):
            connection.send(b"\x80")
            connection.recv()
            connection.send("".join(traceback.format_exception(error)))

        if request.param == "ours":
            url = serve(SimpleNamespace(capabilities=ModelCapabilities("m", "actions"), predict_action=fail)).url
        else:
            listener = cleanup.enter_context(raw_serve(handler, "127.0.0.1", 0, close_timeout=0.1))
            threading.Thread(target=listener.serve_forever, daemon=True).start()
            url = f"ws://127.0.0.1:{listener.socket.getsockname()[1]}"
        with pytest.raises(ModelError) as caught:
            connect(url).predict_action(libero_context(), seeds=SEEDS)
        return str(caught.value).partition("reported an error: ")[2]

    return reported


JAX = "For simplicity, JAX has removed some frames."
QUOTED = "worker 0 died.\nOriginal " + "".join(traceback.format_exception(raised(KeyError("image"))))
CASES = {
    "JAX's note": (raised(TypeError("bad shapes"), f"{'-' * 20}\n{JAX}"), "TypeError: bad shapes"),
    "JAX's cause": (raised(TypeError("bad shapes"), cause=Exception(JAX)), "TypeError: bad shapes"),
    "notes": (
        raised(KeyError("state"), "Hint: see the config", "row 3"),
        "KeyError: 'state' Hint: see the config row 3",
    ),
    "lines": (raised(ValueError("shapes:\n    (7,)\n\n    (8,)")), "ValueError: shapes: (7,) (8,)"),
    "no message": (raised(AssertionError()), "AssertionError"),
    "causes": (
        raised(RuntimeError("no chunk"), cause=raised(OSError("between"), cause=raised(KeyError("image")))),
        "RuntimeError: no chunk (after KeyError: 'image')",
    ),
    "context": (
        raised(OSError("can't log"), context=raised(MemoryError("8 GiB"))),
        "OSError: can't log (after MemoryError: 8 GiB)",
    ),
    "quoted cause": (raised(OSError("load: no disk"), cause=raised(OSError("no disk"))), "OSError: load: no disk"),
    "quoted traceback": (raised(RuntimeError(QUOTED)), "RuntimeError: worker 0 died. KeyError: 'image'"),
    "syntax": (raised(SyntaxError("no colon", ("model.py", 1, 3, "if x\n"))), "SyntaxError: no colon"),
    "group": (
        raised(ExceptionGroup("both", [raised(KeyError("image")), raised(OSError("no disk"))])),
        "ExceptionGroup: both (2 sub-exceptions) KeyError: 'image' OSError: no disk",
    ),
}


@pytest.mark.parametrize(("error", "expected"), CASES.values(), ids=CASES)
def test_the_error_comes_without_its_frames(reported, error, expected):
    assert reported(error) == expected


def test_a_long_error_keeps_both_ends_and_its_cause(reported):
    line = reported(raised(ValueError(f"first {'filler ' * 500}last"), cause=raised(KeyError("image"))))
    assert line.startswith("ValueError: first filler")
    assert line.endswith("filler last (after KeyError: 'image')")
    assert len(line) <= 500


def test_an_error_that_cannot_be_printed_is_still_named(reported):
    class UnprintableError(Exception):
        def __str__(self):
            raise TypeError

    assert "UnprintableError" in reported(raised(UnprintableError()))
