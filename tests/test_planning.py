import importlib.util
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acoustic_jax.planning.program import operations

PROGRAM = """
%add_row (p0: f32[10,100], p1: s32[], p2: bf16[100]) -> f32[10,100] {
  %p0 = f32[10,100]{1,0} parameter(0)
  %p1 = s32[] parameter(1)
  %row = f32[1,100]{1,0} dynamic-slice(%p0, %p1, %p1), dynamic_slice_sizes={1,100}
  %sum = f32[1,100]{1,0} add(%row, %row)
  ROOT %new = f32[10,100]{1,0} dynamic-update-slice(%p0, %sum, %p1, %p1)
}

%body (p: (s32[], f32[10,100])) -> (s32[], f32[10,100]) {
  %p = (s32[], f32[10,100]{1,0}) parameter(0)
  %i = s32[] get-tuple-element(%p), index=0
  %x = f32[10,100]{1,0} get-tuple-element(%p), index=1
  %y = f32[10,100]{1,0} fusion(%x, %i), calls=%add_row, metadata={op_name="jit(f)/layer/add"}
  ROOT %t = (s32[], f32[10,100]{1,0}) tuple(%i, %y)
}

ENTRY %main (a: bf16[8,4], t: (s32[], f32[10,100])) -> f32[8] {
  %a = bf16[8,4]{1,0} parameter(0)
  %t = (s32[], f32[10,100]{1,0}) parameter(1)
  %w = (s32[], f32[10,100]{1,0}) while(%t), body=%body, config={"known_trip_count":{"n":"10"}}
  %b = f32[8]{0} custom-call(%a), custom_call_target="__cublas$gemm"
  %start = f32[8]{0} all-reduce-start(%b), to_apply=%add_row
  ROOT %done = f32[8]{0} all-reduce-done(%start)
}
"""


def test_a_loop_counts_each_trip_and_only_the_rows_that_it_touches():
    found = [(x.kind, x.opcode, x.source, x.runs, x.bytes) for x in operations(PROGRAM)]
    assert found == [
        ("kernel", "fusion", "layer/add", 10, 10 * (400 + 4 + 400)),
        ("loop", "while", "", 10, 8040),
        ("kernel", "__cublas$gemm", "", 1, 64 + 32),
        ("collective", "all-reduce", "", 1, 32),
    ]


def test_the_bytes_of_a_program_without_loops_are_those_that_xla_counts():
    x = np.ones((256, 256), np.float32)
    compiled = jax.jit(lambda a, b: jnp.sort(jnp.tanh(a) * b + 1)).lower(x, x).compile()
    moved = sum(operation.bytes for operation in operations(compiled.as_text()))
    assert moved == pytest.approx(compiled.cost_analysis()["bytes accessed"], rel=0.01)


@pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="install the plan extra"
)
def test_a_step_is_planned_for_gpus_that_are_not_there():
    command = [sys.executable, "-m", "acoustic_jax", "plan", "--config", "scene_framecnn", "--json"]
    keys = ["--config.model.filters=128,8", "--config.model.hidden=8", "--devices", "16"]
    plan = json.loads(subprocess.check_output([*command, *keys]))
    features = 64 // 16 * 862 * 128 * 4
    assert 2 * features < plan["peak_bytes"] < plan["bytes_moved"] < 200 * features
    assert plan["collectives"] > 4 and plan["collective_bytes"] < features
    assert plan["kernels"] > 20 and plan["largest"]["kernels"][0]["bytes"] > features


@pytest.mark.parametrize(
    ("words", "message"),
    [(("--device", "h1000"), "expected h100"), (("--devices", 9999), "at most")],
)
def test_unknown_hardware_is_refused(run, monkeypatch, words, message):
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    assert message in run("plan", "--config", "scene_mlp", *words, status=1)
