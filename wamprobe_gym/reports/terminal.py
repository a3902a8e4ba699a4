"""A run as plain text that fits one screen: the more models, the less is said of each."""

import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from wamprobe_gym.evaluators.metric import CORRECT, MATTERS
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports.advice import ADVICE
from wamprobe_gym.reports.answers import TESTED_CAUSE, Answers, Card
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.findings import ModelFindings
from wamprobe_gym.reports.leading import leading_tables
from wamprobe_gym.reports.numbers import some_of
from wamprobe_gym.reports.tables import Cell, Table

_WIDTH, _WIDEST_TABLE, _MOST_LINES = 100, 120, 60
_ANY = sys.maxsize


class _Detail(NamedTuple):
    sentences: int = _ANY  # how many of a model's leading findings are spelled out
    rows: int = _ANY  # of each table, and of the models
    notes: int = _ANY
    side_tables: bool = True


_DETAILS = (
    _Detail(),
    _Detail(2),
    _Detail(1),
    _Detail(1, side_tables=False),
    _Detail(1, notes=2, side_tables=False),
    *(_Detail(0, rows, 3, False) for rows in range(24, 5, -1)),
    *(_Detail(0, rows, 1, False) for rows in range(5, 0, -1)),
)


def _cell_text(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def table_text(table: Table, words: int = 1) -> str:
    """The first `words` columns are set to the left, and the others to the right."""
    cells = [table.header, *(map(_cell_text, row) for row in table.rows)]
    rows = [[" ".join(text.splitlines()) for text in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(widths[place]) if place < words else text.rjust(widths[place]) for place, text in enumerate(row)
        )
        for row in rows
    )


def _fitted(table: Table) -> str:
    """Without its intervals, if they make it too wide to read."""
    if len((text := table_text(table)).splitlines()[0]) <= _WIDEST_TABLE:
        return text
    bare = table._replace(rows=[[Cell(cell.text) for cell in row] for row in table.rows])
    return f"{table_text(bare)}\nThe report has the intervals."


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False)


def _first(rows: int, table: Table, where: str, lay_out: Callable[[Table], str] = table_text) -> str:
    """Titled, and with a line for the rows that are left out."""
    rest = f"… and {len(table.rows) - rows:,} more in {where}" * (len(table.rows) > rows)
    text = lay_out(table._replace(rows=table.rows[:rows]))
    return "\n".join(filter(None, (table.title, text, rest))) * bool(table.rows)


def _sentence(model: ModelFindings, name: str, text: str) -> str:
    followers = model.followers[name]
    return f"{text} [{name}]" + f" These may follow from it: {', '.join(followers)}." * bool(followers)


def _model_lines(model: ModelFindings, card: Card | None, spelled_out: int) -> Iterator[str]:
    """The first `spelled_out` findings as sentences, and the rest by name. With a card, all that is known of it."""
    said, verdicts = model.leading[:spelled_out], model.verdicts.values()
    rest = ", ".join(each for name, _ in model.leading[spelled_out:] for each in (name, *model.followers[name]))
    sentences = [_sentence(model, name, text) for name, text in said]
    if sentences or (model.lead and card):
        yield _wrapped(f"{model.model_id}:", "  ")
        sentences = [*model.lead, *sentences, *[f"Also: {rest}"] * bool(rest)]
    else:
        overall = next((each for each in ("fails", "inconclusive") if each in verdicts), "no fault found")
        if overall == "no fault found" and any(model.verdicts.get(each) != overall for each in (MATTERS, CORRECT)):
            overall = "partly tested"
        yield _wrapped(
            f"{model.model_id}: {rest or ('not tested' if set(verdicts) == {'not tested'} else overall)}", "  "
        )
    if card:
        sentences += model.explained
        for kind in ("inconclusive", "partly tested", "not tested") if set(verdicts) != {"not tested"} else ():
            unexplained = [q for q, said in model.verdicts.items() if said == kind and q not in model.reasons]
            if asked := [each for each in unexplained if each not in model.led_by]:
                sentences.append(f"{kind.capitalize()}: {' '.join(asked)}")
        if card.fault in ADVICE or card.cause.question == TESTED_CAUSE:  # a likeliest cause has its advice in the lead
            sentences.append(f"{card.advice.question}: {card.advice.text}")
    yield from (_wrapped(f"- {sentence}", "    ") for sentence in sentences)


def _findings(content: ReportContent, answers: Answers, detail: _Detail) -> str:
    if not detail.sentences:
        alike = [
            _wrapped(f"{cause}{f' (controls? {controls})' * content.steers}: {some_of(names)}", "  ")
            for (controls, cause), names in answers.alike().items()
        ]
        rest = ["  … and more in `verdicts`"] * (len(alike) > detail.rows)
        return "\n".join(["Findings, by cause or main fault", *alike[: detail.rows], *rest]) * bool(alike)
    # The baselines' faults are known, so they get one sentence each, or none beside your own models.
    for_baselines, cards = (
        int(all(model.baseline for model in content.findings)),
        {e.model_id: e for e in answers.cards},
    )
    lines = (
        line
        for model in content.findings
        for line in (
            _model_lines(model, None, for_baselines * model.baseline)
            if model.baseline or not content.study.ROWS_ARE_MODELS
            else _model_lines(model, cards[model.model_id], detail.sentences)
        )
    )
    return "\n".join(["Findings", *lines]) * bool(content.findings)


def _notes(content: ReportContent, detail: _Detail) -> str:
    printed = {"", *content.headlines, *(content.diagnosed_metrics if detail.side_tables else ())}
    summary, most, absent = content.summary, detail.notes, dict[str, dict[str, None]]()
    caveats = [text for text, metric in zip(summary.notes, summary.note_metrics, strict=True) if metric in printed]
    for skip in (skip for skip in content.run.skipped if skip.model_id not in content.models):
        absent.setdefault(skip.reason, {})[skip.model_id] = None
    notes = [*(f"Skipped {some_of(list(ids))}: {reason}." for reason, ids in absent.items()), *caveats]
    shown = [*notes[:most], *[f"The report has {len(notes) - most} more."] * (len(notes) > most)]
    return "\n".join(_wrapped(f"Note: {note}", "") for note in shown)


def _text(content: ReportContent, answers: Answers, detail: _Detail) -> str:
    blocks = [f"{content.title} of {content.subtitle}\n{_wrapped(answers.in_brief, '')}".rstrip()]
    blocks += [_first(detail.rows, table, "the report", _fitted) for table in leading_tables(content)]
    blocks.append(_findings(content, answers, detail))
    if detail.side_tables:
        causes = content.causes(3)._replace(title="The changes that help most; `causes` and the report have all")
        blocks.append(_first(_ANY, causes, "", partial(table_text, words=3)))
    blocks.append("\n".join(filter(None, (_first(detail.rows, content.headline(), "`table`"), content.footnote))))
    if detail.side_tables:
        blocks += [_first(_ANY, table, "") for table in (content.diagnostics(), content.trust(baselines=False))]
    return "\n\n".join(filter(None, [*blocks, _notes(content, detail)]))


def plain_text(summary: RunSummary) -> str:
    content = ReportContent(summary)
    answers = Answers(content)
    for detail in _DETAILS:
        if len(lines := _text(content, answers, detail).splitlines()) <= _MOST_LINES:
            return "\n".join(lines)
    return "\n".join([*lines[: _MOST_LINES - 1], "… The report has the rest."])
