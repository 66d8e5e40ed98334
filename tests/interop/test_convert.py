import os
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.cli.main import main
from acoustic_jax.cli.weights import import_checkpoint
from acoustic_jax.config import load_config
from acoustic_jax.errors import UserError
from acoustic_jax.interop.torch_file import read_checkpoint
from tests.helpers import TINY_CRNN, TINY_FRAMECNN, train


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="install the torch extra to write checkpoints")


@pytest.fixture
def reference(torch):
    from experiments.torch_reference.features import Features
    from experiments.torch_reference.models import build_model

    def make(name, overrides=None):
        torch.manual_seed(0)
        config = load_config(name, overrides)
        return Features(config.features), build_model(config, 3).eval()

    return make


def test_the_organisers_checkpoint_gives_their_counts(real_data, tmp_path):
    folder = real_data / "organisers_baseline"
    assert main(["import-torch", str(folder / "best.ckpt"), "--workdir", str(tmp_path)]) == 0
    counts = acoustic_jax.load(tmp_path)(folder / "clip.flac")
    assert_allclose(counts, np.load(folder / "expected.npz")["counts"], atol=1e-3)
    assert read_checkpoint(folder / "best.ckpt")[1]["stft_params"]["hop_length"] == 160


def test_the_organisers_keys_are_the_references(real_data, reference, torch):
    state = read_checkpoint(real_data / "organisers_baseline/best.ckpt")[0]
    model = reference("counting_baseline")[1]
    assert {k: x.shape for k, x in state.items()} == {
        k: x.shape for k, x in model.state_dict().items()
    }


@pytest.mark.parametrize(
    ("name", "overrides", "flags"),
    [
        ("counting_matching", TINY_CRNN, []),
        ("counting_matching:mel_gcc_mse", {"model.filters": (4,), "model.width": 8}, []),
        ("scene_framecnn", TINY_FRAMECNN, ["--config", "scene_framecnn", "--classes", *"xyz"]),
    ],
)
def test_weights_go_both_ways(torch, reference, tmp_path, name, overrides, flags):
    features, model = reference(name, overrides)
    for key, tensor in model.state_dict().items():
        if tensor.ndim == 1 or key.startswith("regression"):
            tensor += 0.5 * torch.rand_like(tensor)
    torch.save(model.state_dict(), tmp_path / "in.pt")
    workdir = ["--workdir", str(tmp_path / "run")]
    assert main(["import-torch", str(tmp_path / "in.pt"), *workdir, *flags]) == 0

    samples = 0.1 * torch.randn(1, features.config["channels"], 30_000)
    with torch.no_grad():
        outputs = model(features(samples))
    expected = outputs["counts"] if "counts" in outputs else outputs["clip_logits"].softmax(-1)
    assert expected.any()
    assert_allclose(acoustic_jax.load(tmp_path / "run")(samples[0].numpy()), expected[0], atol=1e-4)

    assert main(["export-torch", *workdir, "--out", str(tmp_path / "out.pt")]) == 0
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), dict(model.state_dict()))


def test_a_lightning_checkpoint_keeps_its_hop_and_fine_tunes(torch, reference, site, tmp_path):
    overrides = TINY_CRNN | {"features.hop": 320, "features.n_mels": 12}
    state = reference("counting_baseline", overrides)[1].state_dict()
    stft = {"n_fft": 128, "hop_length": 320, "center": False}
    torch.save(
        {"state_dict": state, "hyper_parameters": {"stft_params": stft}}, tmp_path / "a.ckpt"
    )
    assert import_checkpoint(tmp_path / "a.ckpt", tmp_path / "run").config.features.hop == 320
    overrides |= {"init_from": str(tmp_path / "run"), "train.epochs": 1}
    train("counting_baseline", site, tmp_path / "tuned", overrides)
    tuned = acoustic_jax.load(tmp_path / "tuned").variables["params"]["gru_0"]["kernel"]
    assert_allclose(tuned, state["recurrent.weight_hh_l0"].T, atol=2e-4)
    with pytest.raises(UserError, match="not empty"):
        import_checkpoint(tmp_path / "a.ckpt", tmp_path / "tuned")
    with pytest.raises(UserError, match="--root"):
        acoustic_jax.load(tmp_path / "run").evaluate()


def test_no_code_in_the_file_is_run(torch, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    weights = {"a": torch.arange(6.0).view(2, 3).T[1:], "b": torch.ones(2, dtype=torch.bfloat16)}
    torch.save({"state_dict": weights, "callback": MakesAFolder()}, tmp_path / "a.ckpt")
    state = read_checkpoint(tmp_path / "a.ckpt")[0]
    assert (state["a"].tolist(), state["b"].tolist()) == ([[1, 4], [2, 5]], [1, 1])
    assert not (tmp_path / "made").exists()


def test_unfit_weights_are_named(torch, reference, tmp_path):
    state = reference("counting_matching", TINY_CRNN)[1].state_dict()
    del state["merger_td.1.conv.bias"]
    cases = {
        r"merger_td\.1\.conv\.bias is missing; extra has no place": state
        | {"extra": torch.ones(1)},
        "not the weights of a CRNN or FrameCNN": {"weight": torch.ones(1)},
        "need --config": reference("scene_framecnn", TINY_FRAMECNN)[1].state_dict(),
        "holds no state dict": [1],
    }
    for message, content in cases.items():
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(UserError, match=message):
            import_checkpoint(tmp_path / "a.pt", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.ckpt").write_text("no")
    zipfile.ZipFile(tmp_path / "empty.ckpt", "w").close()
    for name in "text.ckpt", "empty.ckpt":
        with pytest.raises(UserError, match=f"{name}: not a checkpoint"):
            read_checkpoint(tmp_path / name)
