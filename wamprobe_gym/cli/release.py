"""The `release-audit` command."""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.storage.atomic import write_file


def release_audit(
    dist: Annotated[Path, typer.Argument(help="A folder with one wheel and one sdist.")] = Path("dist"),
    source: Annotated[Path, typer.Option(help="The git checkout that they were built from.")] = Path(),
    output: Annotated[Path | None, typer.Option(help="By default release-audit.json beside the archives.")] = None,
) -> None:
    """Check that the archives hold exactly the committed package, and record their hashes with that commit."""
    from wamprobe_gym.storage.replacing import require_replaceable_file
    from wamprobe_gym.tools.release import audit_release

    if not dist.is_dir():
        raise WamprobeError(f"there is no folder {dist}; build the archives with make dist")
    audit, output = audit_release(dist, source), output or dist / "release-audit.json"
    require_replaceable_file(output, "an audit", audit.FORMAT)
    for artifact in audit.artifacts:
        typer.echo(f"{artifact.sha256}  {artifact.name}")
    typer.echo(f"Both match commit {audit.commit}. Wrote {write_file(output, audit.to_bytes())}")
