"""The `doctor` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def doctor(
    manifest: Annotated[Path | None, typer.Option(help="Also check the model files that this pins.")] = None,
    store_root: Annotated[Path | None, typer.Option(help="Where the models are, if not where it says.")] = None,
    verify_hashes: Annotated[bool, typer.Option("--verify-hashes", help="Read and hash each pinned file.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Report on the install, and check model files. Exits with 1 if something required is wrong."""
    from wamprobe_gym.tools.doctor import check_install

    checks = check_install(manifest, store_root, verify_hashes)
    failed = sum(check.status == "fail" for check in checks)
    if as_json:
        report = {"passed": not failed, "checks": list(map(asdict, checks))}
        typer.echo(json.dumps(report, indent=2))
    else:
        for section in dict.fromkeys(check.section for check in checks):
            typer.echo(section)
            for check in checks:
                if check.section == section:
                    typer.echo(f"  {check.status:<7}{check.name}: {check.detail}")
        typer.echo(f"{failed} of {len(checks)} checks failed")
    if failed:
        raise typer.Exit(1)
