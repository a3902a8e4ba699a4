"""The `scorecard` command."""

from pathlib import Path
from typing import Annotated

import typer


def scorecard(
    results: Annotated[
        list[Path], typer.Argument(help="World-in-World result files or folders, or closed-loop run folders.")
    ],
    output_dir: Annotated[
        Path, typer.Option("--output-dir", "--output", help="Where to write the three files.")
    ] = Path("runs/scorecard"),
    task: Annotated[
        list[str] | None, typer.Option(help="AR, IGNav, AEQA, Manip or auto. Once, or once for each result.")
    ] = None,
    scale: Annotated[
        list[str] | None,
        typer.Option(help="What bare scores are: fraction, percent or auto. Once, or once for each result."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="The model to take from a result with several. Once, or once for each result."),
    ] = None,
    trust: Annotated[
        str | None, typer.Option(help="summary or details: which to believe where a file contradicts itself.")
    ] = None,
    videos: Annotated[Path | None, typer.Option(help="A folder of videos named by prompt id.")] = None,
    prompts: Annotated[Path | None, typer.Option(help="A file that lists the prompt ids.")] = None,
) -> None:
    """Merge World-in-World results, or closed-loop runs, into that benchmark's scorecard."""
    from wamprobe_gym.scorecard.card import require_output_folder
    from wamprobe_gym.scorecard.merge import scorecard as make_scorecard

    require_output_folder(output_dir)
    card = make_scorecard(results, task=task, scale=scale, model=model, trust=trust, videos=videos, prompts=prompts)
    paths = card.save(output_dir)
    for metric, row in card.table.iterrows():
        score = f"{row['score']:.4f}" if row["available"] else "-"
        own_run = row["components"].get("leaderboard_comparable") is False
        typer.echo(f"{metric!s:<36}{score:>7}{'  not comparable with the leaderboard' if own_run else ''}")
    for note in card.notes:
        typer.echo(f"note: {note}", err=True)
    for path in paths:
        typer.echo(f"Wrote {path}")
