"""The last release's documented examples still run, and no released fixture was changed. Git's history tells."""

import re
import subprocess

import pytest
from support import ROOT

RELEASES = {"0.1.0": "9aedeb8", "0.2.0": "ad8ac48"}
LAST = list(RELEASES.values())[-1]


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", git("show", f"{LAST}:{page}"), re.DOTALL)


def run_examples(page, which=slice(None)):
    names, chosen = {}, blocks(page, "python")[which]
    assert chosen
    for block in chosen:
        exec(compile(block, page, "exec"), names)
    return names


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_no_released_fixture_was_changed_or_removed(commit):
    assert git("diff", "--name-only", "--no-renames", "--diff-filter=a", commit, "--", "tests/fixtures") == ""


def test_the_readme(command, capsys):
    run_examples("README.md")
    assert re.search(r'# "\.\.\. (.*)"', blocks("README.md", "python")[0])[1] in " ".join(
        capsys.readouterr().out.split()
    )
    assert command(re.search(r"wamprobe-gym (demo .*)", blocks("README.md", "bash")[1])[1])[0] == 0


def test_the_quick_start(command):
    assert run_examples("docs/index.md")["loop"].table.closed_loop_success["oracle-simulator"] == 1


def test_diagnosing_and_ranking(command):
    names = run_examples("docs/diagnosis.md")
    assert f"# {names['result'].causes.detail[0]}" in blocks("docs/diagnosis.md", "python")[0]
    assert names["ranking"].table.index[0] == "gain 0.25"


def test_latent_and_recurrent_models(command):
    assert run_examples("docs/models.md", slice(1, 3))["loop"].table.closed_loop_success["recurrent"] == 1
    assert run_examples("docs/latents.md")["result"].table.effect_gain_effector_probed.item() == pytest.approx(
        0.5, abs=0.01
    )


def test_goals(command):
    assert run_examples("docs/goals.md")["steering"].table.closed_loop_success["mine"] == 1


def test_the_studies_for_a_paper(command):
    assert list(run_examples("docs/papers.md")["robustness"].table.index) == ["unchanged", "late", "slow"]


def test_figures_and_videos(command, tmp_path):
    run_examples("docs/reports.md")
    assert {path.name for path in tmp_path.iterdir()} == {"profile.pdf", "prediction.mp4"}


def test_offline_predictions(command):
    record, evaluate = (
        each.split("#")[0].removeprefix("wamprobe-gym") for each in blocks("docs/scaling.md", "bash")[:2]
    )
    assert command(record)[0] == 0
    run_examples("docs/scaling.md")
    assert "mine: no fault found" in command(evaluate)[1]
