"""Counting on a simulated site that differs from what its meta.json would simulate."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile
from matplotlib.figure import Figure

from acoustic_jax.data.audio import open_audio, read_audio
from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.manifest import read_manifest
from acoustic_jax.data.site import LABELS, SAMPLE_RATE, read_counts, read_vehicles
from acoustic_jax.data.tables import write_table
from acoustic_jax.files import atomic
from acoustic_jax.inference import Predictor
from acoustic_jax.metrics.counting import vehicle_metrics
from acoustic_jax.simulation.traffic import draw_traffic
from experiments.dcase2024.stand_ins import STAND_INS, write_stand_in
from experiments.defaults.base import Row, Study, ablations
from experiments.study.runner import Job

_SITE, _SIZES = 1, {"train": 400, "val": 100, "test": 120}
_OTHER_SITE, _FEW, _MINUTE = 3, (10, 40), 60 * SAMPLE_RATE
_THIRD = {"train.epochs": 10}
_CRNN = {"train.batch_size": 8, "optimizer.learning_rate": 1e-3}

Vehicles = Sequence[Sequence[tuple[float, str]]]  # Each minute's times and labels.
Case = tuple[Callable[[int], np.ndarray], Vehicles]  # Those, after a way to read each minute.


def _score(predictor: Predictor, read: Callable[[int], np.ndarray], true: Vehicles) -> Any:
    found = predictor.decode([""] * len(true), [_MINUTE] * len(true), lambda k, *_: read(k))
    counts = [tuple(sum(x == label for _, x in own) for label in LABELS) for own in true]
    clips = [Clip("", target, "test", "") for target in counts]
    scores = predictor.system.task.evaluate(found, clips, np.array(counts))
    scores["mean_rmse"] = statistics.fmean(scores["rmse"].values())
    scores["mean_tau"] = float(np.mean([x or 0 for x in scores["kendall_tau"].values()]))
    scores["mean"] = float(np.mean([p.scores.sum() for p in found]))
    if "coverage" in scores:
        ours = {number: [event[1:] for event in p.events] for number, p in enumerate(found)}
        scores["f1"] = vehicle_metrics(ours, dict(enumerate(true)), LABELS)["f1"]
        scores["coverage"] = min(scores["coverage"].values())
        scores["width"] = statistics.fmean(scores["interval_width"].values())
    return scores


@functools.cache
def _simulated(number: int, minutes: int, density: int | None = None) -> Case:
    simulator, rng = STAND_INS[number].simulator, np.random.default_rng(1)
    site = dataclasses.replace(simulator.site, density=density or simulator.site.density)
    traffic = [draw_traffic(rng, site, 12, 60) for _ in range(minutes)]
    sound = [simulator.render(rng, vehicles, 60) for vehicles in traffic]
    return sound.__getitem__, [[(v.time, v.label) for v in x if v.counts_in(60)] for x in traffic]


class CountingStudy(Study):
    """A row's labelled minutes include those that it validates on."""

    task = "counting"
    note = "A simulated site. `coverage` is the worst label's; `mean` is vehicles a minute."
    columns = (
        *(f"test.rmse.{label}" for label in LABELS),
        *("test.f1", "test.coverage", "test.width", "val.mean_rmse", "val.mean_tau", "val.f1"),
        *("dead.f1", "dense.f1", "elsewhere.f1", "rain.mean", "still.mean"),
    )
    rows: ClassVar = {
        "default": Row(final=True),
        "minutes0": Row({"data.source": "simulated"}, True),
        **{f"minutes{n}{x}": Row(_THIRD, True) for n in _FEW for x in ("", "_pretrained")},
        "default_pretrained": Row(_THIRD, True),
        "two_microphones": Row(_THIRD, True),
        "baseline": Row(
            _CRNN | {"train.epochs": 16, "data.cache_features": True}, True, "counting_baseline"
        ),
        "matching": Row(_CRNN | {"train.epochs": 4}, True, "counting_matching"),
        # At full length, since a short run does not overfit.
        "with_matching": Row({"loss.matching_weight": 1.0}, versus="default"),
        "no_coherence": Row({"augment.coherence": 0.0}, versus="default"),
        **ablations(
            {"train.epochs": 2, "train.min_clips": 2400},
            no_likelihood={"loss.likelihood_weight": 0.0, "loss.mse_weight": 1.0},
            no_decoys={"augment.decoys": 0.0},
            no_gain={"augment.gain": 0.0, "augment.equaliser": 0.0},
        ),
    }

    @property
    def site(self) -> Path:
        return self.out / "sites" / f"loc{_SITE}"

    def _root(self, name: str) -> Path:
        own = name.startswith(("minutes", "two"))
        return self.out / "sites" / (name.removesuffix("_pretrained") if own else "minutes400")

    def prepare(self, names: Sequence[str]) -> None:
        write_stand_in(self.site, _SITE, _SIZES, 60)
        counts = list(read_counts(self.site / "train.csv").items())
        for root in {self._root(name) for name in [*names, "minutes0"]}:
            if root.exists():
                continue
            with atomic(root) as folder:
                rows = [(self.site / name, *row) for name, row in counts]
                if root.name == "two_microphones":
                    folder.mkdir()
                    for path, *_ in rows:
                        samples = soundfile.read(str(path), dtype="int16")[0][:, ::3]
                        soundfile.write(
                            folder / f"{Path(str(path)).stem}.wav", samples, SAMPLE_RATE
                        )
                    rows = [(Path(f"{Path(name).stem}.wav"), *row) for name, row in counts]
                else:
                    rows = rows[: int(root.name.removeprefix("minutes"))]
                write_table(folder / "train.csv", [("path", *LABELS), *rows])
                STAND_INS[_SITE].meta.write(folder / "meta.json")

    def _split(self, split: str) -> Case:
        names, vehicles = list(read_counts(self.site / f"{split}.csv")), self.site / "vehicles.csv"
        true = read_vehicles(vehicles)

        def read(number: int) -> np.ndarray:
            return soundfile.read(self.site / names[number], dtype="int16")[0].T

        return read, [true.get(name, []) for name in names]

    def _no_traffic(self, labels: Sequence[str], noise: float = 0) -> Case:
        """Real sounds, looped: from ahead, from one side, or unrelated at each microphone.

        Each microphone adds its own noise, `noise` times as strong, which a sound rises out of.
        """
        corpus = read_manifest(self.esc10)
        clips = [clip for clip in corpus.clips if corpus.classes[clip.target.index(1)] in labels]
        names = [clip.name for clip in clips if clip.part > "fold3"]

        def read(number: int) -> np.ndarray:
            sound = read_audio(open_audio(self.esc10 / names[number], SAMPLE_RATE, 1))[0]
            delay = (0, 2, 17_000)[number % 3]
            heard = np.stack([np.resize(np.roll(sound, k * delay), _MINUTE) for k in range(4)])
            hiss = np.random.default_rng(number).standard_normal(heard.shape, np.float32)
            return heard + noise * sound.std() * hiss

        return read, [[]] * len(names)

    def jobs(self, name: str, seed: int) -> list[Job]:
        row, channels = self.rows[name], slice(None, None, 3 if name == "two_microphones" else 1)

        def score(predictor: Predictor) -> dict[str, Any]:
            cases = {"val": self._split("val"), "rain": self._no_traffic(["rain"])}
            if row.final:
                cases["test"] = self._split("test")
            if name == "default" or not row.final:
                read, true = cases["val"]
                alive = np.array([[0], [1], [1], [1]], np.int16)
                cases |= {
                    "dead": (lambda k: alive * read(k), true),
                    "dense": _simulated(_SITE, 16, 2000),  # 40 a minute; training had 10.
                    "elsewhere": _simulated(_OTHER_SITE, 48),
                    "still": self._no_traffic(["dog_bark", "rooster", "sea_waves"], 0.3),
                }
            return {
                case: _score(predictor, lambda k, read=read: read(k)[channels], true)  # type: ignore[misc]
                for case, (read, true) in cases.items()
            }

        overrides = {"seed": seed, "data.root": str(self._root(name)), **row.overrides}
        if name.endswith("_pretrained"):
            overrides["init_from"] = str(self.workdir("minutes0", seed))
        config = row.config or "counting_default"
        return [Job(self.workdir(name, seed), config, overrides, score, 400, 40, 60)]

    def chain(self, name: str, seed: int) -> list[Job]:
        return self.jobs("minutes0", seed) * name.endswith("_pretrained") + self.jobs(name, seed)

    def write_tables(self) -> None:
        super().write_tables()
        figure, minutes = Figure(figsize=(6, 3.6), layout="constrained"), (0, *_FEW, 400)
        axes, cars = figure.subplots(), LABELS[:2]

        def rmse(name: str) -> float:
            found = [self.figure(name, f"test.rmse.{x}") for x in cars] if name in self.rows else []
            return float(np.mean([x.mean if x else np.nan for x in found] or np.nan))

        names = [*(f"minutes{number}" for number in _FEW), "default"]
        pretrained = ["minutes0", *(f"{name}_pretrained" for name in names)]
        axes.plot(list(map(rmse, pretrained)), "o-", label="pre-trained from meta.json")
        axes.plot([np.nan, *map(rmse, names)], "s-", label="from scratch")
        train, test = (
            np.array(list(read_counts(self.site / f"{x}.csv").values())) for x in ("train", "test")
        )
        constant = np.sqrt(np.mean((test - train.mean(0)) ** 2, 0))[:2].mean()
        axes.axhline(constant, color="0.5", linestyle="--", label="predicting the mean")
        axes.set_xticks(range(len(minutes)), list(map(str, minutes)))
        axes.set(xlabel="labelled minutes", ylabel="car RMSE (simulated)", ylim=(0, None))
        axes.legend(frameon=False)
        figure.savefig(self.out / "tables" / "minutes.png", dpi=110)
