"""The manual's code runs, and the manual covers the product."""

import re
import runpy

import numpy as np
import pytest
from support import ROOT, Walk

import wamprobe_gym as wp
from wamprobe_gym.evaluators.findings import QUESTION_OF
from wamprobe_gym.evaluators.metric import METRICS
from wamprobe_gym.wrappers import CounterfactualWrapper


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_blocks(*pages):
    names = {}
    for page in pages:
        for block in blocks(page):
            exec(compile(block, page, "exec"), names)
    return names


def test_the_readme(command, capsys):
    run_blocks("README.md")
    quoted = re.search(r'# "\.\.\. (.*)"', blocks("README.md")[0])[1]
    assert quoted in " ".join(capsys.readouterr().out.split())
    line = re.search(r"wamprobe-gym (demo .*)", blocks("README.md", "bash")[1])[1]
    assert command(line)[0] == 0
    assert line in (ROOT / "Makefile").read_text()


def test_the_quick_start(command, tmp_path):
    names = run_blocks("docs/index.md")
    assert len(set(names["branches"].returns)) == 3
    assert names["loop"].table.closed_loop_success[["frozen-block", "oracle-simulator"]].tolist() == [0, 1]
    assert (tmp_path / "runs/frozen-block/predictions.mp4").stat().st_size > 1000


def test_the_manuals_policy_class_plays_and_is_filmed(command, tmp_path):
    class Homing:
        def predict(self, observations, deterministic):
            return (4 * (observations[:, 2:] - observations[:, :2])).clip(-1, 1), None

    names = {"wp": wp, "agent": Homing()}
    exec(next(block for block in blocks("docs/models.md") if "class Agent" in block), names)
    assert names["loop"].table.closed_loop_success["agent"] == 1
    assert (tmp_path / "agent.mp4").stat().st_size > 1000


def test_the_diagnosis_page(command):
    names = run_blocks("docs/diagnosis.md")
    assert f"# {names['result'].causes.detail[0]}" in blocks("docs/diagnosis.md")[0]
    assert names["result"].verdicts.loc["slow"].tolist() == ["no fault found", "fails", "no fault found"]
    assert names["ranking"].table.index[0] == "gain 0.25"


def test_the_offline_route(command):
    record, evaluate = (
        block.split("#")[0].removeprefix("wamprobe-gym") for block in blocks("docs/scaling.md", "bash")[:2]
    )
    assert command(record)[0] == 0
    run_blocks("docs/scaling.md")
    assert "mine: no fault found" in command(evaluate)[1]


@pytest.mark.parametrize(("page", "names"), [("metrics", list(METRICS)), ("findings", list(QUESTION_OF))])
def test_everything_has_its_card(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_goals_page(command):
    names = run_blocks("docs/goals.md")
    assert names["steering"].table.closed_loop_success[["mine", "no-op"]].tolist() == [1, 0]


def test_the_manuals_latent_and_recurrent_models():
    names = {}
    for block in blocks("docs/models.md")[1:3]:
        exec(block, names)
    assert names["result"].table.candidate_ranking_pairwise_accuracy.item() > 0.99
    assert names["loop"].table.closed_loop_success["recurrent"] == 1


def test_the_page_on_latents():
    result = run_blocks("docs/latents.md")["result"]
    found = set(result.findings.metric)
    assert {"encoder_sensitivity_object", "effect_gain_effector_probed"} <= found
    assert result.table.effect_gain_effector_probed.item() == pytest.approx(0.5, abs=0.01)


def test_the_studies_for_a_paper(command, tmp_path):
    names = run_blocks("docs/papers.md")
    assert list(names["robustness"].table.index) == ["unchanged", "late", "slow"]
    assert names["leads"].set_index("metric").upper["effect_error"] < 0
    assert "large & effect\\_error" in (tmp_path / "leads.tex").read_text()
    assert names["ranking"].agreement.query("measure == 'regret'").estimate.tolist() == [0, 0]


def test_the_page_on_reports(command, tmp_path):
    assert run_blocks("docs/reports.md")["scalars"]["effect_gain"] == pytest.approx(0.61, abs=0.005)
    assert {path.name for path in tmp_path.iterdir()} == {"profile.pdf", "prediction.mp4"}


def test_the_worked_numbers_are_what_the_metrics_give():
    class Line(Walk):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = 0.0
            return np.zeros(1), {}

        def step(self, action):
            self.x += 12 * float(action[0])
            return np.array([self.x]), 0.0, False, False, {}

    task = wp.TaskSpec(["x"], noop=[0], score=lambda states, goal: -np.abs(states[..., 0] - 5))
    env = CounterfactualWrapper(Line(), task=task)
    env.reset(seed=0)
    env.fork(np.reshape([0, 1 / 3, 1], (3, 1, 1)))
    row = wp.evaluate(wp.from_step(lambda s, a: np.interp(a, [0, 1 / 3, 1], [0, 3, 5])), env.log).table.iloc[0]
    metrics = (
        "effect_gain effect_error action_dependence branch_retrieval candidate_ranking_pairwise_accuracy top1_regret"
    )
    worked = re.findall(r"\*\*(\d\.\d\d)\*\*", (ROOT / "docs/metrics.md").read_text())
    assert worked == [f"{row[name]:.2f}" for name in metrics.split()]


def test_the_reference_and_the_cards_are_todays():
    """`make docs-assets` writes them."""
    for path, text in runpy.run_path(str(ROOT / "docs/make_reference.py"))["pages"]():
        assert path.read_text() == text
