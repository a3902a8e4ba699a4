"""Heads, and the planners that use them."""

import math

import gymnasium as gym
import numpy as np
import pytest
from agents import DISCOUNT, LINE, Line, agent, policy, step, value
from hypothesis import given
from hypothesis import strategies as st
from support import POINTMASS, Model

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MCTS, MPPI, Actor, Gradient, PlainMPPI, Plan, PolicyProposals
from wamprobe_gym.wrappers import ClosedLoopWrapper


def first_decision(model, env=LINE, planner=None, seed=0, **options):
    wrapped = ClosedLoopWrapper(gym.make(env) if isinstance(env, str) else env, model, planner)
    return wrapped.reset(seed=seed, options=options or None)[0], wrapped.plan()


def played(model, env=LINE, planner=None, episodes=3, **options):
    return wp.evaluate_closed_loop(model, env, planner, episodes, **{"controls": ()} | options)


def homing(states, goal):
    return 4 * (goal - states)


def glider(**heads):
    return wp.from_step(lambda states, actions: states + 0.25 * actions, **heads)


def nearness(states, goal):
    return -np.linalg.norm(states - goal, axis=1)


def believer(**heads):
    def move(belief, actions):
        return step(belief, actions)[0]

    def decode(belief):
        return belief, (np.abs(belief[:, 0]) < 1) * 1.0

    parts = lambda seen: seen, lambda belief, actions, seen: seen, move, decode
    return wp.from_recurrent(*parts, outputs=("latents", "rewards"), discount=DISCOUNT, **heads)


class AgentClass:
    capabilities = wp.ModelCapabilities("class", ("latents", "rewards"), heads=("policy", "value"), discount=DISCOUNT)
    encode, policy, value = staticmethod(lambda seen: seen), staticmethod(policy), staticmethod(value)

    def predict_future(self, context, actions, *, seeds):
        path = context.observation[:, None, None] + np.cumsum(actions - 1, axis=2)[..., None]
        return wp.Prediction(latents=path, rewards=np.abs(path[..., 0]) < 1)


@pytest.mark.parametrize(
    ("model", "env", "planner"),
    [
        (agent(), LINE, "MCTS"),
        (AgentClass(), LINE, "MCTS"),
        (agent(policy=None), LINE, "MCTS"),
        (agent(value=None), LINE, "Actor"),
        (believer(policy=policy, value=value), LINE, "Actor"),
        (glider(policy=homing, value=nearness), POINTMASS, "PlainMPPI"),
        (glider(value=nearness), POINTMASS, "CEM"),
    ],
)
def test_the_heads_choose_a_planner_that_does_the_task(model, env, planner):
    result = played(model, env, episodes=2, keep_trajectories=True, steps=14)
    assert result._run.record.settings["planner"].startswith(f"{planner}(")
    if env == POINTMASS:
        assert result.table.closed_loop_success.item() == 1
    else:
        starts = result.trajectories.query("step == 0").obs_0.abs()
        assert result.per_context.closed_loop_return.tolist() == (15 - np.floor(starts)).tolist()


def searched_by_hand(root, step, policy, value, discount, simulations):
    """PUCT on one tree of plain objects, from the formulas in the MuZero paper's appendix."""

    def node(latent, reward):
        return {"latent": latent, "reward": reward, "visits": 0, "total": 0.0, "children": {}}

    def worth(each):
        return each["reward"] + discount * each["total"] / each["visits"]

    def merit(parent, move):
        child, seen = parent["children"].get(move), parent["visits"]
        bonus = math.sqrt(seen) * (1.25 + math.log((seen + 19653) / 19652)) + 1e-12
        prior = policy(parent["latent"])[0, move]
        if child is None:
            return prior * bonus
        low, high = min(worths), max(worths)
        return prior * bonus / (child["visits"] + 1) + (
            (worth(child) - low) / (high - low) if high > low else worth(child)
        )

    top, worths = node(root[None], 0.0), []
    for _ in range(simulations):
        way = [top]
        while (move := max(range(3), key=lambda each: merit(way[-1], each))) in way[-1]["children"]:
            way.append(way[-1]["children"][move])
        latent, reward = step(way[-1]["latent"], np.array([move]))
        way[-1]["children"][move] = leaf = node(latent, reward[0])
        following = value(latent)[0]
        for each in [leaf, *way[::-1]]:
            each["visits"], each["total"] = each["visits"] + 1, each["total"] + following
            worths.append(worth(each))
            following = each["reward"] + discount * following
    return max(sorted(top["children"]), key=lambda move: top["children"][move]["visits"])


@given(st.integers(0, 10**6))
def test_a_batch_of_trees_chooses_as_one_searched_by_hand(seed):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 3))

    def moved(latents, actions):
        return np.sin(3 * latents + a[actions, None]), np.cos(5 * latents[:, 0] + b[actions])

    def odds(latents):
        return (weights := np.exp(np.sin(latents * c))) / weights.sum(axis=1, keepdims=True)

    def worth(latents):
        return 2 * latents[:, 0]

    model = agent(step=moved, policy=odds, value=worth)
    table = played(model, LINE, MCTS(simulations=15), 4, steps=1, keep_trajectories=True).trajectories
    for (_, start), (_, then) in zip(table[::2].iterrows(), table[1::2].iterrows(), strict=True):
        assert then.action_0 == searched_by_hand(np.array([start.obs_0]), moved, odds, worth, DISCOUNT, 15)


class Fenced(Line):
    """The move toward the end is never legal."""

    def action_masks(self):
        return np.arange(3) != 1 - np.sign(self.x)


@pytest.mark.parametrize("planner", [MCTS(), Actor()])
def test_the_best_legal_move_is_taken(planner):
    leaning = agent(policy=lambda latents: 0.6 * policy(latents) + [0, 0.4, 0] * np.array([1, 0.9, 1]) + 0.04 / 3)
    for seed in range(3):
        assert first_decision(leaning, gym.wrappers.TimeLimit(Fenced(), 9), planner, seed)[1].actions.tolist() == [1]


def test_a_plan_is_worth_its_discounted_rewards_and_its_last_value():
    model = glider(value=lambda states: states[:, 0], discount=0.5)
    _, made = first_decision(model, POINTMASS, CEM(horizon=2), state=[0.0, 0.0], goal=[1.0, 0.0])
    path = 0.25 * made.candidates.cumsum(axis=1)
    first, second = -np.linalg.norm(path - [1, 0], axis=2).T
    np.testing.assert_allclose(made.scores, (first + 1) + 0.5 * (second - first) + 0.25 * path[:, 1, 0], atol=1e-12)


@pytest.mark.parametrize("planner", [CEM(samples=3, iterations=1), MPPI(samples=3, iterations=1)])
def test_the_policy_heads_plan_is_among_the_candidates(planner):
    _, made = first_decision(glider(policy=homing), POINTMASS, planner, state=[0.0, 0.0], goal=[0.6, 0.0])
    np.testing.assert_allclose(made.candidates[2, :4, 0], [1, 1, 0.4, 0], atol=1e-12)


def test_plain_mppi_refits_to_its_weighted_elites():
    planner = PlainMPPI(samples=40, elites=5, policy_samples=0, iterations=2, horizon=2)
    model = glider(value=lambda states: 3 * states[:, 1])

    class Watching:
        horizon = 2

        def plan(self, problem):
            draws, mean, spread = np.random.default_rng(problem.seeds[0]), np.zeros((2, 2)), 2.0
            for _ in range(2):
                plans = (mean + spread * draws.standard_normal((40, 2, 2))).clip(-1, 1)
                best = np.argsort(-(worth := problem.score(plans[None])[0]), kind="stable")[:5]
                weights = np.exp(worth[best] / 2)
                mean = np.average(plans[best], 0, weights)
                spread = np.sqrt(np.average((plans[best] - mean) ** 2, 0, weights)).clip(0.05, 2)
            self.expected = [plans[best[np.argmax(np.log(weights) + draws.gumbel(size=5))], 0], mean[1]]
            return planner.plan(problem)

    np.testing.assert_allclose(first_decision(model, POINTMASS, watching := Watching())[1].actions, watching.expected)


def test_an_encoder_reads_the_last_observations_with_the_actions_that_led_to_them():
    windows = []

    def encode(observations, actions):
        windows.append((observations[0, :, 0].tolist(), actions[0].tolist()))
        return observations[:, -1]

    env = ClosedLoopWrapper(
        gym.make(LINE), agent(encode=encode, inputs=("observations", "actions"), history=3), Actor()
    )
    x, _ = env.reset(seed=1)
    for _ in range(4):
        env.cycle()
    way, move = -np.sign(x[0]), 1 - np.sign(x[0])
    assert windows[0] == ([x[0]] * 3, [0, 0, 0])
    assert windows[1] == ([x[0], x[0], x[0] + way], [0, 0, move])
    assert windows[3] == ([x[0] + way, x[0] + 2 * way, x[0] + 3 * way], [move] * 3)


def test_a_sampling_actor_draws_by_its_probabilities():
    model = agent(policy=lambda latents: np.tile([0.2, 0.0, 0.8], (len(latents), 1)))
    actions = played(model, LINE, Actor(greedy=False), 30, keep_trajectories=True).trajectories.action_0.dropna()
    assert actions.value_counts(normalize=True).to_dict() == pytest.approx({0: 0.2, 2: 0.8}, abs=0.05)


class OneStepAhead:
    """A search of the user's own, which carries nodes as a column of floats."""

    horizon = 1

    def plan(self, problem):
        nodes = problem.root.astype(np.float32)[:, None].repeat(3, axis=0)
        actions = np.tile([0, 1, 2], len(problem.root))
        ahead, rewards, _ = problem.step(nodes, actions)
        worth = (rewards + problem.discount * problem.value(ahead)).reshape(-1, 3)
        return Plan(actions.reshape(-1, 3, 1), worth.argmax(axis=1))


@pytest.mark.parametrize("model", [agent(), AgentClass(), believer(value=value)])
def test_a_planner_of_your_own_goes_step_by_step(model):
    returns = [
        played(each, LINE, planner).table.closed_loop_return.item()
        for each, planner in ((model, OneStepAhead()), (agent(), Actor()))
    ]
    assert returns[0] == returns[1] > 12


def test_a_policy_of_single_steps_acts_inside_the_model_and_its_proposals_differ():
    planner = PolicyProposals(lambda seen: np.clip(4 * (seen[2:] - seen[:2]), -1, 1), horizon=4)
    _, made = first_decision(glider(), POINTMASS, planner, state=[0.0, 0.0], goal=[0.6, 0.0])
    np.testing.assert_allclose(made.candidates[0, :, 0], [1, 1, 0.4, 0], atol=1e-12)
    assert len(np.unique(made.candidates, axis=0)) == 4


def test_search_is_credited_with_what_it_adds_to_a_policy_that_proposes():
    planner = PolicyProposals(lambda seen: np.clip(seen[2:] - seen[:2], -0.05, 0.05), samples=8)
    alone, searching = played(
        glider(), POINTMASS, planner, 6, controls=["policy-alone"], steps=10
    ).controllers.itertuples()
    assert (alone.controller, searching.controller) == ("policy alone", "with search (PolicyProposals)")
    assert searching.gain == pytest.approx(searching.estimate - alone.estimate)
    assert searching.gain_lower > 0


@pytest.mark.parametrize(
    ("model", "env", "planner", "said"),
    [
        (agent(policy=lambda latents: np.log(policy(latents))), LINE, None, "apply a softmax"),
        (
            agent(policy=lambda latents: policy(latents).argmax(1)),
            LINE,
            None,
            r"policy of shape \[3\]; expected \[3, 3\]",
        ),
        (agent(value=lambda latents: policy(latents)), LINE, None, r"values of shape \[3, 3\]; expected \[3\]"),
        (agent(value=lambda latents: value(latents) * np.nan), LINE, None, "non-finite"),
        (agent(policy=None), LINE, Actor(), "needs a policy head"),
        (agent(), LINE, PlainMPPI(), "needs a Box"),
        (glider(), POINTMASS, MCTS(), "needs Discrete actions"),
        (glider(), POINTMASS, Gradient(), "needs a torch model"),
        (Model(dict, heads=["value"]), LINE, None, "has no value method"),
    ],
)
def test_a_mistake_in_the_heads_or_the_planner_is_named(model, env, planner, said):
    with pytest.raises(wp.WamprobeError, match=said):
        played(model, env, planner)


def test_a_discount_needs_a_head():
    with pytest.raises(wp.WamprobeError, match="goes with a policy or a value"):
        glider(discount=0.9)
