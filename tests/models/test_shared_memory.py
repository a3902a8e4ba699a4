"""Nothing that a model does to its inputs or outputs changes what we go on to use."""

import ctypes
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support import POINTMASS, Model, Policy, glide, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, PolicyProposals
from wamprobe_gym.wrappers import ClosedLoopWrapper

SMALL = CEM(samples=16, horizon=4)


def wipe(*arrays):
    """As torch would, past the read-only flag."""
    for array in arrays:
        if array is not None:
            ctypes.memset(array.ctypes.data, 0, array.nbytes)


def vandal(model):
    def predict(context, actions, seeds):
        outputs = model.predict(context, actions, seeds)
        wipe(actions, seeds, *vars(context).values())
        return outputs

    copy = Model(predict)
    copy.capabilities = model.capabilities
    return copy


def shaky(context, actions, seeds):
    noise = np.stack([np.random.default_rng(seed).normal(0, 0.01, 2) for seed in seeds])
    return {"states": glide(context, actions) + noise[:, None, None]}


@pytest.mark.parametrize("model", [gliding(), gliding(batch_size=3), Model(shaky, stochastic=True)])
def test_a_model_may_overwrite_its_inputs(model):
    log = wp.record(POINTMASS, contexts=12)
    for study in (
        lambda each: wp.evaluate([each, *wp.baselines(log)], log),
        lambda each: wp.evaluate_closed_loop(each, POINTMASS, SMALL, 4, steps=6, controls=["oracle"]),
    ):
        pd.testing.assert_frame_equal(study(vandal(model)).per_context, study(model).per_context)


def test_an_encoder_and_a_frame_distance_may_overwrite_theirs():
    def table(harm):
        def after(value, *inputs):
            harm(*inputs)
            return value

        def still(context, actions, seeds):
            frames = np.broadcast_to(context.frames[:, None, -1:], (*actions.shape[:3], 16, 16, 3)).copy()
            return after({"frames": frames, "latents": frames}, context.frames, context.goal_image)

        declared = {"inputs": ("frames", "goal_image"), "image_size": (16, 16), "goal_distance": True}
        models = [Model(still, name, name, **declared) for name in ("frames", "latents")]
        models[1].encode = lambda frames: after(frames * 1.0, frames)

        def distance(first, second):
            return after(np.abs(first * 1.0 - second).sum(axis=(1, 2, 3)), first, second)

        return wp.evaluate(models, POINTMASS, contexts=3, frame_distance=distance).per_context

    pd.testing.assert_frame_equal(table(wipe), table(lambda *arrays: None))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_policy_may_reuse_its_output_buffer(batch_size):
    policy, buffers = homing(noise=0.5, stochastic=True, batch_size=batch_size), {}

    def reusing(context, seeds):
        buffer = buffers.setdefault(len(seeds), np.empty((len(seeds), 4, 2)))
        buffer[:] = policy.act(context, seeds)
        return buffer

    for study in (
        lambda each: wp.evaluate_closed_loop(gliding(), POINTMASS, PolicyProposals(each), 4, steps=5, controls=()),
        lambda each: wp.evaluate_action_chunks(each, POINTMASS, contexts=4),
    ):
        reused = study(Policy(reusing, stochastic=True, batch_size=batch_size))
        pd.testing.assert_frame_equal(reused.per_context, study(policy).per_context)


def test_settings_may_change_a_policy_in_place():
    class Pusher:
        capabilities = wp.ModelCapabilities("pusher", ("actions",))

        def with_settings(self, size):
            self.size = size
            return self

        def predict_action(self, context, *, seeds):
            return np.tile([self.size, 0], (len(context), 4, 1))

    result = wp.evaluate_action_chunks(Pusher(), POINTMASS, contexts=2, settings=[{"size": 0.25}, {"size": 0.5}])
    assert result.table.action_size.tolist() == [0.25, 0.5]


def test_a_score_that_writes_to_the_states_is_refused():
    def score(states, goal):
        states[..., 0] -= 1
        return states[..., 0]

    with pytest.raises(wp.WamprobeError, match=r"score failed.*read-only"):
        wp.record(POINTMASS, contexts=2, task=wp.TaskSpec(["x", "y"], score=score))


def planned_once(model):
    env = ClosedLoopWrapper(gym.make(POINTMASS), model, SMALL)
    env.reset(seed=0)
    return env.plan()


def on_a_worker(model):
    with ThreadPoolExecutor(1) as pool:
        return wp.evaluate(model, POINTMASS, contexts=3, executor=pool)


@pytest.mark.parametrize(
    "study",
    [planned_once, on_a_worker, lambda model: wp.evaluate_closed_loop(model, POINTMASS, SMALL, 2, steps=2)],
)
def test_two_answers_to_one_query_get_a_warning(study):
    rng = np.random.default_rng(0)

    def dropout(size):
        return Model(lambda c, a, seeds: {"states": glide(c, a) + rng.normal(0, size, a.shape)})

    for model in (dropout(0.01), Model(shaky)):
        with pytest.warns(UserWarning, match="'model' is declared deterministic, but answered one query in two ways"):
            outcome = study(model)
        assert not isinstance(outcome, wp.Result) or "declared deterministic" in repr(outcome)
    by_batch = Model(lambda context, actions, seeds: {"states": glide(context, actions) + 1e-3 * len(context)})
    with warnings.catch_warnings(action="error"):
        for model in (dropout(1e-9), Model(shaky, stochastic=True), by_batch):
            study(model)


def test_a_policy_with_noise_of_its_own_gets_it_too():
    rng = np.random.default_rng(0)
    policy = Policy(lambda context, seeds: rng.uniform(-1, 1, (len(context), 4, 2)))
    with pytest.warns(UserWarning, match="in two ways"):
        wp.evaluate_action_chunks(policy, POINTMASS, contexts=2)
