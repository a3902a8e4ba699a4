"""The report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import BLOCKPUSH, HOSTILE, POINTMASS, gliding

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.planners import RandomShooting

OVERFLOWING = """() => [...document.querySelectorAll('body *')]
    .filter(e => !e.parentElement.closest('.scroll, svg') && e.getBoundingClientRect().right > innerWidth + 1)
    .map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module", params=["open", "closed"])
def report(request, tmp_path_factory):
    models, folder = [gliding(0.1, HOSTILE), gliding(0.2, "long" * 30)], tmp_path_factory.mktemp("run")
    result = wp.evaluate([*models, *pixel_baselines()[3:]], POINTMASS, contexts=12)
    if request.param == "closed":
        result = wp.evaluate_closed_loop(models, POINTMASS, RandomShooting(), 4, budgets=[4, 16], offline=result)
    result.save(folder)
    return folder / "report.html"


@pytest.mark.parametrize("width", [360, 1280])
def test_no_error_no_request_and_no_overflow(browser, report, width):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(str(happened)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(report.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert events == [report.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert HOSTILE in page.inner_text("body")


def test_the_report_stays_small_at_10000_contexts(tmp_path):
    wp.evaluate(wp.baselines(BLOCKPUSH), BLOCKPUSH, suite="reference", contexts=10_000).save(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 5 * 2**20
