"""The manual's code runs, and the manual covers the product."""

import re
import runpy

import numpy as np
import pytest
import typer
from support import ROOT, Walk

import wamprobe_gym as wp
from wamprobe_gym.cli import build_app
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


def test_the_readmes_command(command):
    line = re.search(r"wamprobe-gym (demo .*)", blocks("README.md", "bash")[1])[1]
    assert command(line)[0] == 0
    assert line in (ROOT / "Makefile").read_text()


def test_the_quick_start(command, tmp_path):
    names = run_blocks("docs/index.md")
    assert names["result"].causes.loc[0, ["cause", "detail"]].tolist() == ["dynamics", "true futures for the object"]
    assert "missed_motion" in set(names["profile"].findings.finding)
    assert names["loop"].table.closed_loop_success[["frozen-block", "oracle-simulator"]].tolist() == [0, 1]
    assert (tmp_path / "runs/frozen-block/predictions.mp4").stat().st_size > 1000


def test_each_kind_of_model(command, tmp_path):
    names = run_blocks("docs/models.md")
    assert set(names["result"].verdicts.loc["latent"]) == {"no fault found"}
    assert names["result"].table.candidate_ranking_pairwise_accuracy["latent"] > 0.99
    assert names["steered"].table.closed_loop_success["recurrent"] == 1
    assert "ignores_action" in set(names["frozen"].findings.finding)
    assert names["loop"].table.closed_loop_success["agent"] == 1
    assert (tmp_path / "agent.mp4").stat().st_size > 1000


def test_bringing_an_agent(command):
    names = run_blocks("docs/agents.md")
    assert names["result"].verdicts.useful["agent"] == "no fault found"
    assert names["result"].controllers.controller.tolist() == ["policy head alone (Actor)", "with search (PlainMPPI)"]
    assert names["greedy"].table.closed_loop_success["agent"] == 1
    assert names["broken"].causes.loc[0, ["cause", "part"]].tolist() == ["policy", "policy head"]


def test_the_page_on_mending(command, tmp_path):
    names = run_blocks("docs/mending.md")
    assert names["result"].causes.cause.tolist() == ["data"]
    assert names["result"].table.closed_loop_success["linear"] == 1
    assert len(np.load(tmp_path / "experience.npz")["actions"]) == len(names["experience"])


def test_bringing_an_env(command):
    names = run_blocks("docs/your-env.md")
    assert "wrong_magnitude" in set(names["plain"].findings.finding)
    assert names["steering"].table.closed_loop_success[["mine", "no-op"]].tolist() == [1, 0]
    assert len(set(names["branches"].returns)) == 3


def test_the_worked_diagnoses_come_out_as_told():
    names, text = run_blocks("docs/diagnosis.md"), (ROOT / "docs/diagnosis.md").read_text()
    results = predictor, value, encoder = [names[name] for name in ("predictor", "value", "encoder")]
    assert [each.causes.cause[0] for each in results] == ["dynamics", "value", "value"]
    for row in (*predictor.causes[:1].itertuples(), *value.causes[:2].itertuples()):
        shares = f"{row.recovered:.2f} | {row.lower:.2f} | {row.upper:.2f}"
        assert f"| {row.cause} | {row.detail} | {shares} | {row.episodes} |" in text
    assert predictor.verdicts.iloc[0].tolist() == ["no fault found", "fails", "fails"]
    assert value.verdicts.iloc[0].tolist() == ["no fault found", "no fault found", "fails"]
    assert {"wrong_future", "wrong_magnitude"} <= set(predictor.findings.finding)
    assert value.findings.empty
    assert encoder.findings.query("finding == 'blind_encoder'").metric.tolist() == ["encoder_sensitivity_object"]
    assert "mend the encoder first" in encoder.causes.message[0]
    assert "mend or replace that value" in value.causes.message[0]

    def figures(result, metrics):
        return [round(result.table[name].iloc[0], 2) for name in metrics.split()]

    ranking = "candidate_ranking_pairwise_accuracy true_future_ranking"
    assert (figures(predictor, ranking), figures(value, ranking)) == ([0.77, 1], [0.77, 0.77])
    assert figures(predictor, "success_lead_kept effect_gain_probed") == [0.05, 0.51]
    assert figures(predictor, "effect_error_probed effect_error_probe_floor") == [0.64, 0]
    assert figures(encoder, "effect_error_object_probed effect_error_object_probe_floor") == [1.47, 1.47]
    assert figures(encoder, "latent_error") == [0]


def test_what_the_manual_says_of_wiring_and_of_harmless_faults():
    swapped = wp.from_step(lambda states, actions: states + 0.25 * actions[:, ::-1], model_id="swapped")
    slow = wp.from_step(lambda states, actions: states + 0.15 * actions, model_id="slow")
    result = wp.diagnose([swapped, slow], "wamprobe/PointMass-v0", episodes=12)
    assert f"`{result.causes.detail[0]}`" in (ROOT / "docs/diagnosis.md").read_text()
    assert result.verdicts.loc["slow"].tolist() == ["no fault found", "fails", "no fault found"]


def test_the_experiments(command, tmp_path):
    names = run_blocks("docs/experiments.md")
    assert names["ranking"].table.index[0] == "speed 0.25"
    assert list(names["robustness"].table.index) == ["unchanged", "late", "slow"]
    assert names["leads"].set_index("metric").upper["effect_error"] < 0
    assert "large & effect\\_error" in (tmp_path / "leads.tex").read_text()
    assert names["policies"].agreement.query("measure == 'regret'").estimate.tolist() == [0, 0]
    assert names["scalars"]["effect_gain"] == pytest.approx(0.61, abs=0.005)
    assert {path.name for path in tmp_path.iterdir()} == {"leads.tex", "runs", "profile.pdf", "prediction.mp4"}


def test_the_shell_and_the_offline_route(command):
    diagnose, record, evaluate = (
        block.split("#")[0].removeprefix("wamprobe-gym") for block in blocks("docs/scaling.md", "bash")
    )
    assert command(diagnose.replace("examples/", f"{ROOT}/examples/"))[0] == 0
    assert command(record)[0] == 0
    run_blocks("docs/scaling.md")
    assert "mine: no fault found" in command(evaluate)[1]


def test_the_page_on_tasks():
    assert run_blocks("docs/environments.md")["envs"].num_envs == 4096


@pytest.mark.parametrize(
    ("page", "names"), [("metrics", list(METRICS)), ("metrics", list(QUESTION_OF)), ("diagnosis", list(QUESTION_OF))]
)
def test_everything_has_its_card(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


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


def test_every_public_name_and_command_is_in_the_manual():
    reference, commands = ((ROOT / f"docs/{page}.md").read_text() for page in ("api", "commands"))
    names = [f"### `{name}`" for module in (wp, wp.models, wp.planners, wp.wrappers) for name in module.__all__]
    assert sorted(line for line in reference.splitlines() if line.startswith("### ")) == sorted(names)
    assert [name for name in typer.main.get_command(build_app()).commands if f"`{name}" not in commands] == []


def test_the_reference_and_the_cards_are_todays():
    """`make docs-assets` writes them."""
    for path, text in runpy.run_path(str(ROOT / "docs/make_reference.py"))["pages"]():
        assert path.read_text() == text
