"""Frame scores under a spectrogram, beside the true events."""

import functools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import acoustic_jax
from acoustic_jax.data.tables import canonical

_CLIPS = 4


def _cut(samples: np.ndarray, _: int, start: int, stop: int) -> np.ndarray:
    return samples[:, start:stop]


def plot_frames(workdir: Path, path: Path) -> None:
    """Of the first test clips that have events: they are not chosen by how well they score."""
    predictor = acoustic_jax.load(workdir)
    test, figure = predictor.split("test"), Figure(figsize=(13, 8), layout="constrained")
    chosen = [i for i in range(len(test.lengths)) if test.clips[i].events][:_CLIPS]
    columns = {canonical(name): column for column, name in enumerate(predictor.classes)}
    grid = figure.add_gridspec(2, 2)
    for number, index in enumerate(chosen):
        clip, samples = test.clips[index], test.read(index, 0, test.lengths[index])
        found = predictor.windows([samples.shape[1]], functools.partial(_cut, samples))
        windows = [window for _, own in found for window in own]
        times = np.concatenate([window.edges[:-1] for window in windows])
        frames = np.concatenate([w.frames for w in windows if w.frames is not None])
        above, below = grid[number].subgridspec(2, 1).subplots(sharex=True, squeeze=False)[:, 0]
        mel = predictor.system.frontend(samples[None])[0][0, 0].T
        above.imshow(
            mel, origin="lower", aspect="auto", extent=(0, windows[-1].edges[-1], 0, len(mel))
        )
        above.set_title(clip.name, parse_math=False)
        above.set_ylabel("mel band")
        below.plot(times, frames, color="0.8", linewidth=0.8)
        events = clip.events or ()
        for colour, label in enumerate(dict.fromkeys(event.label for event in events)):
            below.plot(times, frames[:, columns[canonical(label)]], f"C{colour}", label=label)
            for onset, offset, _ in (event for event in events if event.label == label):
                below.axvspan(onset, offset, color=f"C{colour}", alpha=0.15)
        below.set(xlabel="s; shading is the true events", ylabel="frame score", ylim=(0, 1.02))
        below.legend(fontsize="small")
    figure.savefig(path, dpi=90)
