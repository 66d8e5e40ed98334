import numpy as np
import pytest

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.site import read_counts, read_site
from acoustic_jax.data.corpus import Clip, Corpus, split_corpus
from acoustic_jax.errors import UserError
from acoustic_jax.io.tables import label_cell, path_cell, read_table, write_table

HEADER = "path,car_left,car_right,cv_left,cv_right\n"
CLEAN = HEADER + "val/é 1.flac,1.5,2,0,0\nval/b.flac,3,4,1,0\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "windows": CLEAN.encode("cp1252"),
    "unicode_text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal_commas": CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
    "header_case": CLEAN.replace("path,car_left", "Path, Car Left").encode(),
    "empty_rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "title": ("Counts; site 1, May\n\n" + CLEAN).encode(),
    "paths": CLEAN.replace("val/b", ".\\val\\b").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_index_reads_like_the_clean_one(tmp_path, form):
    (tmp_path / "val.csv").write_bytes(SAVED[form])
    counts = read_counts(tmp_path / "val.csv")
    assert counts == {"val/é 1.flac": (1.5, 2, 0, 0), "val/b.flac": (3, 4, 1, 0)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("path,cars\na,1\n", "expected a header"),
        (HEADER + "a,1,nan,0,0\n", "line 2: car_right of a is 'nan'"),
        (HEADER + "a,1,2,3\n", "line 2: cv_right"),
        (HEADER + "a,1,5,2,0,0\n", "6 cells under 5 columns"),
        (HEADER + "a,1,2,0,0\n./a,1,2,0,0\n", "more than once: a"),
        (HEADER + "a,-1,2,0,0\n", "negative"),
        (HEADER + '"a,1,2,0,0\nb,1,2,0,0\n', "quote"),
    ],
)
def test_a_bad_index_names_the_cause(tmp_path, text, message):
    (tmp_path / "val.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_counts(tmp_path / "val.csv")


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    rows = [("=a.wav", "=1+1"), ("-b, c.wav", "@x"), ("d.wav", 'say "so"')]
    write_table(tmp_path / "out", [(path_cell(p), label_cell(label)) for p, label in rows], "\t")
    cells = (tmp_path / "out").read_text().replace("\n", "\t").split("\t")
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    read = read_table(tmp_path / "out", ("path", "label"), headerless=("path", "label"))
    assert [(row.path, row.label) for row in read] == rows


def test_a_site_leaves_out_an_unlabelled_test_index(tmp_path):
    (tmp_path / "train.csv").write_text(CLEAN, "utf-8")
    (tmp_path / "test.csv").write_text("path,split\ntest/0.flac,test\n")
    assert [clip.part for clip in read_site(tmp_path).clips] == ["train", "train"]


def test_a_manifest_merges_rows_and_letter_case(tmp_path):
    (tmp_path / "manifest.csv").write_text(
        "path,label,split\na,Dog,Train\na,rain,train\nb,dog,Validation\nc,,test\n"
    )
    corpus = read_manifest(tmp_path)
    assert corpus.classes == ("Dog", "rain")
    clips = [(clip.target, clip.part) for clip in corpus.clips]
    assert clips == [((1, 1), "train"), ((1, 0), "val"), ((0, 0), "test")]


def test_a_recording_in_two_folds_is_refused(tmp_path):
    (tmp_path / "manifest.csv").write_text("path,label,fold,recording\na,x,1,r7\nb,x,2,r7\n")
    with pytest.raises(UserError, match=r"r7 \(fold1, fold2\)"):
        read_manifest(tmp_path)


def check_splits(corpus, fold):
    splits = split_corpus(corpus, fold, 0.1)
    assert sorted(c.name for s in splits.values() for c in s) == sorted(
        c.name for c in corpus.clips
    )
    assert splits["test"] == [clip for clip in corpus.clips if clip.part == f"fold{fold}"]
    train, val = ({clip.recording for clip in splits[name]} for name in ("train", "val"))
    assert val and not train & val
    assert {c.target for c in splits["val"]} <= {c.target for c in splits["train"]}
    return splits


@pytest.mark.parametrize("seed", range(10))
def test_splits_cover_the_corpus_and_keep_recordings_whole(tmp_path, seed):
    rng = np.random.default_rng(seed)
    recordings = rng.integers(0, 40, rng.integers(30, 200))
    clips = [
        Clip(str(n), tuple(np.eye(4)[r % 4]), f"fold{r % 3}", str(r))
        for n, r in enumerate(recordings)
    ]
    corpus = Corpus(tmp_path, tuple("abcd"), tuple(clips))
    check_splits(corpus, 1)
    with pytest.raises(UserError, match="has the folds 0, 1, 2"):
        split_corpus(corpus, 7, 0.1)


def test_esc10(real_data):
    corpus = read_manifest(real_data / "esc10")
    assert (len(corpus.clips), len(corpus.classes), corpus.folds) == (400, 10, [1, 2, 3, 4, 5])
    for fold in corpus.folds:
        assert 28 <= len(check_splits(corpus, fold)["val"]) <= 36
