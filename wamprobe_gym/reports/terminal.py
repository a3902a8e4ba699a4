"""A run as plain text: findings first, then the headline metrics."""

import textwrap
from collections.abc import Iterator

from wamprobe_gym.core.run_summary import RunSummary
from wamprobe_gym.reports.content import ModelFindings, ReportContent, Table

_WIDTH = 100


def table_text(table: Table) -> str:
    rows = [list(table.header), *([cell.text for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            [
                row[0].ljust(widths[0]),
                *(text.rjust(width) for text, width in zip(row[1:], widths[1:], strict=True)),
            ]
        )
        for row in rows
    )


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False)


def _model_lines(model: ModelFindings, spelled_out: int) -> Iterator[str]:
    """The first `spelled_out` findings as sentences, and the rest by name."""
    gaps = {
        kind: [question for question, verdict in model.verdicts.items() if verdict == kind]
        for kind in ("inconclusive", "partly tested", "not tested")
    }
    nothing_tested = len(gaps["not tested"]) == len(model.verdicts)
    rest = ", ".join(name for name, _ in model.findings[spelled_out:])
    if not model.findings:
        overall = "inconclusive" if gaps["inconclusive"] else "not tested" if nothing_tested else "no fault found"
        yield f"  {model.model_id}: {overall}"
    elif not spelled_out:
        yield _wrapped(f"{model.model_id}: {rest}", "  ")
    else:
        yield f"  {model.model_id}:"
        yield from (_wrapped(f"- {sentence} [{name}]", "    ") for name, sentence in model.findings[:spelled_out])
        yield from [_wrapped(f"- Also: {rest}", "    ")] if rest else []
    if not nothing_tested and (spelled_out or not model.baseline):
        yield from (
            _wrapped(f"- {kind.capitalize()}: {' '.join(asked)}", "    ") for kind, asked in gaps.items() if asked
        )


def plain_text(summary: RunSummary) -> str:
    content = ReportContent(summary)
    blocks = [f"{content.title} of {content.subtitle}"]
    if content.findings:
        # The baselines' faults are known, so they get one sentence each, or none beside your own models.
        for_baselines = int(all(model.baseline for model in content.findings))
        lines = (
            line
            for model in content.findings
            for line in _model_lines(model, for_baselines if model.baseline else len(model.findings))
        )
        blocks.append("\n".join(["Findings", *lines]))
    blocks.append(table_text(content.headline()) + (f"\n{content.footnote}" if content.footnote else ""))
    absent: dict[str, dict[str, None]] = {}
    for skip in (skip for skip in summary.run.skipped if skip.model_id not in content.models):
        absent.setdefault(skip.reason, {})[skip.model_id] = None
    if notes := [*summary.notes, *(f"Skipped {', '.join(ids)}: {reason}." for reason, ids in absent.items())]:
        blocks.append("\n".join(_wrapped(f"Note: {note}", "") for note in notes))
    return "\n\n".join(blocks)
