"""StarWAM's pre- and post-processing against values worked out by hand, around a stand-in for the network.

tests/peers/test_starwam_source.py runs the same adapter on the upstream source.
"""

import json
import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from wamprobe_gym import Context, ModelError, WamprobeError
from wamprobe_gym.models.adapters.starwam import StarWAM

STATS = {
    "state": {"min": [0, 0, 0, 0, -1, 0, 0, 0.01], "max": [1, 4, 0.1, 4, 1, 0, 0.04, 0.01]},
    "action": {"min": [-1, -0.5, 0, -2, 3, -1, 0], "max": [1, 0.5, 4, 0, 3, 1, 1]},
}


class Tensor:
    def __init__(self, array, dtype=None):
        self.array, self.dtype = array, dtype

    def to(self, device, dtype):
        return Tensor(self.array, dtype)

    def float(self):
        return self

    cpu = float

    def numpy(self):
        return self.array


class Upstream:
    """Plays torch, the starwam package and its network, and keeps what they are given."""

    def __init__(self, source):
        self.__file__ = str(source / "starwam" / "__init__.py")
        self.calls, self.events, self.output = [], [], np.zeros((1, 32, 7))
        self.bfloat16, self.float32, self.no_grad, self.from_numpy = (
            "bfloat16",
            "float32",
            nullcontext,
            Tensor,
        )
        self.cuda = SimpleNamespace(
            is_available=lambda: True,
            empty_cache=lambda: None,
            reset_peak_memory_stats=lambda device: None,
            max_memory_allocated=lambda device: 1000 * len(self.calls),
        )
        self.config = SimpleNamespace(
            backbone=SimpleNamespace(),
            framework=SimpleNamespace(action_expert_init_from="somewhere"),
            data=SimpleNamespace(text_len=128, text_prompt_template="Do: {task}"),
        )

    def load_config(self, path):
        return self.config

    def load(self, path, **options):
        return {"weights_only": options["weights_only"]}

    def build_framework(self, config, device, dtype):
        self.events.append(("build", os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD")))
        return self

    def Wan22TextEncoder(self, weights, tokenizer, **options):
        self.events.append(("text", os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD")))
        return SimpleNamespace(encode=lambda prompts: (prompts[0], "mask"))

    def to(self, device):
        return self

    def eval(self):
        return self

    def load_state_dict(self, weights, strict):
        self.loaded = (weights, strict)

    def infer_action(self, image, text, mask, **options):
        self.calls.append(SimpleNamespace(image=image, text=text, **options))
        return Tensor(self.output)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    fake = Upstream(tmp_path)
    for name in ("torch", "starwam", "starwam.config", "starwam.backbone.wan22"):
        monkeypatch.setitem(sys.modules, name, fake)
    return fake


@pytest.fixture
def load(tmp_path):
    for name in (
        *("policy.pt", "config.json", "Wan2.2_VAE.pth", "models_t5_umt5-xxl-enc-bf16.pth"),
        *(
            "google/umt5-xxl/tokenizer.json",
            "examples/libero/configs/recipes/starwam_libero_mot_wan22_5b.yaml",
        ),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "stats.json").write_text(json.dumps(STATS))
    return lambda **options: StarWAM(tmp_path / "policy.pt", tmp_path / "stats.json", tmp_path, **options)


def context(count=1):
    # As MuJoCo renders them, upside down: a corner of each camera is lit.
    agent, wrist = np.zeros((2, 256, 256, 3), np.uint8)
    agent[:64, :64] = [255, 51, 0]
    wrist[-64:, :64] = [0, 0, 255]
    frame = np.hstack([agent[::-1], wrist[::-1]])
    # Half a turn about x.
    state = [0.25, 3, 1, 1, 0, 0, 0, 0.01, 0.01, 42]
    return Context(
        ids=np.array(["c"] * count),
        states=np.tile(state, (count, 1, 1)),
        observations=np.zeros((count, 1, 1)),
        actions=np.zeros((count, 0, 7)),
        elapsed=np.zeros(count, int),
        goal=np.zeros((count, 0)),
        instruction=np.array(["open {the} drawer"] * count),
        frames=np.tile(frame, (count, 1, 1, 1, 1)),
    )


def test_inputs(upstream, load):
    load(nfe=4).predict_action(context(), seeds=np.array([17]))
    (call,) = upstream.calls
    image = call.image.array
    assert (image.shape, call.image.dtype) == ((1, 3, 224, 448), "bfloat16")
    # Turned by 180°, raw top left is bottom right, and raw bottom left is top right.
    assert image[0, :, 223, 223] == pytest.approx([1, -0.6, -1])
    assert image[0, :, 0, 447] == pytest.approx([-1, -1, 1])
    assert (image[0, :, [0, 0, 223, 0, 223, 223], [0, 223, 0, 224, 224, 447]] == -1).all()
    # The edge at raw pixel 64 falls between columns 167 and 168. Column 168's triangle of half-width 8/7
    # is centred 4/7 inside it, and weighs the pixel outside 1/16, the two inside 15/16 and 3/16: 18/19 lit.
    assert image[0, 0, 223, 168] == pytest.approx(242 / 127.5 - 1)
    assert call.proprio.array[0] == pytest.approx([-0.5, 0.5, 5, np.pi / 2 - 1, 0, -1, -0.5, -1])
    assert call.text == "Do: open {the} drawer"
    assert (call.seed, call.num_inference_steps, call.action_horizon, call.num_video_frames) == (17, 4, 32, 9)


def test_outputs(upstream, load):
    upstream.output[0, :3] = [[0.5, -1, 0.5, 0, 1, 7, 0.01], [-3, 1, -1, 1, -1, 0, 0], [0, 0, 0, 0, 0, 0, -1]]
    chunks = load().predict_action(context(2), seeds=np.array([1, 2]))
    assert chunks.shape == (2, 32, 7)
    assert chunks[1, 0] == pytest.approx([0.5, -0.5, 3, -1, 3.000001, 1, -1], abs=1e-12)
    assert chunks[1, 1] == pytest.approx([-1, 0.5, 0, 0, 3, 0, 1], abs=1e-12)
    assert chunks[1, 2, 6] == 1
    assert [call.seed for call in upstream.calls] == [1, 2]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_gripper_rule_hides_no_bad_value(upstream, load, value):
    upstream.output[0, 5, 6] = value
    with pytest.raises(ModelError, match=r"'starwam' must give finite actions .* context 'c'"):
        load().predict_action(context(), seeds=np.array([0]))


def test_loading_is_strict_and_unpickles_no_objects(upstream, load, tmp_path):
    load(instructions="open {the} drawer").predict_action(context(2), seeds=np.array([0, 0]))
    assert upstream.events == [("text", "1"), ("build", "1")]
    assert upstream.loaded == ({"weights_only": True}, True)
    assert upstream.config.backbone.pretrained_model_id == str(tmp_path)
    assert upstream.config.framework.action_expert_init_from is None
    assert "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ


def test_siblings_share_the_weights(upstream, load):
    model = load()
    quick = model.with_settings(nfe=1)
    for policy in (quick, model):
        policy.predict_action(context(), seeds=np.array([0]))
    assert [call.num_inference_steps for call in upstream.calls] == [1, 8]
    assert (quick.capabilities.settings, model.capabilities.settings) == ({"nfe": 1}, {"nfe": 8})
    assert (quick.peak_memory_bytes, model.peak_memory_bytes) == (1000, 2000)
    assert [name for name, _ in upstream.events] == ["build", "text"]
    with pytest.raises(WamprobeError, match="unknown StarWAM setting 'steps'"):
        model.with_settings(steps=2)
    with pytest.raises(WamprobeError, match="nfe must be a whole number"):
        model.with_settings(nfe=0)


def test_a_cpu_runs_in_float32_and_reports_no_memory(upstream, load):
    model = load(device="cpu")
    model.predict_action(context(), seeds=np.array([0]))
    assert (upstream.calls[0].image.dtype, model.peak_memory_bytes) == ("float32", None)


def test_the_revision_follows_the_files_and_the_kind_of_device(upstream, load, tmp_path):
    first = load().capabilities.revision
    assert load(device="cuda:1").capabilities.revision == first != load(device="cpu").capabilities.revision
    (tmp_path / "policy.pt").write_text("retrained")
    assert load().capabilities.revision != first
    assert load(revision="mine").capabilities.revision == "mine"


@pytest.mark.parametrize(
    "state",
    [None, {"min": [0] * 7, "max": [1] * 7}, {"min": [1] * 8, "max": [0] * 8}, {"min": "a", "max": []}],
)
def test_bad_statistics(load, tmp_path, state):
    (tmp_path / "stats.json").write_text(json.dumps(STATS | {"state": state}))
    with pytest.raises(ModelError, match=r"needs state\.min and state\.max: 8 numbers"):
        load()


def test_what_is_missing_is_named(upstream, load, tmp_path, monkeypatch):
    monkeypatch.setattr(upstream, "load_state_dict", lambda weights, strict: {}["action_expert.head"])
    with pytest.raises(ModelError, match=r"can't load .*policy\.pt .*action_expert\.head"):
        load()
    upstream.cuda.is_available = lambda: False
    with pytest.raises(ModelError, match="sees no GPU"):
        load()
    monkeypatch.setitem(sys.modules, "starwam", None)
    with pytest.raises(WamprobeError, match="environments/starwam"):
        load()
    (tmp_path / "Wan2.2_VAE.pth").unlink()
    with pytest.raises(ModelError, match=r"needs .*Wan2\.2_VAE\.pth"):
        load()
