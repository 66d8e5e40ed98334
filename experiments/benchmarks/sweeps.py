"""Times one `sweep` of eight runs beside eight `train` commands, each side from an empty cache.

    python -m experiments.benchmarks.sweeps --config scene_default --config.data.root=esc10

The runs are two learning rates by four seeds. Further arguments are passed to every command.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from experiments.benchmarks.commands import timed

_RATES, _SEEDS = ("0.001", "0.003"), "0123"


def main() -> None:
    words = argparse.ArgumentParser(description=__doc__).parse_known_args()[1]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        grid = f"optimizer.learning_rate={','.join(_RATES)}", f"seed={','.join(_SEEDS)}"
        sweep = timed(Path(first), "sweep", *words, "--workdir", f"{first}/runs", "--over", *grid)
        apart = 0.0
        for rate, seed in itertools.product(_RATES, _SEEDS):
            keys = f"--config.optimizer.learning_rate={rate}", f"--config.seed={seed}"
            run = "--workdir", f"{second}/{rate}_{seed}"
            apart += timed(Path(second), "train", *words, *keys, *run).seconds
    print(f"sweep: {sweep}; eight commands: {apart:.1f} s; {apart / sweep.seconds:.2f}x")


if __name__ == "__main__":
    main()
