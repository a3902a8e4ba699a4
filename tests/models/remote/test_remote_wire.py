"""The wire format, and the server as a file of its own."""

import ast
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from wamprobe_gym.models.remote import server
from wamprobe_gym.models.remote.client import connect

DTYPES = st.sampled_from(["?", "u1", "<i8", ">i2", "<f2", "<f4", ">f8", "<U3", "S2"])
MODEL = """
class Doubler:
    capabilities = {"model_id": "doubler", "outputs": ["latents"]}
    def predict_future(self, context, actions, seeds): return {"latents": actions}
    def encode(self, x): return x * 2
"""


def test_arrays_and_scalars_are_laid_out_as_openpi_does():
    message = {"a": np.array([[1, 2], [3, 4]], "<u2").T, "s": np.float32(0.5)}
    assert msgpack.unpackb(server.pack(message)) == {
        "a": {b"__ndarray__": True, b"data": b"\1\0\3\0\2\0\4\0", b"dtype": "<u2", b"shape": [2, 2]},
        "s": {b"__npgeneric__": True, b"data": 0.5, b"dtype": "<f4"},
    }
    assert type(server.unpack(server.pack(message))["s"]) is np.float32


@settings(deadline=None)
@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_arrive_bit_for_bit(array):
    back = server.unpack(server.pack({"x": array}))["x"]
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    "entry",
    [
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "|O", b"shape": [1]},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "|V8", b"shape": [1]},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<c8", b"shape": [1]},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<f4", b"shape": [10**12]},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<f4", b"shape": [1]},
        {b"__npgeneric__": True, b"data": 10**12, b"dtype": "S1"},
    ],
)
def test_unsafe_or_inconsistent_arrays_are_refused(entry):
    with pytest.raises(ValueError, match="not a valid msgpack message"):
        server.unpack(msgpack.packb({"x": entry}))


@settings(deadline=None)
@given(st.integers(0, 200), st.binary(max_size=6), st.integers(0, 6))
def test_a_damaged_message_is_a_map_or_a_value_error(position, inserted, removed):
    data = server.pack({"actions": np.eye(2), "n": np.int8(3)})
    position %= len(data)
    with suppress(ValueError):
        assert isinstance(server.unpack(data[:position] + inserted + data[position + removed :]), dict)


def test_the_file_is_python_39_and_imports_three_packages():
    tree = ast.parse(Path(server.__file__).read_text(), feature_version=(3, 9))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {
        "numpy",
        "msgpack",
        "websockets",
    }


def test_a_copy_of_the_file_serves(tmp_path):
    shutil.copy(server.__file__, tmp_path)
    (tmp_path / "doubler.py").write_text(MODEL)
    command = [sys.executable, "server.py", "doubler.py:Doubler", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("ws://127.0.0.1:")
            assert connect(url).encode(np.array([[1.5]])).tolist() == [[3.0]]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wire_model.py"], "FILE.py:NAME"),
        (["wire_model:Tripler"], "Tripler"),
        (["wire_model:Doubler", "--port", "-1"], "port up to 65535"),
        (["wire_model:Doubler", "--host", "0.0.0.0"], "needs an API key"),
    ],
)
def test_the_files_command_line_names_mistakes(tmp_path, monkeypatch, capsys, arguments, message):
    (tmp_path / "wire_model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("WAMPROBE_API_KEY", raising=False)
    monkeypatch.setattr(server.socket, "create_server", None)
    with pytest.raises(SystemExit, match="1"):
        server.main(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
