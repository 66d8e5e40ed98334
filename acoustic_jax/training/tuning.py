"""After the last epoch: tuning how the best checkpoint's scores are decoded."""

import logging
from pathlib import Path

from acoustic_jax.checkpoints import best_step
from acoustic_jax.config import is_simulated
from acoustic_jax.inference import Predictor
from acoustic_jax.workdir import read_run, read_tuning, write_tuning

log = logging.getLogger(__name__)


def tune_decoding(workdir: Path) -> None:
    """On the validation clips, if the config asks for it and it has not been done."""
    config = read_run(workdir).config
    if (
        "decoding" not in config
        or not config.decoding.tune
        or read_tuning(workdir, best_step(workdir))
    ):
        return
    predictor = Predictor(workdir)
    val = predictor.simulated_split() if is_simulated(config) else predictor.split("val")
    found = {index: list(windows) for index, windows in predictor.windows(val.lengths, val.read)}
    windows = [found[index] for index in range(len(found))]
    write_tuning(
        workdir, predictor.step, predictor.system.task.tune(windows, val.clips, val.targets)
    )
    log.info("Tuned the decoding on %d validation clips.", len(windows))
