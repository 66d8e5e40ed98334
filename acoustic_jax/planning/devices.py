"""Stand-ins for GPUs, which XLA can compile for but not run on."""

from pathlib import Path
from typing import Any

from jax.experimental import topologies

from acoustic_jax.errors import UserError

MAX_DEVICES = 4096
_GPUS_IN_HOST = 8
_DESCRIPTIONS = Path(__file__).parent / "gpus"


def described_devices(name: str, count: int) -> list[Any]:
    """Returns `count` GPUs, given a shipped name or a file of XLA's `GpuTargetConfigProto`."""
    shipped = {path.stem: path for path in sorted(_DESCRIPTIONS.glob("*.txtpb"))}
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"--device is {name}; expected {', '.join(shipped)} or a file like theirs")
    if count > MAX_DEVICES:
        raise UserError(f"--devices is {count}; at most {MAX_DEVICES}")
    hosts = -(-count // _GPUS_IN_HOST)
    options = {
        "target_config": path.read_text(errors="replace"),
        "topology": f"1x{hosts}x{min(count, _GPUS_IN_HOST)}",
    }
    try:
        return topologies.get_topology_desc(path.stem, "cuda", **options).devices[:count]
    except NotImplementedError as error:
        raise UserError(
            'planning needs XLA\'s GPU compiler, which runs on Linux: pip install ".[plan]"'
        ) from error
    except RuntimeError as error:
        raise UserError(f"{path}: does not describe a GPU: {error}") from error
