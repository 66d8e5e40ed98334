"""What microphones beside a straight road hear of a source that moves along it."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from acoustic_jax.features.spatial import SPEED_OF_SOUND


def travel_time(along: Array, across: Array | float, velocity: Array | float) -> Array:
    """How long ago the sound that arrives now left a source that is now `along` m down the road.

    Solves `(c t)^2 = (along - velocity t)^2 + across^2`. Its change over time is the Doppler shift.
    """
    gap = SPEED_OF_SOUND**2 - velocity**2
    return (jnp.sqrt((SPEED_OF_SOUND * along) ** 2 + gap * across**2) - along * velocity) / gap


def pass_by(
    source: Float[Array, " period"],
    oversample: int,
    sample_rate: int,
    length: int,
    velocity: Array | float,
    across: Array | float,
    microphones: Float[Array, " channels"],
) -> Float[Array, "channels length"]:
    """The pressure at each microphone, with the source at x = 0 at the middle sample.

    Args:
      source: one period of the pressure at 1 m, oversampled enough to interpolate linearly.
      oversample: its rate over `sample_rate`.
      sample_rate: of the result, in Hz.
      length: of the result, in samples.
      velocity: along x, in m/s.
      across: the least distance from the source's path to the array, in m.
      microphones: their x, in m.
    """
    sample = jnp.arange(length) - length // 2
    delay = travel_time(velocity * sample / sample_rate - microphones[:, None], across, velocity)
    # The sample number stays an integer: in float32 its sum with the delay would lose the fraction.
    fraction, whole = jnp.modf(delay * (sample_rate * oversample))
    index = sample * oversample - whole.astype(int)
    later, earlier = source[index % len(source)], source[(index - 1) % len(source)]
    return (later + fraction * (earlier - later)) / (SPEED_OF_SOUND * delay)
