"""What the adapter hands to `get_cost`, with NumPy standing in for torch.

tests/peers/test_stable_worldmodel_package.py runs it on the real package.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from wamprobe_gym import Context, ModelError, WamprobeError
from wamprobe_gym.models.adapters.stable_worldmodel import StableWorldModel

ACTIONS = np.arange(48.0).reshape(2, 3, 4, 2)
SEEDS = np.zeros(2, int)


class Tensor(np.ndarray):
    def to(self, device, dtype):
        return self.astype(dtype or self.dtype)

    def expand(self, *shape):
        return np.broadcast_to(self, shape, subok=True)

    def cpu(self):
        return self

    double = numpy = cpu


class Model:
    def __init__(self):
        self.calls, self.training = [], True

    def eval(self):
        self.training = False

    def get_cost(self, info, actions):
        self.calls.append((dict(info), actions))
        info["emb"] = "cached"
        return actions[:, :, -1, -1]


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    fake = SimpleNamespace(float32=np.float32, no_grad=nullcontext, from_numpy=lambda array: array.view(Tensor))
    monkeypatch.setitem(sys.modules, "torch", fake)


def context(history=2, block=2):
    frames = np.zeros((2, history, 8, 10, 3), np.uint8)
    frames[1, -1, 2, 9] = [255, 0, 51]
    return Context(
        ids=np.array(["a", "b"]),
        states=np.arange(2.0 * history).reshape(2, history, 1),
        observations=np.zeros((2, history, 1)),
        actions=np.full((2, (history - 1) * block, 2), -2.0),
        elapsed=np.array([0, 0]),
        goal=np.zeros((2, 0)),
        instruction=np.array(["", ""]),
        frames=frames,
        goal_image=np.full((2, 8, 10, 3), 255, np.uint8),
    )


def adapter(model, **options):
    scaler = SimpleNamespace(transform=lambda actions: (actions - [0, 1]) / 2)
    return StableWorldModel(model, "jepa", **{"action_scaler": scaler, "action_block": 2, "history": 2} | options)


def test_costs_become_scores_from_scaled_blocks_and_normalised_pixels():
    model = Model()
    wrapped = adapter(model, extras=lambda context: {"proprio": context.states})
    prediction = wrapped.predict_future(context(), ACTIONS, seeds=SEEDS)

    assert prediction.scores.tolist() == [[-3, -7, -11], [-15, -19, -23]]
    assert not model.training
    assert (wrapped.capabilities.outputs, wrapped.capabilities.frame_skip) == (("scores",), 2)
    assert not wrapped.capabilities.scores_are_returns
    (first, actions), (second, _) = model.calls
    assert (actions.shape, actions.dtype) == ((1, 3, 3, 4), np.float32)
    assert actions[0, 1].tolist() == [[-1, -1.5, -1, -1.5], [4, 4, 5, 5], [6, 6, 7, 7]]
    assert (second["pixels"].shape, second["goal"].shape) == ((1, 3, 2, 3, 8, 10), (1, 3, 1, 3, 8, 10))
    assert second["pixels"][0, 2, 1, :, 2, 9].tolist() == pytest.approx([2.248908, -2.035714, -0.915556], abs=1e-6)
    assert second["goal"][0, 0, 0, :, 0, 0].tolist() == pytest.approx([2.248908, 2.428571, 2.64], abs=1e-6)
    assert second["proprio"][0, 2].tolist() == [[2], [3]]
    assert second["action"].shape == (1, 3, 2, 4)
    assert "emb" not in second
    assert first["id"][0, 0] != second["id"][0, 0]


def test_later_source_takes_the_past_apart():
    model = Model()
    adapter(model, separate_history=True).predict_future(context(), ACTIONS, seeds=SEEDS)
    info, actions = model.calls[0]
    assert actions[0, 0].tolist() == [[0, 0, 1, 1], [2, 2, 3, 3]]
    assert info["action_history"].tolist() == [[[[-1, -1.5, -1, -1.5]]] * 3]


def test_no_history_no_scaler_and_the_models_precision():
    model = Model()
    model.parameters = lambda: iter([SimpleNamespace(device="cpu", dtype=np.float16)])
    plain = StableWorldModel(model, "jepa", action_scaler=None)
    assert plain.predict_future(context(history=1), ACTIONS, seeds=SEEDS).scores[0].tolist() == [-7, -15, -23]
    info, actions = model.calls[0]
    assert (actions.shape, actions.dtype, info["id"].dtype) == ((1, 3, 4, 2), np.float16, np.int64)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(ModelError, match="has no get_cost"):
        adapter(object())
    with pytest.raises(ModelError, match="must have transform"):
        adapter(Model(), action_scaler=(0.0, 1.0))
    with pytest.raises(ModelError, match=r"turned shape \[4, 2\] into \[4\]"):
        adapter(Model(), action_scaler=lambda rows: rows[:, 0]).predict_future(context(), ACTIONS, seeds=SEEDS)
    with pytest.raises(ModelError, match="multiple of its action_block 2"):
        adapter(Model()).predict_future(context(), ACTIONS[:, :, :3], seeds=SEEDS)
    with pytest.raises(ModelError, match="needs frames and a goal image"):
        adapter(Model()).predict_future(replace(context(), goal_image=None), ACTIONS, seeds=SEEDS)
    with pytest.raises(ModelError, match=r"gave shape \[1, 3, 3, 4\], not \[1, 3\]"):
        adapter(SimpleNamespace(get_cost=lambda info, actions: actions)).predict_future(context(), ACTIONS, seeds=SEEDS)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(WamprobeError, match="need torch"):
        adapter(Model()).predict_future(context(), ACTIONS, seeds=SEEDS)
