"""torch modules and tensors, with no glue. Where there is a GPU, they run on it."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from support import POINTMASS, ROOT, Model, findings, glide
from test_examples import run_example

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, FixedCandidates, Gradient, Plan

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Point(torch.nn.Module):
    """PointMass, with dropout left on. It notes what it is handed."""

    def __init__(self):
        super().__init__()
        self.speed, self.dropout, self.handed = torch.nn.Parameter(torch.tensor(0.25)), torch.nn.Dropout(), set()

    def forward(self, at, actions):
        self.handed |= {(each.device.type, each.dtype, torch.is_grad_enabled()) for each in (at, actions)}
        return at + self.speed * self.dropout(actions)

    def encode(self, seen):
        return seen[:, :2]

    def update(self, belief, actions, seen):
        return self.encode(seen)


def near_goal(future, goal):
    return -(future.latents[:, -1] - goal).norm(dim=1)


WAYS = {
    "step": wp.from_step,
    "lambda": lambda net: wp.from_step(lambda states, actions: net(states, actions), device=net),
    "latent": lambda net: wp.from_latent(net.encode, net, score=near_goal),
    "recurrent": lambda net: wp.from_recurrent(net.encode, net.update, net, net.encode),
}


def latest(context):
    return replace(
        context,
        states=context.states[:, -1:],
        observations=context.observations[:, -1:],
        actions=context.actions[:, :0],
    )


def profile(model):
    return wp.evaluate(model, POINTMASS, contexts=12, suite="reference")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("way", WAYS)
def test_a_module_gets_tensors_of_its_own_kind_and_is_left_as_it_was(way, dtype):
    net = Point().to(DEVICE, dtype)
    model = WAYS[way](net)
    result = profile(model)
    assert findings(result, "model") == set()
    assert result.table.filter(regex="^effect_gain(_probed)?$").iloc[0].item() == pytest.approx(1, abs=0.01)
    loop = wp.evaluate_closed_loop(model, POINTMASS, CEM(samples=32), episodes=4, controls=())
    assert loop.table.closed_loop_success.item() == 1
    assert net.handed == {(DEVICE, dtype, False)}
    assert net.dropout.training


@pytest.mark.parametrize("way", WAYS)
def test_a_rollout_leaves_its_device_as_often_at_any_horizon(way, monkeypatch):
    counts, fetch = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: counts.append(counts.pop() + 1) or fetch(tensor))
    for horizon in (2, 20):
        counts.append(0)
        planner = CEM(samples=8, horizon=horizon)
        options = {"episodes": 1, "steps": horizon, "execute_prefix": horizon, "controls": ()}
        wp.evaluate_closed_loop(WAYS[way](Point().to(DEVICE)), POINTMASS, planner, **options)
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_left_on_the_cpu_when_the_module_is_elsewhere(way):
    """The meta device holds no numbers, but refuses to mix with the CPU as a GPU does."""
    log, net = wp.record(POINTMASS, contexts=2, suite="reference"), Point().to("meta")
    prediction = WAYS[way](net).predict_future(latest(log.context), log.actions, seeds=np.zeros(2, int))
    assert {each.device.type for each in vars(prediction).values() if each is not None} == {"meta"}
    assert net.handed == {("meta", torch.float32, False)}


def test_an_adapter_class_may_return_tensors_with_gradients():
    def predict(context, actions, seeds):
        return {"states": torch.tensor(glide(context, actions), device=DEVICE, requires_grad=True) * 1}

    plain = Model(lambda context, actions, seeds: {"states": glide(context, actions)})
    pd.testing.assert_frame_equal(profile(Model(predict)).table, profile(plain).table)


def test_a_function_written_for_numpy_keeps_getting_it():
    class Converting(Point):
        def forward(self, at, actions):
            return torch.from_numpy(at + 0.25 * actions) + 0 * self.speed

    assert findings(profile(wp.from_step(Converting())), "model") == set()


def test_a_device_that_is_none_is_refused():
    with pytest.raises(wp.WamprobeError, match="device must be a torch device or module"):
        wp.from_step(Point(), device="gpu")


def test_an_ensemble_that_mbrl_trained_is_diagnosed(tmp_path):
    sizes = ("--epochs", 10, "--contexts", 16, "--episodes", 2, "--steps", 8)
    run_example("mbrl_pets.py", "--transitions", 60, 2000, *sizes, "--output", tmp_path)
    result = wp.Result.load(tmp_path)
    assert {"wrong_reward", "wrong_effect"} <= findings(result, "pets-60")
    assert all(result.compare("pets-2000", "pets-60", each).upper < 0 for each in ("effect_error", "reward_error"))
    assert result.table.coverage["pets-2000"] > 0.7


def test_a_network_that_was_trained_gets_its_new_results_from_the_same_cache(tmp_path):
    net = Point().to(DEVICE).eval()
    model = wp.from_step(net, revision="1")
    for speed, episodes, success in ((-0.25, 4, 0), (0.25, 8, 1)):
        net.speed.data.fill_(speed)
        profile = wp.evaluate(model, POINTMASS, contexts=20, cache_dir=tmp_path)
        assert profile.table.effect_gain["model"] == pytest.approx(4 * speed, abs=0.1)
        loop = wp.evaluate_closed_loop(model, POINTMASS, episodes=episodes, cache_dir=tmp_path)
        assert loop.table.closed_loop_success["model"] == success


class Tokens(torch.nn.Module):
    """DINO-WM's layout: 384 visual features, 10 proprioceptive and 10 for the action, whose x and y fill the others."""

    num_hist, action_encoder = 1, SimpleNamespace(in_chans=10)

    def encode(self, seen, actions):
        return self.replace_actions_from_z(torch.zeros(*actions.shape[:2], 4, 404), actions)

    def replace_actions_from_z(self, tokens, actions):
        return torch.cat([tokens[..., :394], actions[:, :, None].expand(-1, -1, 4, -1)], -1)

    def predict(self, tokens):
        return tokens[..., [394] * 384 + [395] * 10 + list(range(394, 404))]

    def separate_emb(self, tokens):
        return {"visual": tokens[..., :384], "proprio": tokens[:, :, 0, 384:394]}, tokens[:, :, 0, 394:]


@pytest.mark.parametrize(("alpha", "choice"), [(1.0, 0), (0.01, 1)])
def test_the_dino_wm_adapter_weighs_proprioception_by_alpha(alpha, choice):
    adapter = runpy.run_path(ROOT / "examples/field_adapters.py")["dino_wm"]
    model = adapter(Tokens(), lambda actions: actions, lambda states: states, alpha, image_size=(16, 16))
    planner = FixedCandidates(np.array([[0.25, 0.0], [0.0, 1.0]])[:, None].repeat(5, axis=1))
    env = wp.wrappers.ClosedLoopWrapper(gym.make(POINTMASS), model, planner, execute_prefix=5)
    env.reset(seed=0)
    decision = env.plan()
    assert decision.scores.tolist() == pytest.approx([-0.0625, -alpha])
    assert decision.choice == choice


@pytest.mark.parametrize("way", WAYS)
def test_gradients_steer_a_torch_model_and_leave_its_weights_alone(way):
    net = Point().to(DEVICE)
    planner = Gradient(samples=1, horizon=2, iterations=15)
    result = wp.evaluate_closed_loop(WAYS[way](net), POINTMASS, planner, 6, steps=12, controls=["no-op"])
    assert result.table.closed_loop_success.tolist() == [1, 0]
    assert (net.speed.grad, net.speed.item()) == (None, 0.25)


@pytest.mark.parametrize(("way", "guidance"), [("latent", 0), ("step", 0.5)])
def test_the_gradient_is_the_one_by_hand(way, guidance):
    """Predicted states are worth the last one's score, and the mean score along the way."""

    class Asking:
        horizon = 2

        def plan(self, problem):
            plans = np.full((len(problem.seeds), 1, 2, 2), 0.1)
            ways = (problem.context.goal - (problem.context.state + 0.025 * step) for step in (1, 2))
            first, last = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in ways)
            expected = 0.25 * np.stack([last + guidance * (first + last), last + guidance * last], axis=1)
            gaps.append(np.abs(problem.gradient(plans)[:, 0] - expected).max())
            return Plan(plans)

    gaps = []
    wp.evaluate_closed_loop([WAYS[way](Point())], POINTMASS, Asking(), 3, steps=2, execute_prefix=2, controls=())
    assert max(gaps) < 1e-3


def test_a_wrong_model_under_gradients_gets_its_cause():
    net = Point()
    model = wp.from_step(lambda states, actions: net(states, actions * actions.new_tensor([1, 0])), device=net)
    result = wp.diagnose(model, POINTMASS, Gradient(samples=2, horizon=2, iterations=8), 12, steps=12, contexts=12)
    assert result.causes.cause[0] == "dynamics"


def test_a_network_that_goes_on_training_is_mended():
    net = torch.nn.Linear(2, 2, bias=False)
    net.weight.data, optimiser = torch.tensor([[0.25, 0], [0, -0.25]]), torch.optim.SGD(net.parameters(), 0.5)

    def train(extra):
        for batch in list(extra.batches(64)) * 20:
            actions, moves = (
                torch.tensor(each).float() for each in (batch["actions"], batch["next_states"] - batch["states"])
            )
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(net(actions), moves).backward()
            optimiser.step()
        return wp.from_step(lambda states, actions: states + net(actions), device=net)

    result = wp.mend(train, POINTMASS, 2000, planner=CEM(samples=32, iterations=2, horizon=2), episodes=12)
    assert result.causes.cause.tolist() == ["data"]
    assert result.remedies.set_index("remedy").gain["no new data"] == 0
