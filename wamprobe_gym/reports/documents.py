"""`report.md` and the standalone `report.html`."""

import re
from collections.abc import Sequence
from functools import cache

import jinja2

from wamprobe_gym.evaluators.metric import QUESTIONS
from wamprobe_gym.records.run import Latency
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports import svg
from wamprobe_gym.reports.answers import Answers
from wamprobe_gym.reports.charts import PALE, Charts
from wamprobe_gym.reports.content import MOST_SHOWN, ReportContent
from wamprobe_gym.reports.leading import leading_tables
from wamprobe_gym.reports.numbers import rough

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;", "@": "&#64;"}
# An underscore inside a word is plain text already; a colon or a dot matters only where it would make a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|#&<>~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _as_markdown_text(value: object) -> str:
    def escape(match: re.Match[str]) -> str:
        return "&#58;" if match[0] == ":" else _ENTITIES.get(match[0], f"\\{match[0]}")

    return _MARKDOWN_SYNTAX.sub(escape, " ".join(str(value).split()))


@cache
def _template(name: str) -> jinja2.Template:
    is_html = ".html" in name
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wamprobe_gym.reports"),
        autoescape=is_html,
        # Every value is escaped on its way out, so that no template can forget to.
        finalize=None if is_html else _as_markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"svg": svg, "rough": rough, "leading_tables": leading_tables}
    environment.globals |= {"questions": QUESTIONS, "pale": PALE, "most_shown": MOST_SHOWN}
    return environment.get_template(name)


def _rendered(name: str, summary: RunSummary, latency: Sequence[Latency] = ()) -> str:
    content = ReportContent(summary, latency)
    return _template(name).render(content=content, answers=Answers(content), charts=Charts(content))


def markdown_report(summary: RunSummary, latency: Sequence[Latency] = ()) -> str:
    return _rendered("report.md.jinja", summary, latency)


def html_report(summary: RunSummary, latency: Sequence[Latency] = ()) -> str:
    return _rendered("report.html.jinja", summary, latency)


def notebook_html(summary: RunSummary) -> str:
    return _rendered("notebook.html.jinja", summary)
