"""Times the input pipeline alone, on a prepared set of the CRNNs' minutes in the page cache.

python -m experiments.benchmarks.streaming
"""

import os
import tempfile
import time
from pathlib import Path

import jax

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.config import build, load_config, resolve
from acoustic_jax.sharding import make_mesh
from acoustic_jax.training.datasets import Feed
from experiments.benchmarks.commands import repeat_site, timed

_CLIPS, _EPOCHS = 144, 9


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ACOUSTIC_JAX_CACHE"] = scratch
        set_up_libraries()
        timed(
            folder := Path(scratch), "simulate", "--out", folder / "few", "--train", 2, "--val", 0
        )
        repeat_site(folder / "few", folder / "site", _CLIPS)
        keys = {"data.root": str(folder / "site"), "train.epochs": _EPOCHS}
        config, mesh = resolve(load_config("counting_matching", keys)), make_mesh()
        source = build(config, "source")
        feed = Feed.from_config(
            config, source.load(config, source.survey(config, ()).details, mesh), mesh
        )
        with feed.training_batches(config, 0) as batches:
            for _ in range(feed.steps):
                next(batches)
            start = time.perf_counter()
            read = sum(
                int(jax.device_get(x.lengths).sum()) * x.inputs.itemsize
                for x in map(jax.block_until_ready, batches)
            )
            print(
                f"{read * config.features.channels / (time.perf_counter() - start) / 1e9:.2f} GB/s"
            )


if __name__ == "__main__":
    main()
