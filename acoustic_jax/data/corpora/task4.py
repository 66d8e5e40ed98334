"""The layout of DCASE 2017 Task 4: the official label files, and audio anywhere below them."""

from collections.abc import Mapping
from pathlib import Path

from acoustic_jax.data.corpus import Clip, Corpus, Layout
from acoustic_jax.errors import UserError
from acoustic_jax.io.events import Event, listed_name, read_events, read_tags
from acoustic_jax.io.folders import find_audio
from acoustic_jax.io.tables import check_size, spellings, target_of

_VIDEO_ID = 11  # Characters.


def _label_file(root: Path, strength: str, name: str) -> Path:
    return root / f"groundtruth_{strength}_label_{name}_set.csv"


def _by_listed_name[T](clips: Mapping[str, list[T]]) -> dict[str, list[T]]:
    merged: dict[str, list[T]] = {}
    for name, items in clips.items():
        merged.setdefault(listed_name(name), []).extend(items)
    return merged


class Task4(Layout):
    """DCASE 2017 Task 4."""

    def recognises(self, root: Path) -> bool:
        official = any(root.glob("groundtruth_*_label_*_set.csv"))
        return official and not (root / "manifest.csv").exists()

    def read(self, root: Path) -> Corpus:
        """The test split is the testing set or, in a root without one, the evaluation set."""
        held_out = "testing" if any(root.glob("groundtruth_*_testing_set.csv")) else "evaluation"
        tags: dict[str, dict[str, list[str]]] = {}
        events: dict[str, list[Event]] = {}
        for part, name in ("train", "training"), ("test", held_out):
            weak, strong = (_label_file(root, strength, name) for strength in ("weak", "strong"))
            tags[part] = _by_listed_name(read_tags(weak)) if weak.exists() else {}
            if strong.exists():
                for clip_name, found in _by_listed_name(read_events(strong)).items():
                    events[clip_name] = found
                    tags[part].setdefault(clip_name, []).extend(event.label for event in found)
        classes = spellings(
            label for part in tags.values() for found in part.values() for label in found
        )
        check_size(root, sum(map(len, tags.values())), len(classes))
        files = {listed_name(p.name): p.relative_to(root).as_posix() for p in find_audio(root)}
        clips: list[Clip] = []
        absent: list[Clip] = []
        for part, listed in tags.items():
            for name, labels in listed.items():
                target = target_of(labels, classes)
                timed = tuple(events[name]) if name in events else None
                clip = Clip(files.get(name, name), target, part, name[:_VIDEO_ID], timed)
                (clips if name in files else absent).append(clip)
        if not clips:
            raise UserError(
                f"{root}: no listed clip has audio; expected names like YID_30.000_40.000.wav"
            )
        # Its videos may be shorter than they are listed.
        return Corpus(root, tuple(classes.values()), tuple(clips), tuple(absent), exact_times=False)
