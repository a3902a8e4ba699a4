"""Every stored fixture opens with the values and findings that it was stored with."""

import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from support import FIXTURES

import wamprobe_gym as wp
from wamprobe_gym.models import from_predictions
from wamprobe_gym.results.comparison import Comparison

V1 = FIXTURES / "v1"
RUNS = sorted(path.parent for path in FIXTURES.glob("v*/*/summary.json"))
LOGS = sorted(path.parent for path in FIXTURES.glob("v*/*/manifest.json"))


def label(path):
    return f"{path.parent.name}/{path.name}"


def records(table):
    return table.astype(object).where(table.notna(), None).to_dict("records")


def holds(table, stored):
    """Whether the table has the stored rows. It may have further columns."""
    return len(table) == len(stored) and all(
        row.items() >= expected.items() for row, expected in zip(records(table), stored, strict=True)
    )


@pytest.mark.parametrize("folder", RUNS, ids=label)
def test_a_run_opens_as_it_was_stored(folder, tmp_path):
    summary = json.loads((folder / "summary.json").read_text())
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    wp.Result.load(folder).save(tmp_path)
    for result in map(wp.Result.load, (folder, tmp_path)):
        assert holds(result.findings, [{name: each[name] for name in result.findings} for each in summary["findings"]])
        assert holds(result.intervals, summary["intervals"])
        assert holds(result.skipped, summary["run"]["skipped"])
        assert holds(result.per_context, [{"context_id": row["context_id"], **row["metrics"]} for row in rows])
        assert result.fingerprint == summary["fingerprint"]
        study = summary["run"].get("study", summary["run"])
        for name in ("causes", "changes", "agreement", "budget_sweep", "offline_correlation"):
            assert holds(getattr(result, name), study.get(name, []))
        assert holds(result.table.reset_index()[: len(study.get("standings", []))], study.get("standings", []))
        assert result.kind == study["kind"]
    # All but a note that opened a report, which is worded anew from the record.
    again = json.loads((tmp_path / "summary.json").read_text())
    assert again["notes"] == summary["notes"][summary["version"] < 3 and study["kind"] in ("ranking", "robustness") :]
    assert (again["verdicts"], again["reasons"]) == (summary["verdicts"], summary.get("reasons", {}))


@pytest.mark.filterwarnings("ignore:.*recorded under MuJoCo")
@pytest.mark.parametrize("folder", LOGS, ids=label)
def test_a_log_opens_as_it_was_stored(folder):
    log = wp.BranchLog.load(folder)
    inputs, truth = (np.load(folder / half / "000000-000.npz") for half in ("inputs", "truth"))
    found = [log.ids, log.actions, log.context.states, log.context.goal]
    found += [log.episodes, log.phases, log.all_states, log.all_rewards, log.all_terminated, log.all_returns]
    stored = [inputs[name] for name in ("ids", "actions", "states", "goal")]
    stored += [truth[name] for name in ("episodes", "phases", "future_states", "rewards", "terminated", "returns")]
    assert all(map(np.array_equal, found, stored))
    manifest = json.loads((folder / "manifest.json").read_text())
    assert log.fingerprint == manifest["fingerprint"]
    assert (log.task.score is not None) == manifest["header"]["scored"]


def test_a_comparison_opens_as_it_was_stored():
    assert Comparison.read(V1 / "comparison.json").model_dump() == json.loads((V1 / "comparison.json").read_text())


def test_both_forms_of_predictions_give_the_stored_run():
    stored = json.loads((V1 / "run/summary.json").read_text())["intervals"]
    assert len(list(csv.DictReader((V1 / "predictions.csv").read_text().splitlines()))) == 40
    for name in ("predictions.npz", "predictions.csv"):
        table = wp.evaluate(from_predictions(V1 / name, V1 / "log", "glide"), V1 / "log").table
        for entry in (entry for entry in stored if entry["estimate"] is not None):
            assert table.loc["glide", entry["metric"]] == pytest.approx(entry["estimate"], abs=1e-9)


def test_the_studies_for_a_paper_open_with_their_own_tables():
    robustness, policies = (wp.Result.load(FIXTURES / "v2" / name) for name in ("robustness", "policies"))
    assert robustness.table.effect_gain_change["slow"] == pytest.approx(0.25 / 0.1 - 1, abs=0.05)
    assert policies.agreement.query("measure == 'regret'").estimate.tolist() == [0, 0]
    log = FIXTURES / "v2/varied-log"
    assert wp.evaluate(wp.baselines(log)[0], log).table.state_fde.item() == 0


@pytest.mark.parametrize("release", ["v2", "v3"])
def test_a_snapshot_goes_on_like_the_episode_that_it_was_taken_in(release):
    """It was saved three steps after `reset(seed=0)`, with the action 1."""

    def made():
        return gym.wrappers.NormalizeObservation(gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 2))

    env, stock, push = wp.wrappers.CounterfactualWrapper(made()), made(), np.ones(1, np.float32)
    stock.reset(seed=0)
    expected = [stock.step(push)[0] for _ in range(4)]
    assert wp.restore(env, wp.Snapshot.load(FIXTURES / release / "wrapped-snapshot.json")) == pytest.approx(expected[2])
    assert env.fork([[push]]).states[0, 0] == pytest.approx(expected[3].ravel())
    assert env.step(push)[0] == pytest.approx(expected[3])


@pytest.mark.parametrize("release", ["v2", "v3"])
def test_logs_and_goals_are_played_again_in_the_precision_that_they_were_recorded_in(release):
    log = FIXTURES / release / "pendulum-log"
    assert wp.evaluate(wp.baselines(log)[0], log).table.state_ade.item() == 0
    assert len(wp.record("Pendulum-v1", FIXTURES / release / "pendulum-goals.json")) == 2


def test_an_episode_that_was_played_in_double_precision_is_played_so_again():
    run = wp.Result.load(FIXTURES / "v2/pendulum-run")
    run.replay("random", run.per_context.context_id.item(), gym.make("Pendulum-v1"))


def test_masks_repeated_episodes_and_untested_parts_are_kept():
    log, folder = wp.BranchLog.load(FIXTURES / "v3/masked-log"), FIXTURES / "v3"
    assert log.context.action_mask.shape == (2, 6)
    assert np.take_along_axis(log.context.action_mask, log.actions[:, :, 0], axis=1).all()
    assert "all have the same start" in " ".join(str(wp.Result.load(folder / "one-start-run")).split())
    assert wp.Result.load(folder / "partly-tested-run").verdicts.correct["model"] == "partly tested"
