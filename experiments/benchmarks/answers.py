"""Times whole `predict` commands beside those of another checkout, such as an earlier release.

    python -m experiments.benchmarks.answers --against OTHER_CHECKOUT --workdir RUN [RUN ...]

Both must be able to open each run, which takes four channels at 16 kHz. The checkouts take turns.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import soundfile
from tabulate import tabulate

from experiments.benchmarks.commands import timed

_SHORT_FILES, _SHORT_SECONDS = 300, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, nargs="+", required=True)
    parser.add_argument("--rounds", type=int, default=3, help="after the first, which compiles")
    arguments, table = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        timed(
            folder := Path(scratch), "simulate", "--out", folder / "site", "--train", 1, "--val", 0
        )
        samples, rate = soundfile.read(minute := folder / "site/train/00000.flac", dtype="int16")
        (short := folder / "short").mkdir()
        for k in range(_SHORT_FILES):
            soundfile.write(
                short / f"{k}.flac", samples[k * rate // 6 :][: _SHORT_SECONDS * rate], rate
            )
        for number, run in enumerate(arguments.workdir):
            for name, audio in ("one minute", minute), (f"{_SHORT_FILES} files of 2 s", short):
                times: dict[Path, list[float]] = {Path.cwd(): [], arguments.against: []}
                for checkout in [*times] * (1 + arguments.rounds):
                    own = folder / f"{number} {name} {checkout == Path.cwd()}"
                    out = own / f"{len(times[checkout])}.csv"
                    words = "predict", "--workdir", run.resolve(), "--out", out, audio
                    times[checkout].append(timed(own, *words, checkout=checkout).seconds)
                ours, theirs = (statistics.median(x[1:]) for x in times.values())
                table.append(
                    [run, name, *(x[0] for x in times.values()), ours, theirs, theirs / ours]
                )
    headers = ["Run", "Input", "First start, s", "Theirs", "Later starts, s", "Theirs", "Ratio"]
    print(tabulate(table, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
