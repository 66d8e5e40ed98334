"""Properties of the label and index readers, on seeded random tables."""

import contextlib
import csv
import io
import random

import pytest

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.site import LABELS, read_counts, read_vehicles
from acoustic_jax.data.corpora.tut import read_scenes
from acoustic_jax.errors import UserError, all_faults
from acoustic_jax.io.events import read_events


def word(rng):
    return "".join(rng.choices("abcXYZ019éü,; -'\"", k=rng.randint(0, 9))).join("az")


def saved(rng, header, rows):
    """The table as some spreadsheet might save it."""
    delimiter, order = rng.choice(",;\t|"), rng.sample(range(len(header)), len(header))
    point = "," if delimiter != "," and rng.random() < 0.5 else "."

    def cell(name, value):
        if name == "path":
            return rng.choice([value, f"./{value}", value.replace("/", "\\")])
        return str(value).replace(".", point) if isinstance(value, float) else value

    lines = [["Survey of May"], []] * rng.randint(0, 1)
    lines.append([rng.choice([str.upper, str.title, str])(header[k]) for k in order])
    for row in rows:
        lines += [[cell(header[k], row[k]) for k in order]] + [[""] * len(order)] * rng.randint(
            0, 1
        )
    text, quoting = io.StringIO(), rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    ending = rng.choice(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(lines)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def tables(rng):
    """For each reader: a header, rows, and what it must find in them."""
    names = [f"audio/{n}{word(rng)}.wav" for n in range(rng.randint(1, 12))]
    labels = [word(rng).lower() for _ in names]
    counts = [tuple(rng.randint(0, 40) / 2 for _ in LABELS) for _ in names]
    times = [tuple(sorted(rng.randint(0, 99) / 4 for _ in "ab")) for _ in names]
    folds = [rng.randint(1, 5) for _ in names]

    def manifest(path):
        corpus = read_manifest(path.parent)
        return {c.name: (corpus.classes[c.target.index(1)], int(c.part[4:])) for c in corpus.clips}

    cases = [
        (read_counts, LABELS, counts),
        (
            lambda p: {k: (row.label,) for k, row in read_scenes(p).items()},
            ["label"],
            zip(labels, strict=True),
        ),
        (
            lambda p: {k: next(iter(x), None) for k, x in read_events(p).items()},
            ["onset", "offset", "label"],
            [(*t, x) for t, x in zip(times, labels, strict=True)],
        ),
        (
            lambda p: {k: next(iter(x), None) for k, x in read_vehicles(p).items()},
            ["time", "label"],
            [(t[0], rng.choice(LABELS)) for t in times],
        ),
        (manifest, ["label", "fold"], zip(labels, folds, strict=True)),
    ]
    for read, columns, values in cases:
        expected = dict(zip(names, values, strict=True))
        yield read, saved(rng, ["path", *columns], [(k, *x) for k, x in expected.items()]), expected


@pytest.mark.parametrize("seed", range(4))
def test_however_a_table_is_saved_it_reads_the_same(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "manifest.csv"
    for _ in range(15):
        for read, data, expected in tables(rng):
            path.write_bytes(data)
            assert read(path) == expected, data


@pytest.mark.parametrize("collecting", [all_faults, contextlib.nullcontext])
def test_a_damaged_table_is_read_or_refused_by_name(tmp_path, collecting):
    rng, path, refused = random.Random(0), tmp_path / "manifest.csv", 0
    for _ in range(40):
        for read, data, _ in tables(rng):
            for _ in range(rng.randint(1, 4)):
                at = rng.randrange(len(data) + 1)
                junk = rng.choice([b"", b'"', b"\n", b"\t", b"\0", b"\xff", b"-", b"e999", b"nan"])
                data = data[:at] + junk + data[at + rng.choice([0, 1, 9]) :]
            path.write_bytes(data)
            try:
                with collecting():
                    read_manifest(tmp_path) if read.__name__ == "manifest" else read(path)
            except UserError as error:
                refused += 1
                assert all(str(tmp_path) in fault for fault in error.args)
    assert 50 < refused < 200
