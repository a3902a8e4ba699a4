"""Intervals along the horizon, and the trust horizon."""

import numpy as np
from support import BLOCKPUSH, POINTMASS, Model, dynamics, glide, gliding

import wamprobe_gym as wp


def overshooting(per_step, name="model", **declared):
    """Its effects are off by `per_step(context)` times the number of the step."""

    def predict(context, actions, seeds):
        start, steps = context.state[:, None, None], np.arange(1, actions.shape[2] + 1)[:, None]
        return {"states": start + (glide(context, actions) - start) * (1 + per_step(context) * steps)}

    return Model(predict, name, **declared)


def test_the_last_step_within_the_threshold(tmp_path):
    models = [overshooting(lambda context, rate=rate: rate, str(rate)) for rate in (0, 0.07, 0.1, 0.3)]
    result = wp.evaluate(models, POINTMASS, contexts=12, suite="reference", horizon=5)
    horizons = result.trust_horizon.query("group == 'state'")
    assert horizons[["steps", "lower", "upper"]].to_numpy().tolist() == [[5] * 3, [3] * 3, [2] * 3, [0] * 3]
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).trust_horizon.equals(result.trust_horizon)


def test_each_group_has_its_own():
    def frozen(states, actions):
        following = dynamics("BlockPush")(states, actions)
        following[:, 2:4] = states[:, 2:4]
        return following

    horizons = wp.evaluate(wp.from_step(frozen), BLOCKPUSH, contexts=30).trust_horizon.set_index("group")
    assert horizons.steps[["effector", "object"]].tolist() == [6, 0]


def test_a_model_that_blows_up_is_trusted_no_further():
    def predict(context, actions, seeds):
        states = glide(context, actions)
        states[0, :, 2:] = np.inf
        return {"states": states}

    result = wp.evaluate(Model(predict), POINTMASS, contexts=12, suite="reference", non_finite="diverge")
    assert result.trust_horizon.upper.max() <= 2


def test_a_latent_models_horizon_is_marked_as_probed():
    model = wp.from_latent(lambda seen: seen[:, :2], lambda latents, actions: latents + 0.25 * actions)
    horizons = wp.evaluate(model, POINTMASS, contexts=12, suite="reference").trust_horizon
    assert horizons.probed.all()
    assert (horizons.steps == 4).all()


def test_there_is_none_without_steps():
    assert wp.evaluate(gliding(), POINTMASS, contexts=12, by_step=False).trust_horizon.empty


def test_the_intervals_cover_the_population():
    """Starts are uniform on ±0.5, so the rate is uniform on 0 to 0.16, and the error at step h is 0.08 h."""
    model = overshooting(lambda context: 0.16 * (context.state[:, None, None, :1] + 0.5))
    covered, horizons = [], []
    for seed in range(40):
        result = wp.evaluate(model, POINTMASS, contexts=30, suite="reference", seed=seed, resamples=100)
        errors = result.by_step.query("metric == 'effect_error'")
        covered.append((errors.lower <= 0.08 * errors.step) & (0.08 * errors.step <= errors.upper))
        horizons.append(result.trust_horizon.iloc[-1])
        assert (errors.upper - errors.lower < 0.05 * errors.step).all()
    assert np.mean(covered) >= 0.9
    assert np.mean([each.lower <= 3 <= each.upper for each in horizons]) >= 0.95
    assert any(each.lower < each.upper for each in horizons)
