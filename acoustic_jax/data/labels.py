"""Faults in labels that can be read, but that would spoil a run or a score."""

import collections
import contextlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.errors import listing
from acoustic_jax.io.tables import canonical

# What spreadsheets, pandas, R and databases write where a value is missing or a formula failed.
_MISSING = re.compile(r"#(n/?a|nv|\w+[!?]|div/0!)|n/a|na|<na>|nan|null")
_ONSET_SLACK, _OFFSET_SLACK = 0.1, 1.0  # s, for times that were rounded up past the clip's end.


def _loosely(label: str) -> object:
    with contextlib.suppress(ValueError):
        return float(label.replace(",", "."))
    plain = canonical(unicodedata.normalize("NFKC", label))
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", plain).rstrip(".")


def class_faults(where: object, classes: Sequence[str]) -> Iterator[str]:
    """Names the classes that are slips: missing values, second spellings and lists."""
    alike, known = collections.defaultdict(list), set(map(canonical, classes))
    for label in classes:
        alike[_loosely(label)].append(label)
        parts = [canonical(part) in known for part in re.split("[,;|]", label)]
        if _MISSING.fullmatch(canonical(label)):
            yield f"{where}: the label {label!r} marks a missing value; mend or remove its rows"
        # A label's own commas have a space after them, as in `Air horn, truck horn`.
        elif len(parts) > 1 and (all(parts) or (any(parts) and ", " not in label)):
            yield f"{where}: the label {label!r} joins several; give each label a row of its own"
    for labels in alike.values():
        if len(labels) > 1:
            yield f"{where}: the labels {listing(map(repr, labels))} look like one; spell it alike"


def training_faults(corpus: Corpus, train: Sequence[Clip]) -> Iterator[str]:
    """Names what a classifier could not learn from these clips."""
    targets = {clip.target for clip in train}
    columns = zip(corpus.classes, zip(*targets, strict=True), strict=True)
    unseen = [name for name, column in columns if not any(column)]
    # Where audio is expected to be absent, a small download may lack a whole class.
    if unseen and not corpus.absent:
        yield f"{corpus.root}: no training clip has the class {listing(map(repr, unseen))}"
    if len(targets) == 1:
        yield f"{corpus.root}: every training clip has the same labels, so one class is all it has"


def time_faults(corpus: Corpus, clips: Iterable[tuple[Clip, float]]) -> Iterator[str]:
    """Names the clips, each given with its length in s, that have an event past their end."""
    if not corpus.exact_times:
        return
    for clip, seconds in clips:
        for onset, offset, label in clip.events or ():
            if onset > seconds + _ONSET_SLACK or offset > seconds + _OFFSET_SLACK:
                yield (
                    f"{corpus.root / clip.name}: lasts {seconds:g} s, but has {label} at "
                    f"{offset:g} s; expected times in seconds from the clip's start"
                )
                break
