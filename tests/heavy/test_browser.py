"""The report in headless Chromium."""

import shutil
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from every_kind import STUDIES, result_of
from playwright.sync_api import sync_playwright
from support import BLOCKPUSH, FIXTURES, HOSTILE, Walk

import wamprobe_gym as wp
from wamprobe_gym.records.closed_loop import LiberoSuiteRecord
from wamprobe_gym.records.run import AnyStudyRecord
from wamprobe_gym.results.result import run_of

OVERFLOWING = """() => [...document.querySelectorAll('body *')]
    .filter(e => !e.parentElement.closest('.scroll, svg') && e.getBoundingClientRect().right > innerWidth + 1)
    .map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def libero_suite():
    """Its report differs from closed loop's only in what the record says, so it needs no LIBERO."""
    run = run_of(result_of("closed loop"))
    tasks = run.contexts._replace(phases=np.array([f"libero_goal/{each % 3}" for each in range(12)]))
    settings = run.record.settings | {"protocol": "openpi"}
    return wp.Result(replace(run.with_record(study=LiberoSuiteRecord(), settings=settings), contexts=tasks))


OTHERS = {
    "LIBERO suite": libero_suite,
    "version 1": lambda: wp.Result.load(FIXTURES / "v1/run-with-findings"),
    "no scene": lambda: wp.evaluate(wp.from_step(lambda states, actions: states, HOSTILE), Walk(), contexts=12),
}


@pytest.fixture(scope="module", params=[*STUDIES, *OTHERS])
def saved(request, tmp_path_factory):
    result = OTHERS[request.param]() if request.param in OTHERS else result_of(request.param)
    result.save(folder := tmp_path_factory.mktemp(request.param.replace(" ", "-")))
    return result, folder / "report.html"


def test_every_kind_of_run_is_covered():
    kinds = {each.model_fields["kind"].default for each in get_args(AnyStudyRecord)}
    assert {result_of(name).kind for name in STUDIES} | {libero_suite().kind} == kinds


def test_a_suite_has_a_row_for_each_task_and_a_column_for_each_model(browser, tmp_path):
    libero_suite().save(tmp_path)
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator("table").first.locator("tbody tr")
    assert rows.count() == 3
    cells = rows.first.locator("td")
    assert [text.splitlines()[0] for text in cells.all_inner_texts()[:4]] == [
        "libero_goal/0",
        "0 of 4",
        *["4 of 4"] * 2,
    ]
    assert cells.last.bounding_box()["x"] < 1200


def test_it_prints_in_sixty_lines_and_is_not_cut_off(saved):
    assert len(repr(saved[0]).splitlines()) <= 60
    assert "The report has the rest" not in repr(saved[0])


@pytest.mark.parametrize("width", [360, 1280])
def test_no_error_no_request_and_no_overflow(browser, saved, width):
    (result, report), events = saved, []
    page = browser.new_page(viewport={"width": width, "height": 800})
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(str(happened)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(report.as_uri())
    if result.kind in ("open_loop", "diagnosis"):
        assert page.locator("#answer dt").all_inner_texts()[::2] == ["Does it control?", "What to try"]
        picture = page.locator("#answer svg").bounding_box()
        assert picture["y"] + picture["height"] < 800
    assert page.evaluate("document.documentElement.scrollHeight") < (6500 if width > 1000 else 12_000)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert [each for each in events if not each.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    text = page.inner_text("body")
    assert all(name in text for name in result.table.index)
    assert report.stat().st_size < 5 * 2**20
    page.close()


def test_the_report_stays_small_at_10000_contexts(tmp_path):
    wp.evaluate(wp.baselines(BLOCKPUSH), BLOCKPUSH, suite="reference", contexts=10_000).save(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 5 * 2**20
