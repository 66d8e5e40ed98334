"""Finding whether a site is mirrored against the weights that fine-tuning starts from."""

import dataclasses
import logging

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.data.source import Split
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.runs.trained import load_trained

log = logging.getLogger(__name__)

_CLIPS = 48  # Those whose left and right counts differ most.
_SIGNIFICANCE = 0.05
_LEFT_MINUS_RIGHT = np.array([1 if label.endswith("left") else -1 for label in LABELS])
_REMEDIES = {
    "no": "its channels and labels are used as they are",
    "channels": "its channels are reversed, in training and prediction",
    "labels": "the weights' outputs for left and right are swapped",
}


def find_mirror(config: ConfigDict, train: Split) -> str:
    """Returns the `data.mirror` under which the weights of `init_from` agree with these clips."""
    from scipy.stats import pearsonr  # It takes a second to import.

    source = config.init_from
    pretrained = load_trained(source)
    system, frontend = pretrained.system, pretrained.system.frontend
    if frontend.positions and config.features.positions:  # Steering fits any array.
        array = {key: config.features[key] for key in ("positions", "channels")}
        frontend = dataclasses.replace(frontend, **array)
    own = config.features.sample_rate, config.features.channels
    if system.task.classes != LABELS or (frontend.sample_rate, frontend.channels) != own:
        return "no"
    differences = train.targets @ _LEFT_MINUS_RIGHT
    clips = np.argsort(-abs(differences), stable=True)[:_CLIPS].tolist()
    true, lengths = differences[clips], [train.lengths[index] for index in clips]

    def balance(reverse: bool) -> np.ndarray:
        """Each clip's predicted left count less its right count."""
        turned = dataclasses.replace(frontend, reverse_channels=reverse)
        model = Ensemble(
            (pretrained._replace(system=dataclasses.replace(system, frontend=turned)),)
        )
        found = model.decode([""] * len(clips), lengths, lambda k, a, b: train.read(clips[k], a, b))
        return np.nan_to_num([prediction.scores for prediction in found]) @ _LEFT_MINUS_RIGHT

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
