"""Renders a pass-by with pyroadacoustics. It is GPL, so it runs in an environment of its own.

`simulator.py` starts this with two .npz files: the scene to read, and the result to write.
"""

import sys
import time

import numpy as np
import pyroadacoustics


def main(scene_file: str, result_file: str) -> None:
    scene, heard, start = np.load(scene_file), [], time.perf_counter()
    for signal, ends in zip(scene["signals"], scene["ends"], strict=True):
        road = pyroadacoustics.Environment(fs=16_000, temperature=20, rel_humidity=70)
        road.set_simulation_params(
            include_reflection=bool(scene["ground"]), include_air_absorption=True
        )
        road.add_source(ends[0], signal, trajectory_points=ends, source_velocity=scene["speed"])
        road.add_microphone_array(scene["microphones"])
        heard.append(road.simulate())
    np.savez(result_file, heard=sum(heard), seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
