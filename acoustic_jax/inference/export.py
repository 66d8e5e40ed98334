"""A run as one `jax.export` file, which needs JAX alone."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.inference.windows import predict_step
from acoustic_jax.io.files import atomic

PLATFORMS = ("cpu", "cuda", "tpu")


def export(predictor: Ensemble, out: Path, *, frames: bool = False) -> jax.export.Exported:
    """Writes a single run as a function of float32 `[batch, channels, samples]`, and returns it.

    The function gives the scores and, with `frames`, each frame's scores too.
    """
    system, length = predictor.system, predictor.run.clip_samples
    variables, edges = jax.device_get(predictor.variables), system.frontend.frame_edges(0, length)

    def one(clip: Float[Array, "channels samples"]) -> Any:
        outputs = predict_step(system, variables, clip[None], np.array([length]))
        scores, by_frame, _ = jax.tree.map(lambda x: x[0], outputs)
        scores = system.task.decoding.exported_scores(scores, by_frame, edges)
        if frames and by_frame is not None:
            by_frame = system.task.exported_frames(by_frame)
        return (scores, by_frame) if frames else scores

    def batch(samples: Float[Array, "batch channels samples"]) -> Any:
        # The layers plan their blocks from whole shapes, so they see one clip.
        return jax.lax.platform_dependent(
            samples, cpu=lambda clips: jax.lax.map(one, clips), default=jax.vmap(one)
        )

    shape = jax.export.symbolic_shape(f"batch, {system.frontend.channels}, {length}")
    exported = jax.export.export(jax.jit(batch), platforms=PLATFORMS)(
        jax.ShapeDtypeStruct(shape, jnp.float32)
    )
    with atomic(out) as scratch:
        scratch.write_bytes(exported.serialize())
    return exported
