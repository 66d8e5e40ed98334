import gc
import os
from pathlib import Path

import jax
import pytest

from acoustic_jax.cli.main import main
from tests import helpers

# Most of the tests' time is compiling.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    # Many tests compile the same steps. The folder is shared by xdist's workers, and by no run.
    shared = folder.parents[1] if os.environ.get("PYTEST_XDIST_WORKER") else folder
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACOUSTIC_JAX_CACHE", str(folder))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))  # For subprocesses.
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        yield folder


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel takes memory maps, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def run(capsys):
    """Runs a command, and returns its output or its error."""

    def run(*words, status=0):
        capsys.readouterr()
        assert main([str(word) for word in words]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


@pytest.fixture
def full_precision():
    """For comparisons that a GPU's reduced-precision matrix products would spoil."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ACOUSTIC_JAX_TEST_DATA"):
        pytest.skip("set ACOUSTIC_JAX_TEST_DATA to a folder of the real recordings and labels")
    return Path(os.environ["ACOUSTIC_JAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return helpers.make_site(tmp_path_factory.mktemp("site") / "site")


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    return helpers.make_tones(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def counting_run(tmp_path_factory, site):
    workdir = tmp_path_factory.mktemp("counting_run")
    helpers.train("counting_default:scratch", site, workdir, helpers.COUNTING_RUN)
    return workdir


@pytest.fixture(scope="session")
def scene_run(tmp_path_factory, tones):
    workdir = tmp_path_factory.mktemp("scene_run")
    helpers.train(
        "scene_framecnn:small", tones, workdir, helpers.TINY_FRAMECNN | {"train.epochs": 15}
    )
    return workdir
