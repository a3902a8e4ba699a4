"""`mend`, on PointMass, where an action moves the point by a quarter of itself."""

import gymnasium as gym
import numpy as np
import pytest
from support import POINTMASS, Walk

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting

SMALL = {"planner": RandomShooting(samples=48, horizon=1), "episodes": 20, "steps": 14, "progress": False}
ALONG_X = np.array([[1.0, 0.0]]), np.array([[0.25, 0.0]])


def moving_by(weights):
    return wp.from_step(lambda states, actions: states + actions @ weights, "linear")


def with_extra(extra):
    new = extra.transitions()
    return np.r_[ALONG_X[0], new["actions"]], np.r_[ALONG_X[1], new["next_states"] - new["states"]]


def least_squares(extra):
    return moving_by(np.linalg.lstsq(*with_extra(extra))[0])


def mended(train, budget=1000, **more):
    return wp.mend(train, POINTMASS, budget, **SMALL | more)


def success_of(model):
    return wp.evaluate_closed_loop(
        model, POINTMASS, SMALL["planner"], 20, 5, controls=()
    ).table.closed_loop_success.item()


def test_data_that_was_missing_mends_it(tmp_path):
    given = []
    result = mended(
        lambda extra: given.append((extra.name, extra.transitions()["actions"].shape)) or least_squares(extra)
    )
    remedies, success = result.remedies.set_index("remedy"), result.table.closed_loop_success
    assert [name for name, _ in given] == ["round-0", "control", "round-1", "control"]
    assert [shape for _, shape in given] == [(0, 2), (0, 2), (100, 2), (100, 2)]
    assert success["before-mending"] <= 0.2 < 0.9 <= success["linear"]
    assert success_of(result.model) >= 0.9
    assert result.verdicts.useful["linear"] == "no fault found"
    assert result.causes.loc[0, ["model_id", "cause"]].tolist() == ["linear", "data"]
    assert "more data, of either kind" in result.causes.detail[0]
    assert remedies.gain["own control"] == pytest.approx(success["linear"] - success["before-mending"])
    assert remedies.lower["own control"] > 0.5
    assert remedies.simulator_steps.tolist() == [100, 100, 0]
    assert result.rounds[["simulator_steps", "is_best"]].values.tolist() == [[0, False], [100, True]]
    result.save(tmp_path)
    loaded = wp.Result.load(tmp_path)
    assert (loaded.kind, str(loaded)) == ("mending", str(result))
    assert loaded.remedies.equals(result.remedies)
    assert "Success after each round" in (tmp_path / "report.html").read_text()
    with pytest.raises(wp.WamprobeError, match="just returned"):
        _ = loaded.model


def test_no_data_comes_from_the_starts_that_the_gain_is_measured_on():
    seeds = set()
    result = mended(lambda extra: seeds.update(extra.transitions()["seed"]) or least_squares(extra))
    alike = wp.evaluate_closed_loop(result.model, POINTMASS, SMALL["planner"], 20, steps=14, keep_trajectories=True)
    assert result.fingerprint == alike.fingerprint
    assert result.table.closed_loop_return["linear"] == alike.table.closed_loop_return["linear"]
    assert len(seeds) > 10
    assert not seeds & set(alike._run.trajectories.seeds)


def test_a_model_that_cannot_fit_gets_capacity():
    def one_number(extra):  # it can't move along y, whatever it is shown
        actions, moves = with_extra(extra)
        return moving_by(np.diag([np.linalg.lstsq(actions[:, :1], moves[:, 0])[0][0], 0]))

    result = mended(one_number)
    assert result.causes.cause.tolist() == ["capacity"]
    assert "stays wrong on the very transitions" in result.causes.message[0]
    assert result.rounds.simulator_steps.max() < 1000


def test_a_model_that_fits_and_still_fails_gets_no_cause():
    def badly_valued(extra):
        weights = np.linalg.lstsq(*with_extra(extra))[0]
        return wp.from_latent(
            lambda seen: seen[:, :2],
            lambda at, actions: at + actions @ weights,
            score=lambda future, goal: -abs(future.latents[:, -1, 0]),
        )

    result = mended(badly_valued)
    assert result.causes.empty
    assert "can't tell whether it lacks data or capacity" in " ".join(str(result).split())


def test_a_train_that_never_looks_at_its_data_is_told_so():
    result = mended(lambda extra: moving_by(np.diag([0.25, 0])))
    assert result.causes.empty
    assert result.remedies.gain.tolist() == [0, 0, 0]
    assert "never looked into" in " ".join(str(result).split())


def test_luck_in_training_is_seldom_taken_for_a_gain():
    def credited(seed):
        rng = np.random.default_rng(seed)

        def lucky(extra):
            extra.transitions()
            angle = rng.uniform(0, 2)  # by which it thinks that its actions are turned
            return moving_by(0.25 * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]))

        result = mended(lucky, 40, seed=seed, episodes=12, steps=8, resamples=100)
        return result.rounds.estimate.max() - result.rounds.estimate[0] > 0.4, "data" in set(result.causes.cause)

    looked_like_one, taken_for_one = np.sum([credited(seed) for seed in range(20)], axis=0)
    assert looked_like_one >= 5
    assert taken_for_one <= 1


def test_a_real_gain_shows_through_that_luck():
    rng = np.random.default_rng(0)
    result = mended(
        lambda extra: moving_by(np.linalg.lstsq(*with_extra(extra))[0] + rng.normal(0, 0.002, (2, 2)) * [1, 0])
    )
    assert result.causes.cause.tolist() == ["data"]
    assert result.remedies.trainings.tolist() == [3, 2, 4]
    own, _, nothing = result.remedies.itertuples()
    assert own.gain == pytest.approx(own.estimate - nothing.estimate)
    assert nothing.gain == pytest.approx(nothing.estimate - result.table.closed_loop_success["before-mending"])


class OneNetwork:
    """It goes on training the weights that it has."""

    def __init__(self, learns_anyway):
        self.weights, self.learns_anyway = np.diag([0.25, -0.35 if learns_anyway else 0]), learns_anyway

    def __call__(self, extra):
        found = np.linalg.lstsq(*with_extra(extra))[0]
        self.weights[:] = self.weights + np.diag([0, 0.15]) if self.learns_anyway else self.weights + found * [0, 1]
        return moving_by(self.weights)


def test_going_on_training_is_not_taken_for_a_gain_by_data():
    result = mended(OneNetwork(learns_anyway=True))
    remedies = result.remedies.set_index("remedy")
    assert success_of(result.model) >= 0.9
    assert result.causes.empty
    assert remedies.gain["own control"] == 0 < remedies.lower["no new data"]
    assert "Train it for longer" in str(result)


def test_the_controls_of_one_network_never_see_the_data_and_leave_it_alone():
    train = OneNetwork(learns_anyway=False)
    result = mended(train)
    assert result.causes.cause.tolist() == ["data"]
    assert result.remedies.set_index("remedy").gain["no new data"] == 0
    assert train.weights[1, 1] == pytest.approx(0.25, abs=0.03)


def test_the_best_model_outlives_later_training():
    weights, speeds = np.diag([0.25, 0.0]), iter([0.0, 0.0, 0.25, -0.25, -0.25, -0.25, -0.25])

    def spoiling(extra):
        weights[:] = np.diag([0.25, next(speeds, -0.25)])
        return wp.from_step(lambda states, actions: states + actions @ weights + [0, 0.1] * (states[:, 1:] > 0.5))

    result = mended(spoiling)
    assert weights[1, 1] < 0
    assert result.rounds.is_best.tolist()[:3] == [False, True, False]
    assert success_of(result.model) > 0.4


WEIGHTS = np.diag([0.25, 0.0])


def training_a_global(extra):
    WEIGHTS[:] += np.linalg.lstsq(*with_extra(extra))[0] * [0, 1]
    return moving_by(WEIGHTS)


def test_a_network_in_a_global_is_copied_too_and_no_class_is_touched():
    method = OneNetwork.__call__
    assert mended(training_a_global).causes.cause.tolist() == ["data"]
    assert WEIGHTS[1, 1] == pytest.approx(0.25, abs=0.03)
    mended(OneNetwork(learns_anyway=False))
    assert OneNetwork.__call__ is method


def test_state_that_cannot_be_copied_credits_nothing():
    train = OneNetwork(learns_anyway=False)
    train.log = (each for each in ())
    result = mended(train)
    assert success_of(result.model) >= 0.9
    assert result.causes.empty
    assert result.remedies.remedy.tolist() == ["own control"]
    assert "controls couldn't be trained" in " ".join(str(result).split())


class Slow:
    """It needs 400 transitions, and stops once with `error` when it gets more than `stops_after`."""

    def __init__(self, error=None, stops_after=0):
        self.error, self.stops_after, self.sizes = error, stops_after, []

    def __call__(self, extra):
        self.sizes.append(len(extra))
        if self.error and len(extra) > self.stops_after:
            error, self.error = self.error, None
            raise error
        drift = max(400 - len(extra.transitions()["actions"]), 0) / 800
        return wp.from_step(lambda states, actions: states + 0.25 * actions + [0, drift])


def test_finished_rounds_are_kept_when_train_raises():
    with pytest.raises(wp.ModelError, match=r"train failed on \d+ new transitions: OSError: disk full") as raised:
        mended(Slow(OSError("disk full"), 300))
    result = raised.value.result
    assert isinstance(raised.value.__cause__, OSError)
    assert result.rounds.simulator_steps.tolist() == [0, 100, 250]
    assert (result.causes.empty, result.is_complete) == (True, False)
    assert result.table.closed_loop_return["model"] > result.table.closed_loop_return["before-mending"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError()])
def test_the_same_call_goes_on_from_the_last_round(error):
    whole, train = mended(unbroken := Slow()), Slow(error, 300)
    with pytest.raises((KeyboardInterrupt, wp.ModelError)):
        mended(train)
    del train.sizes[:]
    resumed = mended(train)
    assert resumed.rounds.equals(whole.rounds)
    assert resumed.remedies.equals(whole.remedies)
    assert train.sizes == [size for size in unbroken.sizes if not 0 < size <= 300]


class Stumbling:
    """One network, which gets a little better with each call that has data."""

    calls_until_it_fails = 0

    def __init__(self):
        self.drift = np.array([0, 0.45])

    def __call__(self, extra):
        Stumbling.calls_until_it_fails -= 1
        if not Stumbling.calls_until_it_fails:
            raise MemoryError
        self.drift[1] -= 0.15 * bool(len(extra.transitions()["actions"]))
        return wp.from_step(lambda states, actions: states + 0.25 * actions + self.drift)


def test_one_network_goes_on_too_and_keeps_its_first_model():
    whole, train = mended(Stumbling()), Stumbling()
    Stumbling.calls_until_it_fails = 4
    with pytest.raises(wp.ModelError):
        mended(train)
    resumed = mended(train)
    assert len(whole.rounds) == 4
    assert resumed.rounds.equals(whole.rounds)
    assert resumed.table.equals(whole.table)
    assert resumed.remedies.equals(whole.remedies)


def test_random_play_that_alone_helps_is_the_cause():
    def needing_variety(extra):  # its own episodes soon stand still at a wall
        new = extra.transitions()
        is_varied = extra and (np.abs(new["next_states"] - new["states"]).min(axis=1) > 0).mean() > 0.8
        return moving_by(np.eye(2) * (0.25 if is_varied else -0.25))

    result = mended(needing_variety)
    assert result.causes.loc[0, ["cause", "detail"]].tolist() == ["data", "more varied data"]
    assert result.causes.recovered[0] > 0.8


def test_another_train_doesnt_take_up_those_rounds():
    with pytest.raises(KeyboardInterrupt):
        mended(Slow(KeyboardInterrupt(), 300))
    assert mended(least_squares).rounds.simulator_steps.tolist() == [0, 100]


def test_a_model_that_controls_needs_no_data():
    result = mended(lambda extra: moving_by(0.25 * np.eye(2)))
    assert (len(result.rounds), len(result.remedies), len(result.causes)) == (1, 0, 0)
    assert "no data was collected" in " ".join(str(result).split())


def test_an_env_of_your_own_goes_by_return():
    def train(extra):
        new = extra.transitions()
        gain = np.linalg.lstsq(new["actions"], new["next_states"] - new["states"])[0] if extra else np.array([[-0.1]])
        return wp.from_step(
            lambda at, actions: (later := at + actions @ gain, -np.abs(later[:, 0])), outputs=("states", "rewards")
        )

    class Home(Walk):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, -abs(self.x), *rest

    result = wp.mend(train, gym.wrappers.TimeLimit(Home(), 10), 300, planner=RandomShooting(samples=8, horizon=1))
    assert result.causes.cause.tolist() == ["data"]
    assert set(result.remedies.outcome) == {"return"}


@pytest.mark.parametrize(
    ("train", "more", "message"),
    [
        (moving_by(np.eye(2)), {}, "train is a function"),
        (lambda extra: None, {}, "train failed.*NoneType is not a model"),
        (least_squares, {"budget": 0}, "budget must be"),
        (
            lambda extra: (
                wp.from_step(lambda at, _: (at, at[:, 0]), outputs=("states", "rewards"))
                if extra
                else least_squares(extra)
            ),
            {},
            "another outputs",
        ),
    ],
)
def test_bad_input_is_named(train, more, message):
    with pytest.raises(wp.WamprobeError, match=message):
        mended(train, **more)


def test_the_command(command, tmp_path):
    status, printed, _ = command(
        f"mend --benchmark pointmass --train {__file__}:least_squares --budget 500 --episodes 12"
    )
    assert (status, "Cause: data" in " ".join(printed.split())) == (0, True)
    assert wp.Result.load(tmp_path / "runs/mend").causes.cause.tolist() == ["data"]
