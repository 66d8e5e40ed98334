"""RMSE and Kendall's tau-b for each label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float


def counting_metrics(
    predicted: Float[np.ndarray, "clips labels"],
    true: Float[np.ndarray, "clips labels"],
    labels: Sequence[str],
) -> dict[str, Any]:
    """Scores the raw and the rounded predictions; tau-b punishes raw ones for having no ties.

    A tau that is undefined is None, and `notes` says why.
    """
    from scipy.stats import kendalltau  # A second to import, which `predict` need not pay.

    metrics: dict[str, Any] = {"clips": len(true)}
    notes = []
    predicted = np.asarray(predicted, np.float64)
    for suffix, kind, values in ("", "", predicted), ("_rounded", "rounded ", predicted.round()):
        rmse = np.sqrt(np.mean(np.square(values - true), axis=0))
        metrics[f"rmse{suffix}"] = dict(zip(labels, rmse.tolist(), strict=True))
        taus = metrics[f"kendall_tau{suffix}"] = dict.fromkeys(labels)
        for label, ours, theirs in zip(labels, values.T, true.T, strict=True):
            if not np.ptp(theirs):
                notes.append(f"{label}: tau is undefined, as every true count is {theirs[0]:g}")
            elif not np.ptp(ours):
                notes.append(f"{label}: tau is undefined, as every {kind}prediction is {ours[0]:g}")
            else:
                taus[label] = float(kendalltau(ours, theirs).statistic)
    return metrics | {"notes": list(dict.fromkeys(notes))}
