"""A scripted expert behind openpi's protocol solves a LIBERO task through our client."""

import threading

import numpy as np
from libero_support import ENV_ID

import wamprobe_gym as wp
from wamprobe_gym.models.remote.client import connect
from wamprobe_gym.models.remote.server import Server

TASK = {"task": "object-task0", "render_quality": "fast"}
OPEN, CLOSE = -1.0, 1.0
CHUNK = 8


class WaypointExpert:
    """Is told where the can and the basket start. All else it learns from openpi's observations."""

    def __init__(self, can, basket):
        self.seen = []
        up = np.array([0.0, 0.0, 1.0])
        self.waypoints = [
            (can + 0.18 * up, OPEN, 0.01),
            (can + 0.015 * up, OPEN, 0.008),
            (can + 0.015 * up, CLOSE, np.inf),
            (can + 0.25 * up, CLOSE, 0.04),
            (basket + 0.24 * up, CLOSE, 0.02),
            (basket + 0.15 * up, CLOSE, 0.015),
            (basket + 0.15 * up, OPEN, 0.0),
        ]

    def infer(self, observation):
        position = observation["observation/state"][:3]
        target, _, tolerance = self.waypoints[0]
        if self.seen and np.linalg.norm(target - position) < tolerance:
            self.waypoints.pop(0)
        self.seen.append(observation)
        target, gripper, _ = self.waypoints[0]
        # A command of 1 moves the hand about 12 mm a step. The last steps are left for it to stop.
        pace = (target - position) / (0.012 * (CHUNK - 2))
        actions = np.zeros((CHUNK, 7))
        actions[:-2, :3] = pace / max(1.0, *np.abs(pace))
        actions[:, 6] = gripper
        return {"actions": actions}


class Lookout:
    capabilities = wp.ModelCapabilities("lookout", ("actions",))

    def predict_action(self, context, *, seeds):
        self.state = context.state[0]
        return np.zeros((1, CHUNK, 7))


def play(policy, steps):
    return wp.evaluate_closed_loop(
        [policy], ENV_ID, env_kwargs=TASK, episodes=1, seed=0, controls=(), steps=steps, execute_prefix=CHUNK
    )


def test_an_expert_behind_the_protocol_solves_a_task(shared):
    fields, lookout = shared("object-task0").unwrapped.task_spec.fields, Lookout()
    assert play(lookout, CHUNK).table.loc["lookout", "closed_loop_success"] == 0
    expert = WaypointExpert(
        *(lookout.state[fields.index(f"{name}_x") :][:3] for name in ("alphabet_soup_1", "basket_1"))
    )

    server = Server(expert, port=0)
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        result = play(connect(server.url, model_id="expert"), steps=280)
    finally:
        server.shutdown()
        thread.join()
    assert result.table.loc["expert", "closed_loop_success"] == 1

    first = expert.seen[0]
    assert first["prompt"] == "pick up the alphabet soup and place it in the basket"
    # The hand points down, which LIBERO's demonstrations record as half a turn about x, and is open.
    np.testing.assert_allclose(first["observation/state"][3:6], [np.pi, 0, 0], atol=0.15)
    np.testing.assert_allclose(first["observation/state"][6:], [0.04, -0.04], atol=0.003)
    for camera in ("observation/image", "observation/wrist_image"):
        assert (first[camera].shape, first[camera].dtype) == ((224, 224, 3), np.uint8)
        assert np.abs(first[camera] - expert.seen[-1][camera].astype(int)).mean() > 1
