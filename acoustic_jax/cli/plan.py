"""The `plan` command: what a config's training step would cost on GPUs that need not be present."""

import json
from argparse import Namespace
from typing import Any

import jax
from ml_collections import ConfigDict
from tabulate import tabulate

from acoustic_jax.config import resolve
from acoustic_jax.planning.devices import described_devices
from acoustic_jax.planning.step import compile_step, summarise

_WIDTH = 60  # Of the table's columns of text.


def _format(plan: dict[str, Any]) -> str:
    lines = [
        f"Peak memory  {plan['peak_bytes'] / 1e9:.2f} GB",
        f"Bytes moved  {plan['bytes_moved'] / 1e9:.2f} GB, of which "
        f"{plan['bytes_moved_in_loops'] / 1e9:.2f} in loops",
        f"Kernels      {plan['kernels']}",
        f"Loop trips   {plan['loop_trips']}",
        f"Collectives  {plan['collectives']}, of {plan['collective_bytes'] / 1e6:.2f} MB",
    ]
    for kind, largest in plan["largest"].items():
        rows = [
            (
                x["bytes"] / 1e6,
                x["runs"],
                x["result"][: _WIDTH // 2],
                x["source"][-_WIDTH:] or x["opcode"],
            )
            for x in largest
        ]
        header = ["MB", "Trips" if kind == "loops" else "Runs", "Result", f"Largest {kind}"]
        lines += ["", tabulate(rows, header, floatfmt=".2f")] if rows else []
    return "\n".join(lines)


def run_plan(config: ConfigDict, arguments: Namespace) -> None:
    """Compiles the step, and prints one device's figures."""
    jax.config.update("jax_platforms", "cpu")  # Any real GPU is left alone.
    devices = described_devices(arguments.device, arguments.devices)
    config = resolve(config, needs_data=False)
    plan = summarise(compile_step(config, devices, arguments.seconds, arguments.classes))
    if arguments.json:
        print(json.dumps(plan))
        return
    print(
        f"One step of {config.train.batch_size} clips on {len(devices)} {arguments.device}, for "
        f"each device. These are the compiler's figures, not timings.\n\n{_format(plan)}"
    )
