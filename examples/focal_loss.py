"""A loss of your own: the focal loss, for sound events.

acoustic-jax train --config examples/focal_loss.py --workdir runs/focal \
  --config.data.root=recordings --config.loss.gamma=1.5
"""

from dataclasses import dataclass

import optax

from acoustic_jax.components import option
from acoustic_jax.configs import events_default
from acoustic_jax.tasks.events.task import EventLoss


@dataclass(frozen=True)
class FocalLoss(EventLoss):
    gamma: float = option(2.0, "How much less the easy decisions count.", low=0)

    def cross_entropy(self, logits, targets):
        return optax.sigmoid_focal_loss(logits, targets, gamma=self.gamma).mean(-1)


def get_config():
    config = events_default.get_config()
    config.loss.name = "focal_loss:FocalLoss"
    return config
