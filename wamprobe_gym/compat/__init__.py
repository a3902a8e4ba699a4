"""WAMProbe 0.1's files and adapters."""
