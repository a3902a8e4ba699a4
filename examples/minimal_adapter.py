"""The smallest adapter class. Copy it, and put your model in `predict_future`.

python examples/minimal_adapter.py
wamprobe-gym evaluate --benchmark pointmass --model examples/minimal_adapter.py:MyModel
"""

import numpy as np

import wamprobe_gym as wp


class MyModel:
    """Believes that PointMass moves 0.15 for a full action, where the truth is 0.25."""

    capabilities = wp.ModelCapabilities(model_id="my-model", outputs=("states",), revision="1")

    def predict_future(self, context, actions, *, seeds):
        # context.state is [B, D] and actions is [B, K, H, A]. The answer is [B, K, H, D]: the state after each action.
        return wp.Prediction(states=context.state[:, None, None] + 0.15 * np.cumsum(actions, axis=2))


if __name__ == "__main__":
    log = wp.record("wamprobe/PointMass-v0", suite="challenge", contexts=200, seed=7)
    print(wp.evaluate([MyModel(), *wp.baselines(log)], log))
