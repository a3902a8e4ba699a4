"""The tutorial's code runs, and comes out as its text says."""

from test_docs import run_blocks


def test_the_tutorial(command, capsys):
    names = run_blocks("docs/tutorial.md")
    first, second = names["first"], names["second"]
    assert first.table.closed_loop_success["oracle-simulator"] == 1
    assert first.table.closed_loop_success["random-data"] <= 0.1
    assert first.causes.loc[0, ["cause", "detail"]].tolist() == ["dynamics", "true futures for the object"]
    assert round(names["collect"](lambda states: 0, 100)[2][:, 6].mean(), 2) == 0.03
    assert second.verdicts.loc["contact-data", ["correct", "useful"]].tolist() == ["fails", "no fault found"]
    assert names["change"].lower > 0
    before, after = (
        float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "training loss" in line
    )
    assert before < after
