"""Whole commands against WAMProbe 0.1's, per context."""

from timing import compared, run_process


def against_peer(command, ours, theirs, target, flags=""):
    line = f"{command} {flags} --seed 7 --output OUT --contexts"
    rounds = [
        (run_process("wamprobe-gym", f"{line} {ours}"), run_process("wamprobe", f"{line} {theirs}")) for _ in range(3)
    ]
    own, peer = map(min, zip(*rounds, strict=True))
    name = f"`{command} {flags}`".replace(" `", "`") + f" at {ours:,} contexts, against WAMProbe 0.1 at {theirs:,}"
    return own, compared(name, 1000 * own.seconds / ours, 1000 * peer.seconds / theirs, "ms per context", target)


def measure():
    for benchmark in ("pointmass", "gripper-catch", "blockpush"):
        own, row = against_peer("demo", 10_000, 200, 100, f"--benchmark {benchmark}")
        yield row
    yield compared("Peak memory of that last `demo`, against 1 GB", own.megabytes, 1000, "MB", 1)
    yield against_peer("closed-loop-study", 1000, 100, 10)[1]
    yield against_peer("video-control-study", 120, 12, 20)[1]
