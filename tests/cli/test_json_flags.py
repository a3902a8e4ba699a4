"""The flags that take JSON."""

import pytest

from wamprobe_gym.cli import run
from wamprobe_gym.cli.benchmarks import parsed_kwargs
from wamprobe_gym.cli.options import setting


@pytest.mark.parametrize("depth", [33, 600, 50_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}"), ("[", "")])
@pytest.mark.parametrize(("flag", "form"), [("--env-kwargs", '{"arena": %s}'), ("--setting", "nfe=%s")])
def test_deep_nesting_is_one_line(tmp_path, capsys, flag, form, opening, closing, depth):
    command = ["experiment-report", "--benchmark", "pointmass", "--model", "m.py:m", "--output", str(tmp_path)]
    assert run([*command, flag, form % f"{opening * depth}1{closing * depth}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {flag}")
    assert line.endswith("is nested too deeply: the limit is 32 levels")


def test_brackets_in_text_or_side_by_side_are_no_nesting():
    text, lists = "[" * 40, ", ".join(["[1]"] * 40)
    assert parsed_kwargs(f'{{"a": "\\"{text}", "b": [{lists}]}}') == {"a": f'"{text}', "b": [[1]] * 40}
    assert setting(f'a="{text}",b=[[2]]') == {"a": text, "b": [[2]]}
