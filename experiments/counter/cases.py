"""Minutes whose vehicles are known, and a counter's scores on them."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.site import LABELS, SAMPLE_RATE
from acoustic_jax.data.corpus import Clip
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.audio import open_audio, read_audio
from acoustic_jax.io.parallel import map_files
from acoustic_jax.metrics.counting import TOLERANCE, vehicle_metrics
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.traffic import draw_traffic
from experiments.dcase2024.stand_ins import STAND_INS

MINUTE = 60 * SAMPLE_RATE
STILL_SOUNDS = ("dog_bark", "rooster", "sea_waves")


class Case(NamedTuple):
    """A way to read each minute, and its vehicles: times, labels and perhaps speeds in km/h."""

    read: Callable[[int], np.ndarray]
    vehicles: Sequence[Sequence[tuple[Any, ...]]]


def stand_in(number: int, **changes: Any) -> Simulator:
    """With other values for some fields of its site."""
    simulator = STAND_INS[number].simulator
    return dataclasses.replace(simulator, site=dataclasses.replace(simulator.site, **changes))


@functools.lru_cache(2)
def simulated(simulator: Simulator, minutes: int) -> Case:
    """At noon, when there are 1.2 times the site's density."""
    rng = np.random.default_rng(1)
    traffic = [draw_traffic(rng, simulator.site, 12, 60) for _ in range(minutes)]
    draws = zip(rng.spawn(minutes), traffic, strict=True)
    sound = list(map_files(lambda draw: simulator.render(*draw, 60), draws))
    true = [[(v.time, v.label, v.speed) for v in x if v.counts_in(60)] for x in traffic]
    return Case(sound.__getitem__, true)


def no_traffic(esc10: Path, labels: Sequence[str], noise: float = 0) -> Case:
    """Real sounds, looped, at four microphones: from either side, or unrelated at each one.

    Each microphone adds its own noise, `noise` times as strong, which a sound rises out of.
    """
    corpus = read_manifest(esc10)
    clips = [clip for clip in corpus.clips if corpus.classes[clip.target.index(1)] in labels]
    names = [clip.name for clip in clips if clip.part > "fold3"]

    def read(number: int) -> np.ndarray:
        sound = read_audio(open_audio(esc10 / names[number], SAMPLE_RATE, 1))[0]
        delay = (-1, 2, 17_000)[number % 3]
        heard = np.stack([np.resize(np.roll(sound, k * delay), MINUTE) for k in range(4)])
        hiss = np.random.default_rng(number).standard_normal(heard.shape, np.float32)
        return heard + noise * sound.std() * hiss

    return Case(read, [[]] * len(names))


def score(predictor: Predictor, case: Case) -> dict[str, Any]:
    """`coverage` is the worst label's; `mean` is vehicles a minute. A refused minute has none."""
    size = len(case.vehicles)
    found = predictor.decode([""] * size, [MINUTE] * size, lambda k, *_: case.read(k))
    found = [p._replace(scores=np.nan_to_num(p.scores)) for p in found]
    counts = [tuple(sum(v[1] == label for v in own) for label in LABELS) for own in case.vehicles]
    clips = [Clip("", target, "test", "") for target in counts]
    scores = predictor.system.task.evaluate(found, clips, np.array(counts))
    scores["mean_rmse"] = statistics.fmean(scores["rmse"].values())
    scores["mean_tau"] = float(np.mean([x or 0 for x in scores["kendall_tau"].values()]))
    scores["mean"] = float(np.mean([p.scores.sum() for p in found]))
    scores["refused"] = sum(bool(p.faults) for p in found)
    if "coverage" in scores:
        ours = {number: [event[1:] for event in p.events] for number, p in enumerate(found)}
        theirs: Any = {number: [v[:2] for v in own] for number, own in enumerate(case.vehicles)}
        scores["f1"] = vehicle_metrics(ours, theirs, LABELS)["f1"]
        scores["coverage"] = min(scores["coverage"].values())
        scores["width"] = statistics.fmean(scores["interval_width"].values())
    errors = [
        abs(speed / true[2] - 1)
        for p, own in zip(found, case.vehicles, strict=True)
        for event, speed in zip(p.events, p.speeds, strict=False)
        for true in own
        if abs(true[0] - event.onset) <= TOLERANCE and true[1][-4:] == event.label[-4:]
    ]
    return scores | ({"speed_error": float(np.nanmedian(errors))} if errors else {})
