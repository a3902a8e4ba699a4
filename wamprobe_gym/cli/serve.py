"""The `serve` command."""

from contextlib import suppress
from typing import Annotated

import typer


def serve(
    model: Annotated[str, typer.Option(help="The model, as FILE.py:NAME or MODULE:NAME.")],
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key in WAMPROBE_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 8000,
    max_message_mb: Annotated[int, typer.Option(help="The largest request, in MiB.")] = 512,
    idle_timeout: Annotated[float, typer.Option(help="Seconds after which a silent client is dropped.")] = 3600,
) -> None:
    """Serve a model from its own environment, for use as --model ws://HOST:PORT."""
    from wamprobe_gym.cli.loading import load_model
    from wamprobe_gym.models.remote.hosting import bind, require_safe_host

    # Before the model loads, which can take minutes.
    require_safe_host(host)
    loaded = load_model(model)
    try:
        server = bind(loaded, host, port, max_message_bytes=max_message_mb << 20, idle_timeout=idle_timeout)
        typer.echo(f"serving at {server.url}")
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    finally:
        if hasattr(loaded, "close"):
            loaded.close()
