"""Our client against our server, and against servers that misbehave. All are on loopback."""

import os
import pickle
import socket
import threading
from dataclasses import replace
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
import remote_support
from remote_support import ACTIONS, SEEDS, Drift, context, libero_context
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as raw_connect
from websockets.sync.server import serve as raw_serve

from wamprobe_gym import Context, ModelCapabilities, ModelError, WamprobeError
from wamprobe_gym.models.remote import hosting, server
from wamprobe_gym.models.remote.client import connect

cleanup, serve = remote_support.cleanup, remote_support.serve


@pytest.fixture
def scripted(cleanup):
    """A server that greets with `greeting`, then answers each request with `answer(connection)`."""

    def start(answer, greeting=b"\x80", **options):
        def handler(connection):
            try:
                connection.send(greeting)
                for _ in connection:
                    answer(connection)
            except ConnectionClosed:
                pass

        listener = cleanup.enter_context(raw_serve(handler, "127.0.0.1", 0, close_timeout=0.1, **options))
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        return f"ws://127.0.0.1:{listener.socket.getsockname()[1]}"

    return start


@pytest.mark.parametrize("standalone", [False, True])
def test_a_served_model_answers_as_in_process(serve, standalone):
    model = Drift()
    running = serve(model, standalone=standalone)
    remote = connect(running.url)
    prediction = remote.predict_future(context(), ACTIONS, seeds=SEEDS)

    assert remote.capabilities == model.capabilities
    assert prediction.states.tobytes() == Drift().predict_future(context(), ACTIONS, seeds=SEEDS).states.tobytes()
    assert prediction.states[0, 0].tolist() == [[6, 8], [8, 11]]
    assert prediction.frames is None
    assert remote.peak_memory_bytes == 4096
    assert not hasattr(remote, "predict_action")

    ((received, thread),) = model.seen
    assert thread is running.thread
    assert isinstance(received, Context) != standalone
    assert received.instruction.tolist() == ["schieb den Würfel", ""]
    assert received.observation["pair"][0].dtype == np.float32
    assert received[1:].observation["pair"][1].tolist() == [8]
    assert (len(received), received.frames, received.actions.shape) == (2, None, (2, 0, 2))
    assert not received.states.flags.writeable
    assert remote.encode(context().observation).tolist() == [[2, 2, 2]] * 2


def test_settings_reach_a_sibling_and_leave_the_original(serve):
    remote = connect(serve(Drift()).url)
    doubled = pickle.loads(pickle.dumps(remote.with_settings(gain=2.0)))
    assert doubled.capabilities.settings == {"gain": 2.0}
    assert doubled.predict_future(context(), ACTIONS, seeds=SEEDS).states[0, 0, 0].tolist() == [6, 9]
    assert remote.predict_future(context(), ACTIONS, seeds=SEEDS).states[0, 0, 0].tolist() == [6, 8]


def test_a_standalone_model_declares_and_answers_with_dicts(serve):
    model = SimpleNamespace(
        capabilities={"model_id": "plain", "outputs": ["scores"]},
        predict_future=lambda context, actions, seeds: {"scores": actions.sum((2, 3))},
    )
    remote = connect(serve(model, standalone=True).url + "#model_id=mine&revision=7")
    assert remote.capabilities == ModelCapabilities("mine", ("scores",), revision="7")
    assert remote.predict_future(context(), ACTIONS, seeds=SEEDS).scores[0].tolist() == [6, 22, 38]
    assert not hasattr(remote, "encode")


def test_a_models_error_is_one_line_and_the_server_goes_on(serve):
    remote = connect(serve(Drift()).url)
    with pytest.raises(ModelError, match=r"127\.0\.0\.1:\d+ reported an error: RuntimeError: out of memory$"):
        remote.predict_future(context(), ACTIONS, seeds=np.array([13, 0]))
    with pytest.raises(ModelError, match=r"can't be sent this request.*complex"):
        remote.predict_future(context(), ACTIONS * 1j, seeds=SEEDS)
    assert remote.predict_future(context(), ACTIONS, seeds=SEEDS).states.shape == (2, 3, 2, 2)


def test_a_client_outlives_a_restart_but_not_a_change_of_model(serve):
    first = serve(Drift())
    remote = connect(first.url)
    first.stop()
    copy = pickle.loads(pickle.dumps(remote))
    with pytest.raises(ModelError, match="can't be reached"):
        copy.predict_future(context(), ACTIONS, seeds=SEEDS)
    second = serve(Drift(), first.port)
    for client in (remote, copy):
        assert client.predict_future(context(), ACTIONS, seeds=SEEDS).states[0, 0, 0, 0] == 6
    second.stop()
    serve(Drift(revision="r2"), first.port)
    for _ in range(2):
        with pytest.raises(ModelError, match="another revision"):
            remote.predict_future(context(), ACTIONS, seeds=SEEDS)


def test_a_late_answer_is_never_taken_for_the_next(serve):
    release = threading.Event()

    def predict_action(context, seeds):
        release.wait()
        return seeds

    model = SimpleNamespace(capabilities=ModelCapabilities("slow", "actions"), predict_action=predict_action)
    remote = connect(serve(model).url)
    remote._channel._timeout = 0.05
    try:
        with pytest.raises(ModelError, match=r"did not answer within 0\.05 s.*#timeout="):
            remote.predict_action(context(), seeds=np.array([1, 1]))
    finally:
        release.set()
    remote._channel._timeout = 60
    assert remote.predict_action(context(), seeds=np.array([2, 2])).tolist() == [2, 2]


def test_a_forked_copy_opens_its_own_connection(serve, monkeypatch):
    remote = connect(serve(Drift()).url)
    inherited = remote._channel.open()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert remote.encode(context().observation).shape == (2, 3)
    assert remote._channel.open() is not inherited
    remote.close()
    assert inherited.ping().wait(30)


def test_a_listener_that_never_shakes_hands_times_out(cleanup):
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    with pytest.raises(ModelError, match=r"did not answer within 0\.05 s"):
        connect(f"ws://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"\xc1", "garbled reply"),
        (pickle.dumps({"actions": 1}), "garbled reply"),
        (msgpack.packb([1]), "must be a map"),
        (msgpack.packb({"actions": "none"}), "no array of numbers under 'actions'"),
        (msgpack.packb({"actions": [[1], [1, 2]]}), "no array of numbers"),
        (server.pack({"actions": np.zeros((10, 32))}), r"shape \[10, 32\], where LIBERO needs"),
        (
            "Traceback (most recent call last):\n  File x\nKeyError: '\x1b[2Jprompt'\n",
            r"error: KeyError: ' \[2J",
        ),
    ],
)
def test_a_bad_reply_is_named(scripted, reply, message):
    remote = connect(scripted(lambda connection: connection.send(reply)))
    with pytest.raises(ModelError, match=message) as caught:
        remote.predict_action(libero_context(), seeds=SEEDS)
    assert str(caught.value).isprintable()


def test_a_server_that_dies_in_a_call_or_varies_its_chunks(scripted):
    remote = connect(scripted(lambda connection: connection.socket.shutdown(socket.SHUT_RDWR)))
    with pytest.raises(ModelError, match="closed the connection"):
        remote.predict_action(libero_context(), seeds=SEEDS)
    lengths = iter([4, 5])
    remote = connect(scripted(lambda peer: peer.send(server.pack({"actions": np.zeros((next(lengths), 7))}))))
    with pytest.raises(ModelError, match="chunks of 4 and of 5 steps"):
        remote.predict_action(libero_context(), seeds=SEEDS)
    remote = connect(scripted(lambda connection: connection.close(1009)))
    with pytest.raises(ModelError, match="size limit"):
        remote.predict_action(libero_context(), seeds=SEEDS)


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        (3, "garbled description"),
        ({"protocol": 2, "methods": []}, "speaks protocol 2"),
        ({"protocol": 1, "methods": ["encode"]}, "neither futures nor actions"),
        (
            {"protocol": 1, "methods": ["predict_action"], "capabilities": {"model_id": "m", "colour": 1}},
            "colour",
        ),
    ],
)
def test_a_bad_greeting_is_named(scripted, ours, message):
    with pytest.raises(ModelError, match=message):
        connect(scripted(None, msgpack.packb({"wamprobe": ours})))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("127.0.0.1:8000", "write ws://HOST:PORT"),
        ("ws://127.0.0.1:port", "write ws://HOST:PORT"),
        ("ws://me:secret@127.0.0.1:1", "no user or password"),
        ("ws://127.0.0.1:1#timout=3", "did you mean 'timeout'"),
        ("ws://127.0.0.1:1?model_id=mine", "after #, not after"),
        ("ws://127.0.0.1:1#timeout=soon", "number of seconds"),
        ("ws://127.0.0.1:1#timeout=0", "number of seconds"),
    ],
)
def test_a_bad_url_is_refused_before_connecting(url, message, monkeypatch):
    monkeypatch.setattr("wamprobe_gym.models.remote.client.Channel", None)
    with pytest.raises(WamprobeError, match=message) as caught:
        connect(url)
    assert "secret" not in str(caught.value)


def test_the_api_key(serve, monkeypatch):
    url = serve(Drift(), api_key="s3cret").url
    for wrong in (None, "s3cre", "s3cret2"):
        cause = "the API key that was sent is not its own" if wrong else "set WAMPROBE_API_KEY"
        with pytest.raises(ModelError, match=f"HTTP 401: {cause}"):
            connect(url, api_key=wrong)
    assert connect(url, api_key="s3cret").capabilities.model_id == "drift"
    monkeypatch.setenv("WAMPROBE_API_KEY", "s3cret")
    assert b"s3cret" not in pickle.dumps(connect(url))


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "gpu.example", "127.0.0.1.example"])
def test_only_loopback_goes_without_a_key(cleanup, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(WamprobeError, match="needs an API key"):
        hosting.bind(Drift(), host, 0)
    assert server.require_key(host, "key") == "key"
    assert [server.require_key(local, None) for local in ("localhost", "127.0.0.2", "::1")] == [None] * 3


def test_what_cannot_be_served(serve):
    with pytest.raises(WamprobeError, match=r"can't listen on '127\.0\.0\.1', port \d+"):
        serve(Drift(), serve(Drift()).port)
    with pytest.raises(WamprobeError, match="needs capabilities"):
        serve(object())
    with pytest.raises(WamprobeError, match="port up to 65535"):
        serve(Drift(), 70000)
    with pytest.raises(WamprobeError, match="printable ASCII"):
        serve(Drift(), api_key="two\nlines")


def test_the_servers_limits(serve, monkeypatch):
    model = Drift()
    url = serve(model, max_message_bytes=200).url
    with pytest.raises(ModelError, match=r"up to 200 bytes.*--max-message-mb"):
        connect(url).predict_future(context(), ACTIONS, seeds=SEEDS)
    with raw_connect(url, proxy=None) as peer:
        peer.recv()
        peer.send(bytes(201))
        with pytest.raises(ConnectionClosed, match="1009"):
            peer.recv()
    with raw_connect(serve(model, idle_timeout=0.05).url, proxy=None) as peer:
        peer.recv()
        with pytest.raises(ConnectionClosed):
            peer.recv()
    with pytest.raises(InvalidStatus, match="403"), raw_connect(url, proxy=None, origin="http://localhost"):
        pass
    with pytest.raises(InvalidStatus, match="200"), raw_connect(f"{url}/healthz", proxy=None):
        pass
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 0)
    with pytest.raises(ModelError, match="HTTP 503"):
        connect(url)
    assert model.seen == []


@pytest.mark.parametrize("request_", ["text", b"\xc1", msgpack.packb({server.METHOD: "__init__"}), b"\x80"])
def test_a_bad_request_gets_a_text_frame_then_code_1011(serve, request_):
    with raw_connect(serve(Drift()).url, proxy=None) as peer:
        peer.recv()
        peer.send(request_)
        assert isinstance(peer.recv(), str)
        with pytest.raises(ConnectionClosed, match="received 1011"):
            peer.recv()


def test_a_plain_openpi_policy_gets_what_openpis_libero_client_sends(serve):
    seen = []
    policy = SimpleNamespace(infer=lambda obs: seen.append(obs) or {"actions": np.full((10, 7), len(seen))})
    remote = pickle.loads(pickle.dumps(connect(serve(policy).url)))
    chunks = remote.predict_action(libero_context(), seeds=SEEDS)

    assert chunks.shape == (2, 10, 7)
    assert chunks[:, 0, 0].tolist() == [1, 2]
    assert (remote.capabilities.outputs, remote.capabilities.revision) == (("actions",), None)
    assert set(seen[0]) == {"observation/image", "observation/wrist_image", "observation/state", "prompt"}
    image, wrist = seen[0]["observation/image"], seen[0]["observation/wrist_image"]
    assert (image.shape, image.dtype, wrist.shape) == ((224, 224, 3), np.uint8, (224, 224, 3))
    assert (image[0, 0].tolist(), image[0, -1].tolist()) == ([0, 0, 0], [200, 0, 0])
    assert (wrist[0, 0].tolist(), wrist[-1, 0].tolist()) == ([0, 100, 0], [0, 0, 0])
    assert seen[0]["observation/state"] == pytest.approx([0.1, 0.2, 0.3, 0, 0, 1.5 * np.pi, 0.04, -0.04])
    assert seen[1]["observation/state"].tolist() == [0] * 8
    assert seen[0]["prompt"] == "schieb den Würfel"
    with pytest.raises(ModelError, match="is a LIBERO policy"):
        remote.predict_action(context(), seeds=SEEDS)
    remote.close()


def test_a_libero_policy_also_answers_openpi_observations(serve):
    seen = []
    declared = ModelCapabilities("p", "actions", inputs="frames", cameras=("agentview", "wrist"))
    policy = SimpleNamespace(
        capabilities=replace(declared, image_size=(32, 32)),
        predict_action=lambda context, seeds: seen.append(context) or np.ones((1, 4, 7)),
    )
    image = np.zeros((224, 224, 3), np.uint8)
    image[:, :112] = 90
    state = np.array([1, 2, 3, np.pi / 2, 0, 0, 4, 5])
    observation = {
        "observation/image": image,
        "observation/wrist_image": image * 0,
        "observation/state": state,
    }
    with raw_connect(serve(policy).url, proxy=None) as peer:
        peer.recv()
        peer.send(server.pack(observation | {"prompt": "lift"}))
        assert server.unpack(peer.recv())["actions"].shape == (4, 7)
        peer.send(server.pack(observation | {"observation/state": state[:7]}))
        assert "a state of 8" in peer.recv()
    assert seen[0].state[0] == pytest.approx([1, 2, 3, 0.5**0.5, 0, 0, 0.5**0.5, 4, 5])
    assert seen[0].frames[0, 0, 0, [0, 31, 32], 0].tolist() == [0, 90, 0]
    assert seen[0].instruction.tolist() == ["lift"]
