"""Record here, predict elsewhere with NumPy alone, and score the file."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FIXTURES, POINTMASS, gliding

import wamprobe_gym as wp
from wamprobe_gym.models import from_predictions

LOG, CSV = FIXTURES / "v1/log", FIXTURES / "v1/predictions.csv"


def predict_with_numpy(folder):
    shards = [np.load(path) for path in sorted(Path(folder, "inputs").glob("*.npz"))]
    ids, states, actions = (np.concatenate([shard[name] for shard in shards]) for name in ("ids", "states", "actions"))
    return ids, states[:, -1, None, None] + 0.2 * actions.cumsum(axis=2)


def test_npz_folder_and_csv_equal_the_live_model_in_any_row_order(command):
    assert command("record --benchmark pointmass --contexts 20 --seed 3 --output log")[0] == 0
    ids, states = predict_with_numpy("log")
    np.savez_compressed("reversed.npz", ids=ids[::-1], states=np.asfortranarray(states[::-1]))
    Path("parts").mkdir()
    for part in (0, 1):
        np.savez(f"parts/{part}.npz", ids=ids[part::2].astype("S"), states=states[part::2], model_id="named")
    tidy = wp.BranchLog.load("log").to_frame()
    tidy[["x", "y"]] = states.reshape(-1, 2)
    tidy.sample(frac=1, random_state=0).to_csv("tidy.csv")
    status, _, err = command(
        "evaluate --log log --predictions reversed.npz --predictions parts --predictions tidy.csv --output run"
    )
    assert (status, err) == (0, "")
    table, live = wp.Result.load("run").table, wp.evaluate(gliding(0.2), POINTMASS, contexts=20, seed=3).table
    for model_id in ("reversed", "named", "tidy"):
        # The run's noisy baseline has further columns.
        pd.testing.assert_series_equal(table.loc[model_id].dropna(), live.iloc[0].dropna(), check_names=False)


def test_samples_in_a_file_make_a_stochastic_model(tmp_path):
    ids, states = predict_with_numpy(LOG)
    np.savez(tmp_path / "p.npz", ids=ids, states=np.stack([states + [0.1, 0], states - [0.1, 0]], axis=1))  # noqa: RUF005
    row = wp.evaluate(from_predictions(tmp_path / "p.npz", LOG), LOG).table.iloc[0]
    assert (row.sample_spread, row.state_fde) == pytest.approx((0.02**0.5, 0.16))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ids, states: {"ids": ids[:1], "states": states[:1]}, "no prediction for the context"),
        (lambda ids, states: {"ids": ids[[0, 0]], "states": states}, "repeats the context"),
        (lambda ids, states: {"states": states}, "needs `ids`"),
        (lambda ids, states: {"ids": ids, "state": states}, "holds 'state'; the known arrays"),
        (lambda ids, states: {"ids": ids, "states": states[:, :, :2]}, "horizon is 4"),
        (lambda ids, states: {"ids": ids, "states": states[:, :3]}, r"expected \[2, 5, 4, 2\]"),
        (lambda ids, states: {"ids": ids, "states": states * np.nan}, "non-finite"),
        (lambda ids, states: {"ids": ids, "frames": np.zeros((2, 5, 4, 3, 8, 8))}, "channels come first"),
    ],
)
def test_a_bad_archive_names_its_fault(change, cause, tmp_path):
    np.savez(tmp_path / "p.npz", **change(*predict_with_numpy(LOG)))
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.evaluate(from_predictions(tmp_path / "p.npz", LOG), LOG)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r\n\r\n", "\r"]),
    st.permutations(["context_id", "branch", "step", "x", "y"]),
    st.sampled_from(["", "My predictions\n\n", "sep=;\n"]),
    st.sampled_from([str, str.upper, lambda name: f" {name.replace('_', ' ')} "]),
)
def test_csv_as_people_save_it_reads_like_a_clean_one(tmp_path, marks, encoding, ending, columns, title, rename):
    text = pd.read_csv(CSV)[columns].rename(columns=rename).to_csv(index=False, sep=marks[0], decimal=marks[1])
    (tmp_path / "p.csv").write_bytes((title + text).replace("\n", ending).encode(encoding))
    assert wp.evaluate(from_predictions(tmp_path / "p.csv", LOG), LOG, by_step=False).table.state_ade.item() == 0.25


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(index=6), "0 rows for context .*, branch 1, step 3"),
        (lambda table: pd.concat([table, table[:1]]), "2 rows for context"),
        (lambda table: table.assign(step=table.step - 1), "line 2: .* step from 1"),
        (lambda table: table.assign(x="n/a"), "line 2: x is 'n/a'"),
        (lambda table: table.assign(y=np.inf), "line 2: y is 'inf'"),
        (lambda table: table.assign(branch=0.5), "line 2: branch is '0.5'"),
        (lambda table: table.assign(**{"": 5}), "line 2, has more cells"),
        (lambda table: table.assign(x="1,234"), "commas and points"),
        (lambda table: table.drop(columns="y"), "no column 'y'"),
        (lambda table: table.drop(columns="context_id"), "no header"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_a_bad_csv_names_its_line(change, cause, tmp_path):
    change(pd.read_csv(CSV)).to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(wp.WamprobeError, match=cause):
        from_predictions(tmp_path / "p.csv", LOG)


def test_stored_frames_are_scored_without_drawing_and_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("wamprobe_gym.logs.branch_log._SHARD_FRAME_BYTES", 2**20)
    for contexts in (16, 160):
        log = wp.record(POINTMASS, "reference", contexts, output=tmp_path / f"{contexts}", image_size=(32, 32))
        frames = np.concatenate(
            [np.load(path)["future_frames"] for path in sorted(tmp_path.glob(f"{contexts}/truth/*"))]
        )
        np.savez(tmp_path / f"{contexts}.npz", ids=log.ids[::-1], frames=frames[::-1], goal_distance=True)
    monkeypatch.setattr("wamprobe_gym.envs.planar.canvas.draw", None)
    log[:20].save(tmp_path / "copy")

    def peak(name, folder):
        tracemalloc.start()
        result = wp.evaluate(from_predictions(tmp_path / name, tmp_path / folder), tmp_path / folder)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.table[["psnr", "top1_regret"]].values.tolist() == [[100, 0]]
        return used

    peak("160.npz", "copy")
    assert peak("160.npz", "160") < 1.5 * peak("16.npz", "16")


def test_data_sets_round_trip_and_faults_name_their_line(command):
    assert command("dataset-export --benchmark blockpush --contexts 3 --seed 7 --output set.jsonl")[0] == 0
    assert command("dataset-validate set.jsonl")[:2] == (0, "3 valid contexts of wamprobe/BlockPush-v0\n")
    assert command("dataset-validate", LOG)[:2] == (0, "2 valid contexts in a branch log\n")
    lines = Path("set.jsonl").read_text().splitlines()
    assert max(json.loads(lines[0])["returns"]) == pytest.approx(0.0, abs=0.061)
    damage = {
        "was cut": lines[:2],
        "line 2, repeats": [lines[0]] * 3,
        "line 3: it doesn't match": [*lines[:2], lines[2].replace('"seed":7', '"seed":8')],
        "upgrade": [lines[0].replace('"version":1', '"version":2')],
        "no records": [],
    }
    for cause, kept in damage.items():
        Path("bad.jsonl").write_text("\n".join(kept))
        status, _, err = command("dataset-validate bad.jsonl")
        assert status == 1
        assert cause in err
