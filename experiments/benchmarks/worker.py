"""Times one row for one peer, in a process of its own so that its peak memory is its own.

For each line on standard input it does the work for a while, and answers with a line of JSON.
"""

import importlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from experiments.benchmarks.rows import ROWS

_ROUND_SECONDS = 1.0


def main(row: str, peer: str, dtype: str) -> None:
    side = importlib.import_module(
        f"experiments.benchmarks.{'ours' if peer == 'ours' else 'peers'}"
    )
    with tempfile.TemporaryDirectory() as folder:
        work = side.prepare(ROWS[row], peer, dtype, Path(folder))
        for _ in sys.stdin:
            times: list[float] = []
            while sum(times) < _ROUND_SECONDS:
                start = time.perf_counter()
                work()
                times.append(time.perf_counter() - start)
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peak = side.peak_device_bytes() or resident * (1 if sys.platform == "darwin" else 1024)
            print(json.dumps({"times": times, "peak": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
