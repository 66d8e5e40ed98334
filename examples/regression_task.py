"""A task of your own: predicting the number that each file is named for, as in `3.5_take1.wav`."""

import numpy as np
import optax

from acoustic_jax.data.corpus import Clip, Corpus, Layout
from acoustic_jax.losses import Loss, masked_mean
from acoustic_jax.tasks.base import Task


class Numbers(Layout):
    def read(self, root):
        clips = [Clip(x.name, [float(x.stem.split("_")[0])]) for x in sorted(root.glob("*.wav"))]
        return Corpus(root, ["value"], clips)


class Huber(Loss):
    def __call__(self, outputs, targets, frames):
        by_clip = optax.huber_loss(outputs["clip_logits"], targets).mean(1)
        return {"loss": masked_mean(by_clip, frames > 0)}


class Regression(Task):
    def scores(self, outputs, frames):
        return outputs["clip_logits"]

    def metrics(self, scores, targets):
        return {"mae": float(np.abs(scores - targets).mean())}


def get_config():
    return {
        "task": "regression_task:Regression",
        "data": {"layout": "regression_task:Numbers", "cache_features": True},
        "model": {"name": "tagger", "pooling": "soft_maximum", "contrast": False},
        "loss": {"name": "regression_task:Huber"},
        "train": {"epochs": 30, "batch_size": 8, "monitor": "mae"},
    }
