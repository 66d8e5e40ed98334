"""After the last epoch: tuning how the best checkpoint's scores are decoded."""

import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from acoustic_jax.config import draws_streets, is_simulated
from acoustic_jax.data.corpus import Clip
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.inference.windows import predict_step
from acoustic_jax.runs.checkpoints import best_step
from acoustic_jax.runs.workdir import read_run, read_tuning, write_tuning
from acoustic_jax.sharding import make_mesh
from acoustic_jax.simulation.streets import Streets
from acoustic_jax.tasks.base import Window

log = logging.getLogger(__name__)

Validation = tuple[list[list[Window]], Sequence[Clip], np.ndarray]


def _recordings(predictor: Predictor) -> Validation:
    simulated = is_simulated(predictor.run.config)
    val = predictor.simulated_split() if simulated else predictor.split("val")
    found = {index: list(windows) for index, windows in predictor.windows(val.lengths, val.read)}
    return [found[index] for index in range(len(found))], val.clips, val.targets


def _streets(predictor: Predictor) -> Validation:
    """These exist only as features."""
    config, system = predictor.run.config, predictor.system
    streets = Streets.from_config(config, system.frontend, make_mesh(jax.local_devices()[:1]))
    records = streets.validation(config.data.simulation.val_clips)
    edges, windows = system.frontend.frame_edges(0, streets.length), []
    for record in records:
        features, length = tuple(x[None] for x in record.read()), np.array([record.length])
        scores, frames = jax.device_get(predict_step(system, predictor.variables, features, length))
        windows.append([Window(scores[0], frames[0], edges)])
    return windows, [], np.array([record.target for record in records])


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
    windows, clips, targets = (_streets if draws_streets(config) else _recordings)(predictor)
    write_tuning(workdir, predictor.step, predictor.system.task.tune(windows, clips, targets))
    log.info("Tuned the decoding on %d validation clips.", len(windows))
