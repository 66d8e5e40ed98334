"""Finding duplicate recordings by their samples, whatever their files' names and folders."""

import collections
from collections.abc import Callable, Collection, Iterable, Sequence

from acoustic_jax.data.corpus import Clip
from acoustic_jax.errors import UserError, fault
from acoustic_jax.io.audio import AudioFile, content_hash, fingerprint
from acoustic_jax.io.parallel import try_each

_PLACEHOLDER_USES = 3  # Accidental duplicates do not average more uses per sound than this.


def _hashes(function: Callable[..., str], files: Sequence[AudioFile]) -> list[str]:
    results = try_each(lambda file: function(file.path, file.header), files, "Comparing")
    fault(*(str(result) for result in results if isinstance(result, UserError)))
    return [result if isinstance(result, str) else "" for result in results]


def identify(files: Sequence[AudioFile], known: Iterable[str] = ()) -> list[str]:
    """Returns an identity for each file, which only its copies share; "" for digital silence.

    It is the fingerprint of an excerpt. Where that is not enough to tell files apart, here or among
    the `known` identities, a colon and a hash of all the samples follow.
    """
    found = _hashes(fingerprint, files)
    shared = {x.partition(":")[0] for x in known if ":" in x}
    shared |= {x for x, uses in collections.Counter(found).items() if x and uses > 1}
    unsure = [index for index, x in enumerate(found) if x in shared]
    for index, whole in zip(unsure, _hashes(content_hash, [files[k] for k in unsure]), strict=True):
        found[index] += f":{whole}"
    return found


def is_among(identity: str, known: Collection[str]) -> bool:
    """Whether an identity from `identify`, or its fingerprint, is `known`. Silence never is."""
    return bool(identity) and (identity in known or identity.partition(":")[0] in known)


def are_placeholders(identities: Iterable[str]) -> bool:
    """Whether a few sounds stand in for a whole dataset, as in a test of its layout."""
    sounds = list(filter(None, identities))
    return len(sounds) > _PLACEHOLDER_USES * len(set(sounds))


def joined_recordings(copies: Sequence[Sequence[Clip]]) -> dict[str, str]:
    """Maps recordings that these groups of duplicate clips link together to one shared name."""
    if not copies:
        return {}
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import.

    linked = DisjointSet(clip.recording for group in copies for clip in group)
    for first, *others in copies:
        for other in others:
            linked.merge(first.recording, other.recording)
    return {name: least for names in linked.subsets() for least in [min(names)] for name in names}
