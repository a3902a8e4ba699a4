"""The README's and the tutorial's code runs, and comes out as their text says."""

import re

from test_docs import blocks, run_blocks

import wamprobe_gym as wp


def test_the_readme(command, capsys):
    names = run_blocks("README.md")
    assert re.search(r'# "\.\.\. (.*)"', blocks("README.md")[0])[1] in " ".join(capsys.readouterr().out.split())
    success = names["mended"].table.closed_loop_success
    assert success["before-mending"] < 0.1 < 0.9 < success["network"]
    assert names["mended"].causes.cause.tolist() == ["data"]


def test_the_tutorial(command):
    names = run_blocks("docs/tutorial.md")
    first, mended, second = names["first"], names["mended"], names["second"]
    assert first.table.closed_loop_success["oracle-simulator"] == 1
    assert first.table.closed_loop_success["network"] <= 0.1
    assert first.causes.loc[0, ["cause", "detail"]].tolist() == ["dynamics", "true futures for the object"]
    assert "mend" in first.causes.message[0]
    assert mended.causes.cause.tolist() == ["data"]
    assert mended.remedies.set_index("remedy").gain["no new data"] == 0
    assert second.verdicts.loc["network", ["correct", "useful"]].tolist() == ["fails", "no fault found"]
    elsewhere = wp.evaluate_closed_loop(mended.model, names["ENV"], episodes=30, seed=5, controls=())
    assert elsewhere.table.closed_loop_success["network"] >= 0.85
