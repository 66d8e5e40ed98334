"""Times acoustic-jax beside PyTorch on whatever device is present, and prints a table.

    python -m experiments.benchmarks.run [ROW ...] [--dtype bfloat16]

The peers take turns in each round, so that a machine that slows down does so for all of them.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from experiments.benchmarks.rows import ROWS


class Timing(NamedTuple):
    """A call's median seconds, what the first call took beyond that, and the peak bytes."""

    seconds: float
    compile_seconds: float
    peak: int


def measure(row: str, peers: Sequence[str], dtype: str, rounds: int) -> dict[str, Timing]:
    replies: dict[str, list[Any]] = {peer: [] for peer in peers}
    with contextlib.ExitStack() as stack:
        environment = os.environ | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The peers share the device.
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "TORCHINDUCTOR_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory()),
        }
        workers: dict[str, Any] = {}
        for peer in [*peers] * (1 + rounds):
            if peer not in workers:
                command = [sys.executable, "-m", "experiments.benchmarks.worker", row, peer, dtype]
                workers[peer] = stack.enter_context(
                    subprocess.Popen(
                        command,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                        env=environment,
                    )
                )
            print(file=workers[peer].stdin, flush=True)
            if not (reply := workers[peer].stdout.readline()):
                raise SystemExit(f"{row} failed for {peer}; --no-compile leaves torch.compile out")
            replies[peer].append(json.loads(reply))
    timings = {}
    for peer, (first, *rest) in replies.items():
        seconds = statistics.median(time for reply in rest for time in reply["times"])
        timings[peer] = Timing(seconds, max(0, first["times"][0] - seconds), rest[-1]["peak"])
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (all)")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    peers = ["ours", "published", "careful", *([] if arguments.no_compile else ["compiled"])]

    table = []
    for name in arguments.rows or ROWS:
        row, timings = ROWS[name], measure(name, peers, arguments.dtype, arguments.rounds)
        ours, careful = timings["ours"], min(timings[peer] for peer in peers[2:])
        line = {"Work": row.title}
        line |= {peer: f"{1000 * t.seconds / row.clips:.1f}" for peer, t in timings.items()}
        theirs = {"Over published": timings["published"], "Over careful": careful}
        for (title, timing), floor in zip(theirs.items(), row.floors, strict=True):
            line[title] = f"{timing.seconds / ours.seconds:.2f}x ({floor})"
        line["Compile, s"] = " / ".join(f"{t.compile_seconds:.0f}" for t in timings.values())
        line["Peak, GB"] = " / ".join(f"{t.peak / 1e9:.1f}" for t in timings.values())
        print(*line.values(), sep="  ", file=sys.stderr)
        table.append(line)
    print("Milliseconds a clip. In brackets: the floor for 2 CPU cores.\n")
    print(tabulate(table, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
