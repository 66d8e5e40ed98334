"""A config's `train` section."""

import dataclasses

from ml_collections import ConfigDict

from acoustic_jax.components import option
from acoustic_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """How long a run trains, what an epoch holds, and which checkpoint is the best."""

    epochs: int = option(100, "The most epochs to train for.", 1, 10**6)
    batch_size: int = option(64, "The clips in a batch, over all devices.", 1, 10**6)
    patience: int | None = option(
        None, "Stop after this many epochs without a better checkpoint. None never stops early.", 1
    )
    min_epochs: int = option(0, "Patience stops no run before this epoch.", 0, 10**6)
    monitor: str = option(
        "",
        "The validation metric that chooses the best checkpoint, as `metrics.jsonl` names it after "
        "`val/`. A metric with a value for each class is averaged. If empty, the loss chooses.",
    )
    monitor_mode: str = option(
        "auto",
        "Whether that metric should be low or high. `auto` decides by its name.",
        choices=("auto", "min", "max"),
    )
    min_gain: float = option(0.0, "By how much that metric must improve on the best so far.", 0)
    keep_last: bool = option(
        False,
        "Without a `monitor`, keep the last epoch rather than that with the lowest validation "
        "loss, which a few dozen clips pick mostly by chance. It suits a rate that decays to zero.",
    )
    min_clips: int = option(
        0, "The training set is repeated until an epoch has at least this many clips.", 0, 10**6
    )
    balanced: bool = option(False, "Fill each epoch evenly from every class, repeating rare ones.")
    frame_batches: bool = option(False, "For the MLP: a batch holds shuffled frames, not clips.")
    freeze: tuple[str, ...] = option((), "Globs of the layers to leave unchanged.")
    device_data_gb: float | None = option(
        None,
        "A prepared dataset that takes no more than this on each device is kept there, and a "
        "larger one is streamed. None allows a third of a device's memory, or 1 GB on a CPU.",
        0,
    )
    log_every: int = option(50, "The steps between the lines of `steps.jsonl`, or 0 for none.", 0)
    profile_steps: int = option(
        0, "The steps to record a profiler trace of, in `profile/`.", 0, 1000
    )

    def check(self, config: ConfigDict) -> None:
        """Raises a `UserError` if these keys conflict with each other or with the config."""
        if self.frame_batches and not ("context" in config.model and config.data.cache_features):
            raise UserError("train.frame_batches needs data.cache_features, and a model.context")
        if self.keep_last and self.patience and not self.monitor:
            raise UserError("train.patience looks for the best epoch; set train.keep_last=False")
