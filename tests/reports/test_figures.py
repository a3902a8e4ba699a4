import io
import sys

import pytest
from every_kind import many, result_of
from matplotlib import pyplot
from support import POINTMASS, gliding

import wamprobe_gym as wp


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("kind", "run", "title"),
    [
        ("profile", "frames", "Effect gain"),
        ("horizon", "latents", "Effect error: object"),
        ("causes", "diagnosis", "<script>"),
        ("robustness", "robustness", "Closed-loop success"),
        ("imagined", "policies", "Imagined against true success"),
    ],
)
def test_each_kind_is_drawn(kind, run, title):
    figure = result_of(run).plot(kind)
    figure.savefig(io.BytesIO(), format="pdf")
    assert figure.axes[0].get_title().startswith(title)


def marks(axes):
    return [line.get_xdata()[0] for line in axes.lines if line.get_marker() == "o"]


def test_a_figure_has_the_estimates_and_keeps_names_as_text():
    result = wp.evaluate(
        [gliding(0.1, r"$\broken$"), gliding(0.2), *wp.baselines(POINTMASS)], POINTMASS, suite="reference"
    )
    (axes,) = (figure := result.plot(metrics="effect_gain")).axes
    figure.savefig(io.BytesIO())
    assert marks(axes)[:2] == pytest.approx([0.4, 0.8])
    colours = [line.get_color() for line in axes.lines if line.get_marker() == "o"]
    assert len(set(colours[:3])) == 3
    assert len(set(colours[2:])) == 1


def test_methods_are_drawn_from_seeds_or_from_a_table():
    result = wp.evaluate(many(4), POINTMASS, suite="reference")
    methods = {"low": ["checkpoint-0", "checkpoint-1"], "high": ["checkpoint-2", "checkpoint-3"]}
    assert marks(result.plot("methods", methods=methods, metrics=["effect_gain"]).axes[0]) == pytest.approx([-0.8, 0.8])
    leads = result.across(methods, against="low")
    assert marks(result.plot("methods", methods=leads, metrics=["effect_gain"]).axes[0]) == pytest.approx([1.6])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kind": "horizons"}, "did you mean 'horizon'"),
        ({"kind": "causes"}, "needs a diagnosis"),
        ({"kind": "methods"}, "takes methods="),
        ({"metrics": ["gain"]}, "unknown metric"),
        ({"models": ["nobody"]}, "unknown model"),
    ],
)
def test_bad_requests_are_refused(arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        result_of("one model").plot(**arguments)


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(wp.WamprobeError, match=r"\[plot\]"):
        result_of("one model").plot()


def test_scalars_are_flat_and_finite():
    result = wp.evaluate([gliding(0.2, "a"), gliding(0.1, "b")], POINTMASS, suite="reference")
    scalars, own = result.scalars(), result.scalars("b")
    assert (scalars["a/effect_gain"], scalars["a/trust_horizon_state"]) == (pytest.approx(0.8), 4)
    assert own == {name[2:]: value for name, value in scalars.items() if name.startswith("b/")}
    assert result.table.steering_response.isna().all()
    assert all(type(value) is float and value == value for value in scalars.values())
    with pytest.raises(wp.WamprobeError, match="unknown model"):
        result.scalars("c")
