"""Time as the number of contexts grows."""

from timing import compared, run_process


def measure():
    # The long run spans the machine's quick and slow spells, so the short ones around it are averaged too.
    sizes = (10_000, 10_000, 100_000, 10_000, 10_000)
    times = [
        run_process("wamprobe-gym", f"demo --benchmark blockpush --output OUT --contexts {size}").seconds
        for size in sizes
    ]
    large = times.pop(2) / 100
    yield compared(
        "BlockPush's `demo` at 100,000 contexts, against 10,000", large, sum(times) / 40, "ms per context", 1 / 1.1
    )
