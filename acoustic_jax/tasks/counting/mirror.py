"""Finding whether a site is mirrored against the weights that fine-tuning starts from."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.data.corpus import Clip
from acoustic_jax.inference.predictor import Predictor

log = logging.getLogger(__name__)

_CLIPS = 48
_SIGNIFICANCE = 0.05
_LEFT_MINUS_RIGHT = np.array([1 if label.endswith("left") else -1 for label in LABELS])
_REMEDIES = {
    "no": "its channels and labels are used as they are",
    "channels": "its channels are reversed, in training and prediction",
    "labels": "the weights' outputs for left and right are swapped",
}


def find_mirror(config: ConfigDict, clips: Sequence[Clip]) -> str:
    """The `data.mirror` under which the weights of `init_from` agree with these training clips."""
    from scipy.stats import pearsonr  # A second to import.

    source, root = config.init_from, Path(config.data.root)
    predictor = Predictor(source)
    frontend = predictor.system.frontend
    if frontend.positions and "positions" in config.features:  # Steering fits any array.
        array = {key: config.features[key] for key in ("positions", "channels")}
        frontend = dataclasses.replace(frontend, **array)
        predictor.system = dataclasses.replace(predictor.system, frontend=frontend)
    if predictor.classes != LABELS:
        return "no"
    clips = sorted(clips, key=lambda clip: -abs(_LEFT_MINUS_RIGHT @ clip.target))[:_CLIPS]
    true = np.array([clip.target for clip in clips]) @ _LEFT_MINUS_RIGHT
    names = [clip.name for clip in clips]
    lengths, read = predictor.open([root / name for name in names])

    def balance(reverse: bool) -> np.ndarray:
        turned = dataclasses.replace(frontend, reverse_channels=reverse)
        predictor.system = dataclasses.replace(predictor.system, frontend=turned)
        scores = [prediction.scores for prediction in predictor.decode(names, lengths, read)]
        return np.nan_to_num(scores) @ _LEFT_MINUS_RIGHT

    def agreement(predicted: np.ndarray) -> tuple[float, float]:
        if len(true) < 3 or not np.ptp(true) or not np.ptp(predicted):
            return 0.0, 1.0
        result = pearsonr(predicted, true)
        return result.statistic, result.pvalue

    plain = balance(False)
    reversed_ = -plain if frontend.fits_any_array else balance(True)
    # The difference is what the model takes from the order of channels, and not from loudness.
    correlation, chance = agreement(plain - reversed_)
    if chance > _SIGNIFICANCE:
        verdict = "Cannot tell whether the site is"
        mirror = "channels" if frontend.reverse_channels else "no"
    elif correlation > 0:
        verdict, mirror = "The site is not", "no"
    else:  # Each direction's lane tells whether the array or the labels are turned round.
        channels = agreement(reversed_)[0] >= agreement(-plain)[0]
        verdict, mirror = "The site is", "channels" if channels else "labels"
    log.log(
        logging.INFO if chance <= _SIGNIFICANCE and mirror == "no" else logging.WARNING,
        "%s mirrored against %s (correlation %+.2f on %d training clips): %s (data.mirror=%s).",
        *(verdict, source, correlation, len(clips), _REMEDIES[mirror], mirror),
    )
    return mirror
