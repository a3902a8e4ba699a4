"""Train a state model on LIBERO transitions, and profile it on other episodes.

The model is two ridge regressions from (robot state, action) to the change of state: one for a free gripper,
and one for a gripper that holds the can. It knows nothing of falling or of collisions, and its profile says
so. It needs LIBERO and its assets (docs/libero.md).

    python examples/libero_state_model.py [--train N] [--test N]
"""

import argparse

import numpy as np

import wamprobe_gym as wp

ENV_ID = "wamprobe/LiberoCFMini-v0"
TASK = {"task": "object-task0"}


def transitions(log):
    """Every step of every branch, as rows of state, action and next state."""
    starts = np.broadcast_to(log.context.state[:, None, None], log.states[:, :, :1].shape)
    before = np.concatenate([starts, log.states[:, :, :-1]], axis=2)
    return [array.reshape(-1, array.shape[-1]) for array in (before, log.actions, log.states)]


def train(log):
    fields = list(log.task.fields)
    robot = [i for i, name in enumerate(fields) if name.startswith(("effector_v", "finger_", "gripper_"))]
    can = [fields.index(f"alphabet_soup_1_{axis}") for axis in "xyz"]
    command = fields.index("gripper_command")

    def holding(states):
        return (np.linalg.norm(states[:, :3] - states[:, can], axis=1) < 0.04) & (states[:, command] > 0)

    def features(states, actions):
        # The gripper's command stops at ±1, so what counts is how far it can still move.
        closing = np.clip(states[:, command] + 0.25 * np.sign(actions[:, 6]), -1, 1) - states[:, command]
        return np.column_stack([states[:, robot], actions[:, :6], closing, np.ones(len(states))])

    states, actions, later = transitions(log)
    inputs, changes, held = features(states, actions), later - states, holding(states)
    free_weights, held_weights = (
        np.linalg.solve(inputs[rows].T @ inputs[rows] + 0.01 * np.eye(inputs.shape[1]), inputs[rows].T @ changes[rows])
        for rows in (~held, held)
    )
    free_weights[:, log.task.groups["object"]] = 0.0

    def step(states, actions):
        inputs = features(states, actions)
        return states + np.where(holding(states)[:, None], inputs @ held_weights, inputs @ free_weights)

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--train", type=int, default=48, help="contexts to train on")
    parser.add_argument("--test", type=int, default=48, help="contexts to evaluate on")
    arguments = parser.parse_args()

    step = train(wp.record(ENV_ID, suite="challenge", contexts=arguments.train, seed=1, env_kwargs=TASK))
    log = wp.record(ENV_ID, suite="challenge", contexts=arguments.test, seed=2, env_kwargs=TASK)
    standing_still = wp.from_step(lambda states, actions: states, model_id="standing-still")
    result = wp.evaluate([wp.from_step(step, model_id="ridge"), standing_still], log)

    shown = [
        "effect_error_effector",
        "effect_error_object",
        "candidate_ranking_pairwise_accuracy",
        "top1_regret",
    ]
    print(result.table[shown].round(3).T.to_string())
    for message in result.findings.query("model_id == 'ridge'").message:
        print(message)


if __name__ == "__main__":
    main()
