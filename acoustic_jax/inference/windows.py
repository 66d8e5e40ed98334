"""Running a model over recordings of any length, a batch of windows at a time."""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from tqdm import tqdm

from acoustic_jax.data.batch import pad_rows, pad_time, padded_length
from acoustic_jax.data.inspection import Inspection, inspect_array
from acoustic_jax.data.source import Read
from acoustic_jax.io.parallel import map_files
from acoustic_jax.runs.trained import Trained
from acoustic_jax.sharding import by_batch, make_mesh, replicated
from acoustic_jax.system import System, Variables
from acoustic_jax.tasks.decoding import Window
from acoustic_jax.traces import remembered

# Samples in a device's batch. A CPU gains nothing from more than a minute of four channels.
_CPU_BATCH_SAMPLES = 2**22
_ACCELERATOR_BATCH_SAMPLES = 2**26
_MARGINS_IN_WINDOW = 16  # So overlapping windows repeat an eighth of the work.
_MAX_PADDING = 0.05  # Of the rows. With the next figure, padding adds at most a quarter in all.
_SIZES_IN_OCTAVE = 4
# A CPU predicts about this many samples in the time that it takes to compile for a new size.
_COMPILING_IN_SAMPLES = 2**26


class _Span(NamedTuple):
    """The samples that are read. The frames of the margins, `before` and `after`, are dropped."""

    recording: int
    start: int
    stop: int
    before: int = 0
    after: int = 0


@functools.partial(jax.jit, static_argnums=(0, 4))
def predict_step(
    system: System,
    variables: Variables,
    samples: Array,
    lengths: Array,
    extras: tuple[str, ...] = ("frames",),
) -> tuple[Array, Array | None, Array | None]:
    """Returns a batch's scores and, where `extras` names them, its "frames" and its "embedding"."""
    features, frames = system.model_inputs(samples, lengths)
    outputs = system.apply(variables, features, frames)
    return (
        system.task.scores(outputs, frames),
        system.task.frame_scores(outputs) if "frames" in extras else None,
        outputs["embedding"] if "embedding" in extras else None,
    )


@functools.lru_cache(64)
def _remembered_step(system: System, extras: tuple[str, ...], *samples: Any) -> Any:
    """`predict_step` for samples of one shape and dtype, which a later process need not trace."""

    def trace() -> bytearray:
        lengths = jax.ShapeDtypeStruct(samples[0][:1], np.int32)
        inputs = system.variable_shapes(), jax.ShapeDtypeStruct(*samples), lengths
        return jax.export.export(predict_step)(system, *inputs, extras).serialize()

    return jax.jit(jax.export.deserialize(remembered((system, extras, samples), trace)).call)


def _predict(
    member: Trained, samples: np.ndarray, lengths: np.ndarray, extras: tuple[str, ...]
) -> Any:
    """Starts `predict_step` on this process's devices, or on one if they cannot share the rows."""
    system, variables, devices = member.system, member.variables, jax.local_devices()
    if len(devices) > 1 and len(samples) % len(devices) == 0:
        with jax.set_mesh(mesh := make_mesh(devices)):
            rows = jax.device_put((samples, lengths), by_batch(mesh))
            return predict_step(system, jax.device_put(variables, replicated(mesh)), *rows, extras)
    if system.is_remembered:
        step = _remembered_step(system, extras, samples.shape, samples.dtype)
        return step(variables, samples, lengths)
    return predict_step(system, variables, samples, lengths, extras)


def _rows(windows: int, most: int, devices: int) -> int:
    """The rows in a batch: as many as leave little padding, from few choices, to compile few."""
    choices = (devices << k for k in reversed(range(max(most, 1).bit_length())))
    return next((n for n in choices if -windows % n <= _MAX_PADDING * windows), 1)


def _tightened(plan: list[tuple[int, _Span]], usual: int, channels: int) -> list[tuple[int, _Span]]:
    """Gives windows a size close to their length, wherever that saves more than it compiles.

    A recording's windows keep one size, as they must stay together when the plan is sorted.
    """
    close, saved = collections.Counter[int](), collections.Counter[int]()
    for size, (index, start, stop, *_) in plan:
        steps = math.ceil(_SIZES_IN_OCTAVE * math.log2(max(stop - start, 1) / usual))
        rounded = math.ceil(usual * 2 ** (steps / _SIZES_IN_OCTAVE))
        close[index] = max(close[index], stop - start, min(rounded, size))
    for size, span in plan:
        saved[close[span.recording]] += (size - close[span.recording]) * channels
    worthwhile = {index: n for index, n in close.items() if saved[n] > _COMPILING_IN_SAMPLES}
    return [(worthwhile.get(span.recording, size), span) for size, span in plan]


def _average(members: Sequence[Any]) -> Any:
    """The mean of several models' scores and frames, with their embeddings side by side."""
    if len(members) == 1:
        return members[0]
    scores, frames, embeddings = zip(*members, strict=True)
    return (
        np.mean(scores, 0),
        None if frames[0] is None else np.mean(frames, 0),
        None if embeddings[0] is None else np.concatenate(embeddings, -1),
    )


def _plan(members: Sequence[Trained], lengths: Sequence[int]) -> list[tuple[int, _Span]]:
    """Each window with its padded size, sorted by that, so that few shapes are compiled.

    For a model with a `reach`, windows overlap by that, so no event is cut in two. The last one
    starts early enough to be as long as the others, since a model may compare events within one.
    For other models the windows are of equal length, so that no very short one is left at the end.
    """
    system, clip_samples, plan = members[0].system, members[0].run.clip_samples, []
    usual = max(clip_samples, system.task.decoding.min_window * system.frontend.sample_rate)
    reach = max(getattr(member.system.model, "reach", 0) for member in members)
    margin = reach * system.frontend.stride
    core = margin * _MARGINS_IN_WINDOW
    for index, length in enumerate(lengths):
        if reach and length > max(clip_samples, core + 2 * margin):
            for start in range(0, length - margin, core):
                more = start + core + margin < length
                stop = start + core + margin if more else length
                margins = min(start, core + 2 * margin - (stop - start)) // margin
                span = _Span(index, start - margins * margin, stop, margins * reach, reach * more)
                plan.append((core + 2 * margin, span))
            continue
        count = 1 if reach else max(1, round(length / usual))
        size = padded_length(-(-length // count), clip_samples)
        # Such a model is given clips of any length, and a short one would be mostly padding.
        if reach and system.frontend.fits_any_array and length <= clip_samples // 4:
            size = clip_samples // 4
        edges = (length * number // count for number in range(count + 1))
        plan += [(size, _Span(index, *span)) for span in itertools.pairwise(edges)]
    return sorted(_tightened(plan, clip_samples, system.frontend.channels))


def run_windows(
    members: Sequence[Trained], lengths: Sequence[int], read: Read, extras: tuple[str, ...]
) -> Iterator[tuple[int, Iterator[Window]]]:
    """Yields each recording's index with its windows, which must be used before the next one's.

    Args:
      members: the models to average.
      lengths: each recording's samples.
      read: reads a part of a recording.
      extras: as for `predict_step`.
    """
    plan, frontend = _plan(members, lengths), members[0].system.frontend
    sizes = collections.Counter(size for size, _ in plan)
    budget = _CPU_BATCH_SAMPLES if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SAMPLES

    def load(item: tuple[int, _Span]) -> tuple[int, Any, np.ndarray]:
        size, span = item
        samples = read(*span[:3])
        found = inspect_array(samples, frontend) if frontend.positions else None
        return size, (span, found), found.corrected(samples) if found else samples

    def batches() -> Iterator[tuple[list[tuple[_Span, Inspection | None]], Any]]:
        bar = tqdm(plan, "Predicting", unit="clip", delay=2)
        clips: Iterator[Any] = map_files(load, bar)
        for size, group in itertools.groupby(clips, lambda clip: clip[0]):
            most = budget // (size * frontend.channels)
            rows = _rows(sizes[size], most, jax.local_device_count())
            while batch := list(itertools.islice(group, rows)):
                samples = pad_time([clip for *_, clip in batch], rows, size)
                real = pad_rows([clip.shape[1] for *_, clip in batch], rows, np.int32)
                found = [_predict(member, samples, real, extras) for member in members]
                yield [span for _, span, _ in batch], found

    def windows() -> Iterator[tuple[int, Window]]:
        # The next batch is on the device while this one is decoded.
        for (spans, outputs), _ in itertools.pairwise(itertools.chain(batches(), [([], None)])):
            scores, frames, embeddings = _average(jax.device_get(outputs))
            for row, ((index, start, stop, before, after), found) in enumerate(spans):
                edges = frontend.frame_edges(start, stop)[before : -after or None]
                own = None if frames is None else frames[row, before:][: len(edges) - 1]
                middles = (edges[:-1] + edges[1:]) / 2 * frontend.sample_rate - start
                embedding = None if embeddings is None else embeddings[row]
                yield index, Window(scores[row], own, edges, found and found.at(middles), embedding)

    for index, group in itertools.groupby(windows(), lambda item: item[0]):
        yield index, (window for _, window in group)
