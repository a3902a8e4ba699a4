"""Methods over training seeds, and tables for a paper."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import HOSTILE, POINTMASS, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.evaluators.methods import Method, Score, half_width, probability_of_improvement
from wamprobe_gym.evaluators.metric import METRICS

SPEEDS = {"near": (0.24, 0.23, 0.255, 0.21, 0.2), "far": (0.1, 0.22, 0.15, 0.12, 0.05)}
METHODS = {name: [f"{name}-{seed}" for seed in range(5)] for name in SPEEDS}


def evaluated(names=SPEEDS, speed=0.25, seed=0):
    models = [gliding(own, f"{name}-{number}") for name in names for number, own in enumerate(SPEEDS[name])]
    return wp.evaluate(
        models,
        POINTMASS,
        contexts=12,
        suite="reference",
        seed=seed,
        by_step=False,
        env_kwargs={"physics": {"speed": speed}},
    )


@pytest.fixture(scope="module")
def result():
    return evaluated()


def rows(table, metric="effect_error"):
    return table[table.metric == metric].set_index("method")


def errors(name, speed=0.25):
    return np.abs(np.array(SPEEDS[name]) / speed - 1)


def test_where_contexts_agree_the_intervals_are_students_and_welchs(result):
    table = result.across(METHODS)
    assert list(table.columns[:5]) == ["method", "metric", "estimate", "lower", "upper"]
    own = rows(table).loc["far"]
    assert (own.estimate, own.seeds) == (pytest.approx(errors("far").mean()), 5)
    assert (own.lower, own.upper) == pytest.approx(stats.ttest_1samp(errors("far"), 0).confidence_interval())
    lead = rows(result.across(METHODS, against="far")).loc["near"]
    assert (lead.lower, lead.upper) == pytest.approx(
        stats.ttest_ind(errors("near"), errors("far"), equal_var=False).confidence_interval()
    )
    assert lead.improvement == pytest.approx(stats.mannwhitneyu(errors("far"), errors("near")).statistic / 25)
    assert lead.improvement_lower < lead.improvement < lead.improvement_upper


def test_tasks_are_pooled_as_rliable_pools_them(result):
    other = evaluated(speed=0.2)
    matrices = {name: np.stack([errors(name, speed) for speed in (0.25, 0.2)], axis=1) for name in SPEEDS}
    mean, iqm = (
        rows(result.across(METHODS, others=[other], aggregate=each)).estimate["far"] for each in ("mean", "iqm")
    )
    assert (mean, iqm) == pytest.approx((matrices["far"].mean(), stats.trim_mean(matrices["far"], 0.25, axis=None)))
    by_task = stats.mannwhitneyu(matrices["far"].round(9), matrices["near"].round(9)).statistic / 25
    assert rows(result.across(METHODS, against="far", others=other)).improvement["near"] == pytest.approx(
        by_task.mean()
    )


def test_seeds_from_separate_results_equal_those_from_one(result, tmp_path):
    evaluated(["far"]).save(tmp_path)
    apart = evaluated(["near"]).across(METHODS, against="far", others=[wp.Result.load(tmp_path)])
    pd.testing.assert_frame_equal(apart, result.across(METHODS, against="far"), atol=1e-9)


def test_one_seed_cannot_speak_for_its_method(result):
    with pytest.warns(UserWarning, match="lone gets no interval, since one seed can't speak for the method"):
        own = rows(result.across({"lone": ["far-0"], "near": METHODS["near"]}))
    assert own.lower.isna().tolist() == [True, False]
    assert "can't speak" in own.note["lone"]


def test_success_in_every_episode_is_not_certain():
    loop = wp.evaluate_closed_loop([homing(1, model_id=name) for name in "abc"], POINTMASS, episodes=10, controls=())
    own = rows(loop.across({"homing": list("abc")}), "closed_loop_success").iloc[0]
    assert (own.lower, own.upper) == pytest.approx(stats.binomtest(10, 10).proportion_ci(method="wilson"))


def simulated(random, contexts, seeds, spread, trim=0.0, draw=lambda random, size: random.normal(size=size)):
    """Each score is the sum of its seed's, its context's and their own luck, and has a mean of 0."""
    scores = []
    for task, shared in enumerate(contexts):
        values = shared + spread * draw(random, (seeds, 1)) + random.normal(size=(seeds, len(shared)))
        for seed, own in enumerate(values):
            scores.append(Score(task, str(seed), own.mean(), str(task), (own.sum() - own) / (len(own) - 1)))
    return Method(scores, trim)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(
    ("spread", "tasks", "trim"), [(0, 1, 0), (0.3, 1, 0), (3, 1, 0), (1, 3, 0), (1, 1, 0.25), (1, 3, 0.25)]
)
def test_coverage_and_false_differences(seeds, spread, tasks, trim):
    random, covered, different = np.random.default_rng(0), [], []
    for _ in range(400):
        contexts = 2 * random.normal(size=(tasks, 30))
        first, second = (simulated(random, contexts, seeds, spread, trim) for _ in range(2))
        covered.append(abs(first.estimate) <= half_width(first))
        different.append(abs(first.estimate - second.estimate) > half_width(first, second))
    assert np.mean(covered) >= 0.9
    assert np.mean(different) <= 0.08


def test_a_real_lead_is_seen_though_the_contexts_vary_far_more():
    random = np.random.default_rng(0)
    contexts = 20 * random.normal(size=(1, 30))
    assert half_width(*(simulated(random, contexts, 5, 0.1) for _ in range(2))) < 1


def test_three_wins_of_three_are_not_certain():
    ours, theirs = (
        Method([Score(0, str(each), each, "", np.zeros(2)) for each in own], 0) for own in ((4, 5, 6), (1, 2, 3))
    )
    estimate, lower, _ = probability_of_improvement(METRICS["closed_loop_return"], ours, theirs)
    assert (estimate, lower < 0.5) == (1, True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda result: result.across({"a": ["near-9"]}), "unknown model"),
        (lambda result: result.across({"a": ["near-0", "near-0"]}), "comes twice"),
        (lambda result: result.across(METHODS, others=[result]), "comes twice"),
        (lambda result: result.across(METHODS, others=[evaluated(["far"], 0.2)]), "'near' has no seed for"),
        (lambda result: result.across(METHODS, against="none"), "unknown method"),
        (
            lambda result: result.across({"a": ["far-0", "far-1"], "b": ["far-1", "far-2"]}, against="b"),
            "seed of two methods",
        ),
        (lambda result: result.across(["near-0"]), "must be a dict"),
        (lambda result: result.across({"a": []}), "has no seed"),
    ],
)
def test_what_would_mislead_is_refused(result, call, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        call(result)


def test_latex_keeps_text_as_text(tmp_path):
    table = pd.DataFrame(
        {"a_b": [1.5e-7, -12.345, np.nan, 250.0]},
        pd.Index([r"\input{x} 5% & $y^2$", "[b]~#", "a--b", "c\nd"], name="method"),
    )
    assert wp.export_table(table, tmp_path / "table.tex").read_text().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"method & a\_b \\",
        r"\midrule",
        r"\textbackslash{}input\{x\} 5\% \& \$y\textasciicircum{}2\$ & $1.50 \times 10^{-7}$ \\",
        r"{[}b]\textasciitilde{}\# & $-12.3$ \\",
        r"a-{}-{}b & -- \\",
        r"c d & $250$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_csv_keeps_text_as_text_and_numbers_whole(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@x", 'a,"b"\rc', HOSTILE], "value": [-0.1234567890123, 1, 2, 3]})
    read = pd.read_csv(wp.export_table(table, tmp_path / "table.csv"))
    assert read["'=name"].tolist() == ["'=1+1", "'@x", 'a,"b"\rc', HOSTILE]
    assert read.value.tolist() == table.value.tolist()


def test_the_command(command, result):
    result.save("run")
    status, out, _ = command(
        "across run --method near=near-0,near-1 --method far=far-0,far-2 --against far "
        "--metric effect_error --output t.csv"
    )
    assert (status, "improvement" in out) == (0, True)
    assert pd.read_csv("t.csv").estimate.tolist() == pytest.approx([0.06 - 0.5])


def test_row_labels_with_no_name_are_kept_and_counts_have_no_decimals(tmp_path):
    table = pd.DataFrame({"steps": [4.0, np.nan]}, ["near", "far"])
    assert wp.export_table(table, tmp_path / "t.tex").read_text().splitlines()[4:6] == [
        r"near & $4$ \\",
        r"far & -- \\",
    ]
    assert list(pd.read_csv(wp.export_table(table.reset_index(drop=True), tmp_path / "t.csv"))) == ["steps"]
