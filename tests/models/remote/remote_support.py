"""Contexts, a model and a loopback server for the tests of remote models."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from wamprobe_gym import Context, ModelCapabilities, Prediction
from wamprobe_gym.models.remote import hosting, server

ACTIONS = np.arange(24.0).reshape(2, 3, 2, 2)
SEEDS = np.array([5, 6])


def context(**changes):
    fields = {
        "ids": np.array(["a", "b"], dtype=object),
        "states": np.array([[[1.0, 2.0]], [[3.0, 4.0]]]),
        "observations": {"pair": (np.ones((2, 1, 3), np.float32), np.array([[7], [8]]))},
        "actions": np.zeros((2, 0, 2)),
        "elapsed": np.array([0, 9]),
        "goal": np.zeros((2, 0)),
        "instruction": np.array(["schieb den Würfel", ""]),
    }
    return Context(**fields | changes)


def libero_context():
    """The left half of the agent view is red, the top half of the wrist view green."""
    frames = np.zeros((2, 1, 256, 512, 3), np.uint8)
    frames[:, :, :, :128, 0] = 200
    frames[:, :, :128, 256:, 1] = 100
    # Three quarters of a turn about z, and no turn.
    turned = [0.1, 0.2, 0.3, 0, 0, 0.5**0.5, -(0.5**0.5), 0.04, -0.04, 99]
    return context(frames=frames, states=np.array([[turned], [[0, 0, 0, 0, 0, 0, 1, 0, 0, 99]]]))


class Drift:
    def __init__(self, gain=1.0, revision="r1"):
        self.gain, self.seen, self.peak_memory_bytes = gain, [], 4096
        self.capabilities = ModelCapabilities(
            "drift", ("states", "latents"), history=1, revision=revision, settings={"gain": gain}
        )

    def predict_future(self, context, actions, *, seeds):
        self.seen.append((context, threading.current_thread()))
        if seeds[0] == 13:
            raise RuntimeError("out of\nmemory")
        states = context.state[:, None, None] + self.gain * actions.cumsum(2) + seeds[:, None, None, None]
        return Prediction(states=states, latents=states.astype(np.float32).tolist())

    def encode(self, observations):
        return observations["pair"][0] * 2

    def with_settings(self, gain):
        return Drift(gain)


@pytest.fixture
def cleanup(monkeypatch):
    monkeypatch.delenv("WAMPROBE_API_KEY", raising=False)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    def start(model, port=0, standalone=False, **options):
        bound = (server.Server if standalone else hosting.bind)(model, "127.0.0.1", port, **options)
        thread = threading.Thread(target=bound.serve_forever)
        thread.start()

        def stop():
            bound.shutdown()
            thread.join()

        cleanup.callback(stop)
        return SimpleNamespace(url=bound.url, port=int(bound.url.split(":")[-1]), stop=stop, thread=thread)

    return start
