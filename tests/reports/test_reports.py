import re
from html import unescape

import markdown
import numpy as np
import pytest
from every_kind import SMALL, many, result_of
from support import HOSTILE, POINTMASS, Model, Walk, glide, gliding

import wamprobe_gym as wp
from wamprobe_gym.evaluators.findings import QUESTION_OF
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.reports.advice import ADVICE, by_lead
from wamprobe_gym.reports.answers import Answers
from wamprobe_gym.reports.charts import Charts
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.numbers import with_interval
from wamprobe_gym.results.result import run_of, summary_of


def test_a_model_id_stays_text(tmp_path):
    result = wp.evaluate([gliding(0.1, HOSTILE), gliding()], POINTMASS, contexts=12)
    result.save(tmp_path)
    rendered = markdown.markdown((tmp_path / "report.md").read_text(), extensions=["tables"])
    for page in (rendered, (tmp_path / "report.html").read_text(), result._repr_html_()):
        assert "<script" not in page
        assert not re.search(r"<(strong|em|a|img)\b", page)
        assert HOSTILE in unescape(page)
    assert HOSTILE in map(unescape, re.findall("<th>([^<]*)</th>", rendered))
    assert wp.Result.load(tmp_path).table.index[0] == HOSTILE


def test_the_report_has_its_sections_in_order(tmp_path):
    wp.evaluate([gliding(0.1), pixel_baselines()[2]], POINTMASS, contexts=12, seed=5).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "Headline metrics",
        "Trust horizon",
        "The same contexts for every model",
        "Findings",
        "Tables",
    ]
    assert page.index("Does it control?") < page.index("What to try") < page.index("<image") < page.index("<h2>")
    unfolded = re.sub(r"(?s)<details.*?</details>", "", page)
    assert "<table" not in unfolded
    assert page.count("data:image/png") == 1
    assert not re.search(r"(src|href)=\"(?!data:)", page)
    assert f"<td>numpy</td><td>{np.__version__}</td>" in page


def test_the_worst_context_shown_is_the_worst():
    result = wp.evaluate(gliding(0.1), POINTMASS, contexts=700, by_step=False)
    errors = result.per_context.set_index("context_id").state_fde
    assert [each.context_id for each in run_of(result).record.study.examples if each.kind == "worst"] == [
        errors.idxmax()
    ]


def test_closed_loop_reports_have_their_plots(command, tmp_path):
    line = "evaluate --model support:gliding --benchmark pointmass --contexts 12 --closed-loop --episodes 3"
    assert command(f"{line} --planner shooting --budgets 4,8 --output run")[0] == 0
    page = (tmp_path / "run/report.html").read_text()
    assert all(
        title in page
        for title in ("Closed-loop success", "Optimism, against candidates per decision", "Do offline metrics predict")
    )
    assert wp.Result.load("run/open-loop").kind == "open_loop"


def card_of(result):
    return Answers(ReportContent(summary_of(result))).featured


def test_a_diagnosis_opens_with_the_verdict_the_cause_and_the_repair():
    card = card_of(result_of("diagnosis"))
    assert (card.controls.word, card.cause.word) == ("No", "wiring")
    assert card.advice.text == "In your adapter, give it actions * -1."
    assert card.example.scene_jpeg


def test_open_loop_alone_never_says_that_a_model_controls():
    card = card_of(wp.evaluate(gliding(), POINTMASS, contexts=12))
    assert card.controls.word == "Not tested"
    assert "diagnose" in card.advice.text


def test_a_model_with_a_backwards_value_is_shown_by_its_choice():
    def predict(context, actions, seeds):
        states = glide(context, actions)
        return {"states": states, "scores": np.linalg.norm(states[:, :, -1] - context.goal[:, None], axis=-1)}

    card = card_of(wp.diagnose(Model(predict, outputs=("states", "scores")), POINTMASS, contexts=12, **SMALL))
    assert (card.cause.word, card.example.kind) == ("value", "choice")


def test_every_model_is_shown_on_the_same_contexts():
    shared = ReportContent(summary_of(result_of("frames"))).shared_examples()
    assert len(shared) == 3
    assert all([each.model_id for each in own] == list(result_of("frames").table.index) for own in shared.values())


def test_45_models_print_how_they_fail_in_sixty_lines():
    text = repr(wp.evaluate(many(45), POINTMASS, contexts=12, by_step=False))
    assert len(text.splitlines()) <= 60
    # Speeds run evenly from -0.3 to 0.3, and those under -0.05 are reversed.
    assert "main fault is reversed, for 19 of them" in " ".join(text.split())
    assert "more in `table`" in text


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.123456, 0.05, 0.2), ("0.12", "0.05 to 0.20")),
        ((0.123456, 0.11, 0.135), ("0.123", "0.110 to 0.135")),
        ((-1234.56, -1400, -1100), ("-1235", "-1400 to -1100")),
        ((0.500022, 0.500021, 0.500023), ("0.5000", "0.5000 to 0.5000")),
        ((-0.0001, -0.1, 0.1), ("0.00", "-0.10 to 0.10")),
        ((0.25, 0.25, 0.25), ("0.25", "")),
        ((1e30, 0, 3e30), ("1.0e+30", "0 to 3.0e+30")),
    ],
)
def test_digits_follow_the_interval(numbers, text):
    assert with_interval(*numbers) == text


def test_one_finding_stands_for_those_that_follow_from_it():
    raised = {"wrong_effect": {"object"}, "poor_ranking": set(), "missed_motion": set(), "ignores_action": {"object"}}
    assert by_lead(raised) == {"ignores_action": ["missed_motion", "wrong_effect", "poor_ranking"]}
    assert list(by_lead(raised, cost_is_poor=True)) == ["ignores_action", "poor_ranking"]
    assert list(by_lead(raised | {"drifts": {"effector"}})) == ["ignores_action", "drifts"]
    assert set(ADVICE) == set(QUESTION_OF)


def test_a_diverging_model_squashes_no_chart():
    result = wp.evaluate([gliding(0.2, "near"), gliding(1e20, "far")], POINTMASS, contexts=12)
    (chart,) = Charts(ReportContent(summary_of(result))).profile(["effect_error"])
    assert chart.span == (0, 2.5)
    assert chart.rows[1].value.estimate > 1e19


@pytest.mark.parametrize(
    ("reward", "word"), [(lambda actions: -np.abs(actions), "Perhaps value"), (np.negative, "value")]
)
def test_wrong_futures_under_a_wrong_value_point_to_the_value(reward, word):
    def step(states, actions):
        return states, reward(actions[:, 0])

    model = wp.from_step(step, outputs=("states", "rewards"))
    card = card_of(wp.diagnose(model, Walk(), SMALL["planner"], 12, contexts=12, steps=6))
    assert card.cause.word == word
    assert "the model's return is below the oracle's" in card.controls.text


def test_a_probed_figure_is_charted_beside_the_probes_own():
    (chart,) = Charts(ReportContent(summary_of(result_of("latents")))).profile(["effect_error_effector"])
    assert [row.value.estimate for row in chart.rows] == pytest.approx([0.5, 0], abs=0.01)
