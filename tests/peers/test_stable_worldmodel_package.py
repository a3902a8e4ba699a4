"""The adapter on stable-worldmodel's own model classes, small and with random weights: 0.1.1, or newer source.

Run it in an environment of its own, with a checkout on PYTHONPATH for source later than release 0.1.1:

    python3.11 -m venv .venv-swm
    .venv-swm/bin/pip install torch==2.13.0
    .venv-swm/bin/pip install --no-deps -r benchmarks/peers/stable-worldmodel.txt
    .venv-swm/bin/pip install pytest -e .
    .venv-swm/bin/python -m pytest tests/peers/test_stable_worldmodel_package.py
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stable_worldmodel.policy import BasePolicy
from stable_worldmodel.wm.lewm import lewm
from stable_worldmodel.wm.lewm import module as lewm_parts
from stable_worldmodel.wm.pldm import pldm
from stable_worldmodel.wm.prejepa import module as prejepa_parts
from stable_worldmodel.wm.prejepa import prejepa
from torchvision.transforms import v2

import wamprobe_gym as wp
from wamprobe_gym.models.adapters.stable_worldmodel import StableWorldModel
from wamprobe_gym.planners import CEM

IS_NEWER = not hasattr(lewm.LeWM, "get_cost")
BLOCK, WIDTH, SIDE = 2, 16, 32
SCALER = SimpleNamespace(transform=lambda actions: (actions - 0.1) / [0.5, 0.25])


class Patches(torch.nn.Module):
    """A vision transformer's interface: a class token, then four patches."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, WIDTH, SIDE // 2, SIDE // 2)

    def forward(self, pixels, **options):
        patches = self.embed(pixels).flatten(2).transpose(1, 2)
        return SimpleNamespace(last_hidden_state=torch.cat([patches.mean(1, keepdim=True), patches], 1))


def build(kind):
    torch.manual_seed(0)
    sizes = {"num_frames": 3, "depth": 1, "heads": 2, "mlp_dim": 16}
    if kind == "prejepa":
        extra = {
            "proprio": prejepa_parts.Embedder(in_chans=2),
            "action": prejepa_parts.Embedder(in_chans=2 * BLOCK),
        }
        predictor = prejepa_parts.CausalPredictor(num_patches=4, dim=WIDTH + 20, **sizes)
        model = prejepa.PreJEPA(Patches(), predictor, torch.nn.ModuleDict(extra))
    else:
        predictor = lewm_parts.Predictor(input_dim=WIDTH, hidden_dim=WIDTH, **sizes)
        actions = lewm_parts.Embedder(2 * BLOCK, emb_dim=WIDTH)
        model = {"lewm": lewm.LeWM, "pldm": pldm.PLDM}[kind](Patches(), predictor, actions)
    # The layers that let actions in start at zero.
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model.eval()


def costed(model):
    if not IS_NEWER:
        return model
    from stable_worldmodel import planning

    if not isinstance(model, prejepa.PreJEPA):
        return planning.ShootingCostEvaluator(model, planning.GoalMSE())
    return planning.ShootingCostEvaluator(
        model, planning.GoalMSE("predicted_pixels_emb", "pixels_goal_emb"), encode_goal=planning.split_goal_encode
    )


def extras(context):
    return {"proprio": context.states[..., :2], "goal_proprio": context.goal[:, None, :2]}


def adapter(kind, history):
    options = {"action_block": BLOCK, "history": history, "image_size": (SIDE, SIDE), "extras": extras}
    return StableWorldModel(
        costed(build(kind)) if kind == "prejepa" else build(kind), kind, action_scaler=SCALER, **options
    )


@pytest.mark.parametrize("history", [1, 3])
@pytest.mark.parametrize("kind", ["lewm", "pldm", "prejepa"])
def test_scores_match_the_packages_own_preprocessing(kind, history):
    random, count = np.random.default_rng(1), 3
    context = wp.Context(
        ids=np.array(list("abc")),
        states=random.normal(size=(count, history, 2)),
        observations=np.zeros((count, history, 1)),
        actions=random.uniform(-1, 1, (count, (history - 1) * BLOCK, 2)),
        elapsed=np.zeros(count, int),
        goal=random.normal(size=(count, 2)),
        instruction=np.array([""] * count),
        frames=random.integers(0, 256, (count, history, SIDE, SIDE, 3), np.uint8),
        goal_image=random.integers(0, 256, (count, SIDE, SIDE, 3), np.uint8),
    )
    actions = random.uniform(-1, 1, (count, count, 4, 2))
    prediction = adapter(kind, history).predict_future(context, actions, seeds=np.zeros(count, int))
    scores = prediction.scores

    image = v2.Compose(
        [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    )
    policy = BasePolicy(process={"action": SCALER}, transform={"pixels": image, "goal": image})
    for row, branch in np.ndindex(count, count):
        raw = {"pixels": context.frames, "goal": context.goal_image[:, None], **extras(context)}
        raw["action"] = np.concatenate([context.actions, actions[:, branch]], 1)
        info = policy._prepare_info({name: np.array(value[row : row + 1]) for name, value in raw.items()})
        info = {name: value[:, None].float() for name, value in info.items()}
        candidate = info["action"].reshape(1, 1, -1, 2 * BLOCK)
        if IS_NEWER:
            info["action_history"], candidate = candidate.split([history - 1, 2], 2)
        with torch.no_grad():
            cost = costed(build(kind)).get_cost(info, candidate)
        assert scores[row, branch] == pytest.approx(-cost.item(), rel=1e-4)
        theirs = info["predicted_pixels_emb" if kind == "prejepa" else "predicted_emb"][0, 0, -2:]
        torch.testing.assert_close(prediction.latents[row, branch], theirs, atol=1e-4, rtol=1e-4)
    assert np.ptp(scores, axis=1).min() > 1e-3 * np.abs(scores).min()


@pytest.mark.parametrize("kind", ["lewm", "prejepa"])
def test_a_profile_ranks_and_probes_the_latents(kind):
    log = wp.record("wamprobe/PointMass-v0", contexts=12, horizon=4, seed=0, history=3)
    result = wp.evaluate([adapter(kind, 2)], log)
    assert np.isfinite(result.table.loc[kind, ["top1_regret", "latent_error", "effect_error_probed"]]).all()
    assert ("true_future_ranking" in result.table) == (kind == "lewm")
    assert "state_fde" in set(result.skipped["metric"])


@pytest.mark.parametrize("kind", ["lewm", "pldm", "prejepa"])
def test_frames_are_encoded_as_often_however_many_rounds_the_planner_takes(kind, monkeypatch):
    counts, forward = [], Patches.forward
    monkeypatch.setattr(
        Patches, "forward", lambda *given, **named: counts.append(counts.pop() + 1) or forward(*given, **named)
    )
    for iterations in (1, 5):
        counts.append(0)
        planner = CEM(samples=4, iterations=iterations, horizon=4)
        wp.evaluate_closed_loop(adapter(kind, 2), "wamprobe/PointMass-v0", planner, episodes=2, steps=3, controls=())
    assert 0 < counts[0] == counts[1]
