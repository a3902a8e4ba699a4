"""A run as plain text: findings first, then the headline metrics."""

import textwrap
from collections.abc import Iterator

from wamprobe_gym.core.run_summary import RunSummary
from wamprobe_gym.reports.content import Cell, ModelFindings, ReportContent, Table
from wamprobe_gym.reports.leading import leading_tables

_WIDTH, _WIDEST_TABLE = 100, 120


def _cell_text(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def table_text(table: Table, words: int = 1) -> str:
    """The first `words` columns are set to the left, and the others to the right."""
    rows = [list(table.header), *([_cell_text(cell) for cell in row] for row in table.rows)]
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


def _model_lines(model: ModelFindings, spelled_out: int, *, in_full: bool) -> Iterator[str]:
    """The first `spelled_out` findings as sentences, and the rest by name."""
    verdicts, rest = model.verdicts.values(), ", ".join(name for name, _ in model.findings[spelled_out:])
    sentences = [f"{sentence} [{name}]" for name, sentence in model.findings[:spelled_out]]
    if sentences or (model.lead and in_full):
        yield f"  {model.model_id}:"
        sentences = [*model.lead, *sentences, *[f"Also: {rest}"] * bool(rest)]
    else:
        overall = next((each for each in ("fails", "inconclusive") if each in verdicts), "no fault found")
        yield _wrapped(
            f"{model.model_id}: {rest or ('not tested' if set(verdicts) == {'not tested'} else overall)}", "  "
        )
    if in_full:
        sentences += model.explained
        for kind in ("inconclusive", "partly tested", "not tested") if set(verdicts) != {"not tested"} else ():
            unexplained = [q for q, said in model.verdicts.items() if said == kind and q not in model.reasons]
            if asked := [each for each in unexplained if not any(lead.startswith(each) for lead in model.lead)]:
                sentences.append(f"{kind.capitalize()}: {' '.join(asked)}")
    yield from (_wrapped(f"- {sentence}", "    ") for sentence in sentences)


def plain_text(summary: RunSummary) -> str:
    content = ReportContent(summary)
    blocks = [f"{content.title} of {content.subtitle}"]
    blocks += [f"{table.title}\n{_fitted(table)}" for table in leading_tables(content)]
    if content.findings:
        # The baselines' faults are known, so they get one sentence each, or none beside your own models.
        for_baselines = int(all(model.baseline for model in content.findings))
        in_full = summary.run.kind != "robustness"
        lines = (
            line
            for model in content.findings
            for line in _model_lines(
                model,
                for_baselines if model.baseline else len(model.findings) * in_full,
                in_full=in_full and not model.baseline,
            )
        )
        blocks.append("\n".join(["Findings", *lines]))
    if summary.run.causes:
        blocks.append(
            f"The changes that help most; `causes` and the report have all\n{table_text(content.causes(3), words=3)}"
        )
    blocks.append(table_text(content.headline()) + (f"\n{content.footnote}" if content.footnote else ""))
    for table in (content.diagnostics(), content.trust(baselines=False)):
        blocks += ["\n".join(filter(None, (table.title, table_text(table))))] if table.rows else []
    absent: dict[str, dict[str, None]] = {}
    for skip in (skip for skip in summary.run.skipped if skip.model_id not in content.models):
        absent.setdefault(skip.reason, {})[skip.model_id] = None
    if notes := [*summary.notes, *(f"Skipped {', '.join(ids)}: {reason}." for reason, ids in absent.items())]:
        blocks.append("\n".join(_wrapped(f"Note: {note}", "") for note in notes))
    return "\n\n".join(blocks)
