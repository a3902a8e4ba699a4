"""The real openpi-client against `wamprobe-gym serve`.

It pins NumPy below 2, so it runs in an environment of its own, whose interpreter OPENPI_PYTHON names:
`pip install openpi-client==0.1.2 typing_extensions`. It imports the second without declaring it.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from wamprobe_gym.models.adapters.libero_inputs import mirrored

MODELS = """
import numpy as np
import wamprobe_gym as wp

class Policy:
    capabilities = wp.ModelCapabilities("policy", "actions", inputs="frames", cameras=("agentview", "wrist"))

    def predict_action(self, context, *, seeds):
        corners = context.frames[0, 0, 0, [0, -1], 0]
        action = [*context.state[0, :3], *corners, len(context.instruction[0]), -1]
        return np.tile(np.float32(action), (1, 5, 1))

policy = Policy()
drift = wp.from_step(lambda states, actions: states + 0.25 * actions, model_id="drift")
"""
PRELUDE = """
import json, sys
import numpy as np
from openpi_client import image_tools
from openpi_client.websocket_client_policy import WebsocketClientPolicy

def client(key="s3cret"):
    return WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key=key)

observation = {
    "observation/image": np.full((224, 224, 3), 7, np.uint8),
    "observation/wrist_image": np.full((224, 224, 3), 9, np.uint8),
    "observation/state": np.array([0.5, -0.25, 1, 3, 0, 0, 0.04, -0.04]),
    "prompt": "lift",
}
"""


def peer(script, argument):
    if not os.environ.get("OPENPI_PYTHON"):
        pytest.fail("set OPENPI_PYTHON to the Python of an environment that has openpi-client")
    command = [os.environ["OPENPI_PYTHON"], "-c", PRELUDE + script, str(argument)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | {"no_proxy": "*"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def served(folder, name):
    (folder / "served_models.py").write_text(MODELS)
    command = [
        sys.executable,
        "-m",
        "wamprobe_gym",
        "serve",
        "--model",
        f"served_models.py:{name}",
        "--port",
        "0",
    ]
    environment = os.environ | {"WAMPROBE_API_KEY": "s3cret"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.kill()


def test_it_gets_actions_errors_and_refusals(tmp_path):
    script = """
policy = client()
actions = policy.infer(observation)["actions"]
seen = {"dtype": str(actions.dtype), "actions": actions.tolist()}
for name, attempt in (("error", lambda: policy.infer({})), ("refusal", lambda: client("wrong"))):
    try:
        attempt()
    except Exception as error:
        seen[name] = str(error)
print(json.dumps(seen))
"""
    with served(tmp_path, "policy") as port:
        seen = peer(script, port)
    assert (seen["dtype"], seen["actions"]) == ("float32", [[0.5, -0.25, 1, 7, 9, 4, -1]] * 5)
    assert "KeyError: 'observation/image'" in seen["error"]
    assert "401" in seen["refusal"]


def test_it_can_ask_a_world_model_for_futures(tmp_path):
    script = """
model = client()
states = np.array([[[1.0, 2.0]]])
context = dict(ids=np.array(["a"]), states=states, observations=states, actions=np.zeros((1, 0, 2)))
context.update(elapsed=np.array([0]), goal=np.zeros((1, 0)), instruction=np.array([""]))
request = {"wamprobe/method": "predict_future", "context": context}
reply = model.infer(dict(request, actions=np.ones((1, 1, 2, 2)), seeds=np.array([0])))
declared = model.get_server_metadata()["wamprobe"]["capabilities"]
print(json.dumps([declared["model_id"], reply["states"].tolist()]))
"""
    with served(tmp_path, "drift") as port:
        assert peer(script, port) == ["drift", [[[[1.25, 2.25], [1.5, 2.5]]]]]


def test_our_images_are_the_ones_that_it_prepares(tmp_path):
    raw = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    np.save(tmp_path / "raw.npy", raw)
    script = """
turned = np.ascontiguousarray(np.load(sys.argv[1])[::-1, ::-1])
print(json.dumps(image_tools.resize_with_pad(turned, 224, 224).tolist()))
"""
    assert mirrored(raw[::-1], (224, 224)).tolist() == peer(script, tmp_path / "raw.npy")
