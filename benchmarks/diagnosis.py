"""What `diagnose` costs for a small network on BlockPush, against 100 closed-loop episodes of the same network."""

from networks import env_id, model_of, recipes
from timing import compared, interleaved

import wamprobe_gym as wp

ENV = env_id("BlockPush")
SUBJECTS = {
    "that fails": "300-random-relative-32-huber",
    "that succeeds about half the time": "6000-random-relative-32-squared",
    "that controls": "30000-mixed-relative-16-squared",
}


def measure():
    for kind, name in SUBJECTS.items():
        model = model_of(next(each for each in recipes("BlockPush") if each.name == name))
        times = interleaved([lambda m=model: wp.diagnose(m, ENV), lambda m=model: wp.evaluate_closed_loop(m, ENV)], 2)
        yield compared(
            f"`diagnose` of a BlockPush network {kind}, against its 100 closed-loop episodes", *times, "s", 1 / 3
        )
