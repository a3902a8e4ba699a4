"""examples/field_adapters.py on each project's own classes, small and with random weights.

FIELD_SOURCES names a folder with checkouts of dino_wm, jepa-wms and tdmpc2. Install einops, torchvision and
tensordict first.
"""

import os
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import gymnasium as gym
import numpy as np
import torch
from support import POINTMASS, ROOT

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM
from wamprobe_gym.wrappers import ClosedLoopWrapper

SOURCES = Path(os.environ["FIELD_SOURCES"])
ADAPTERS = SimpleNamespace(**runpy.run_path(ROOT / "examples/field_adapters.py"))
SMALL = {"image_size": (16, 16), "frame_skip": 2}


def scaled(actions):
    return (actions - 0.1) / 0.5


def predicted(model, history):
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, (2, history, 3, 16, 16), np.uint8)
    context = wp.Context(
        ids=np.array(["a", "b"]),
        states=random.normal(size=(2, history, 2)),
        observations=random.normal(size=(2, history, 4)),
        actions=random.uniform(-1, 1, (2, (history - 1) * model.capabilities.frame_skip, 2)),
        elapsed=np.full(2, 9),
        goal=np.zeros((2, 2)),
        instruction=np.array(["", ""]),
        frames=frames / 255 if model.capabilities.frame_format == "chw_float" else frames,
    )
    actions = random.uniform(-1, 1, (2, 1, 6, 2))
    given = {
        name: torch.tensor(getattr(context, name)).float() for name in ("states", "observations", "actions", "frames")
    }
    prediction = model.predict_future(context, actions, seeds=np.zeros(2, int))
    return SimpleNamespace(**given), torch.tensor(actions[:, 0]).float(), prediction


def is_diagnosed(model):
    result = wp.diagnose(model, POINTMASS, CEM(samples=8, iterations=2, horizon=4), 3, contexts=10, steps=4)
    return np.isfinite(result.table[["latent_error", "probe_error", "true_future_ranking"]].iloc[0]).all()


class Patches(torch.nn.Conv2d):
    name, emb_dim = "patches", 8

    def forward(self, pixels):
        return super().forward(pixels).flatten(2).transpose(1, 2)


def test_dino_wm(monkeypatch):
    world, proprio, vit = (
        runpy.run_path(SOURCES / f"dino_wm/models/{name}.py") for name in ("visual_world_model", "proprio", "vit")
    )
    with monkeypatch.context() as patch:
        # Its attention mask is sent to a GPU, whether or not there is one.
        patch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
        predictor = vit["ViTPredictor"](num_patches=4, num_frames=3, dim=14, depth=1, heads=2, mlp_dim=16, dropout=0.1)
    encoders = (proprio["ProprioceptiveEmbedding"](in_chans=size, emb_dim=3) for size in (2, 4))
    net = world["VWorldModel"](16, 3, 1, Patches(3, 8, 8, 8), *encoders, None, predictor, 3, 3, 1, 1, 1)
    model = ADAPTERS.dino_wm(net, scaled, lambda states: states, **SMALL)
    context, actions, prediction = predicted(model, 3)
    net.eval()
    seen = {"visual": 2 * context.frames - 1, "proprio": context.states}
    _, theirs = net.rollout(seen, scaled(torch.cat([context.actions, actions], 1)).reshape(2, -1, 4))
    ours = prediction.latents.reshape(2, 3, 4, 14)
    torch.testing.assert_close(ours[..., :-3], theirs[:, 3:, :, :-3], atol=1e-4, rtol=1e-4)
    assert is_diagnosed(model)


class Inside(torch.nn.Module):
    """What jepa-wms's planning class wraps."""

    heads = encode_proprio = encode_obs = None
    device, enc_type, grid_size, tubelet_size_enc, action_skip = "cpu", "dino", 2, 1, 1
    normalize_reps = dup_image = False
    batchify_video = True

    def __init__(self):
        super().__init__()
        self.encoder, self.encode_act = Patches(3, 8, 8, 8), torch.nn.Linear(4, 8)

    def forward_pred(self, frames, actions, proprio, debug):
        return (frames + actions[:, :, None, None, None]).cumsum(1).tanh(), None, None


def test_jepa_wms(monkeypatch):
    for name in (
        "plan_common.datasets.droid_dset",
        "plan_common.models.wm_heads",
        "vjepa_wm.utils",
        "vjepa_wm.video_wm",
    ):
        monkeypatch.setitem(sys.modules, f"app.{name}", MagicMock())
    source = runpy.run_path(SOURCES / "jepa-wms/app/vjepa_wm/modelcustom/simu_env_planning/vit_enc_preds.py")
    net = source["EncPredWM"](Inside(), 4, SimpleNamespace(transform=lambda frames: frames))
    model = ADAPTERS.jepa_wms(net, scaled, **SMALL)
    context, actions, prediction = predicted(model, 1)
    theirs = net.unroll(net.encode(context.frames), scaled(actions).reshape(2, 3, 4).transpose(0, 1))
    torch.testing.assert_close(prediction.latents[:, 0, -1], theirs[-1].flatten(1))
    assert is_diagnosed(model)


class Settings(SimpleNamespace):
    def get(self, name, default=None):
        return getattr(self, name, default)


class TheirNoise:
    """Stands in for `torch` in TD-MPC2's planner, and hands it the numbers that ours drew, in its own layout."""

    def __init__(self, draws):
        self._draws = draws

    def __getattr__(self, name):
        return getattr(torch, name)

    def randn(self, *shape, device):
        return torch.tensor(self._draws.pop(0), dtype=torch.float32).transpose(0, 1)


class Noting:
    """A NumPy generator that keeps what it draws."""

    def __init__(self, generator, draws):
        self._generator, self._draws = generator, draws

    def __getattr__(self, name):
        def draw(*arguments, **named):
            self._draws.append(drawn := getattr(self._generator, name)(*arguments, **named))
            return drawn

        return draw


def test_td_mpc2_plans_as_ours_does_on_the_same_noise(monkeypatch):
    monkeypatch.syspath_prepend(SOURCES / "tdmpc2/tdmpc2")
    import tdmpc2
    from common import math, world_model

    sizes = {"latent_dim": 16, "mlp_dim": 16, "enc_dim": 16, "num_enc_layers": 2, "simnorm_dim": 4, "num_q": 2}
    bins = {"num_bins": 11, "vmin": -5, "vmax": 5, "bin_size": 1, "log_std_min": -3.0, "log_std_max": 0.0}
    shapes = {"obs": "state", "obs_shape": {"state": (4,)}, "action_dim": 2, "task_dim": 0, "horizon": 3}
    search = {"num_samples": 512, "num_elites": 64, "num_pi_trajs": 24, "iterations": 6, "temperature": 0.5}
    others = {"multitask": False, "episodic": False, "dropout": 0.1, "min_std": 0.05, "max_std": 2}
    settings = Settings(**others, **search, **sizes, **bins, **shapes)
    torch.manual_seed(0)
    net = world_model.WorldModel(settings).eval()
    for weight in net.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    model = ADAPTERS.td_mpc2(net, partial(math.two_hot_inv, cfg=settings), 0.9)
    assert wp.diagnose(model, POINTMASS, episodes=3, steps=3, contexts=12).controllers.controller.tolist() == [
        "policy head alone (Actor)",
        "with search (PlainMPPI)",
    ]

    draws, plain_generator, env = [], np.random.default_rng, ClosedLoopWrapper(gym.make(POINTMASS), model)
    agent = SimpleNamespace(model=net, cfg=settings, discount=0.9, device="cpu", _prev_mean=torch.zeros(3, 2))
    agent._estimate_value = partial(tdmpc2.TDMPC2._estimate_value, agent)
    observation, _ = env.reset(seed=0)
    for step in range(5):
        with monkeypatch.context() as patch:
            patch.setattr(np.random, "default_rng", lambda seed: Noting(plain_generator(seed), draws))
            ours = env.plan().actions
        shakes, lots = list(torch.tensor(draws.pop(0)).float().transpose(0, 1)), torch.tensor(draws.pop())
        with monkeypatch.context() as patch:
            patch.setattr(tdmpc2, "torch", TheirNoise(draws))
            # Its value samples the policy too, and the adapter's takes the mean.
            patch.setattr(torch, "randn_like", lambda mean, left=shakes: left.pop(0) if left else 0 * mean)
            patch.setattr(math, "gumbel_softmax_sample", lambda odds, lots=lots: (odds.log() + lots).argmax()[None])
            theirs = tdmpc2.TDMPC2._plan(agent, torch.tensor(observation).float()[None], t0=not step, eval_mode=True)
        np.testing.assert_allclose(ours[0], theirs, atol=1e-3)
        np.testing.assert_allclose(ours[1:], agent._prev_mean[1:], atol=1e-3)
        observation = env.cycle()[0]
