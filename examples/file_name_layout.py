"""A corpus layout of your own: files that are named `LABEL_RECORDING_TAKE.wav`.

acoustic-jax train --config examples/file_name_layout.py --workdir runs/names \
  --config.data.root=named
"""

from dataclasses import dataclass

from acoustic_jax.configs import scene_default
from acoustic_jax.data.corpus import Clip, Corpus, Layout


@dataclass(frozen=True)
class FileNames(Layout):
    pattern: str = "*.wav"

    def read(self, root):
        names = {path.name: path.stem.split("_") for path in sorted(root.glob(self.pattern))}
        classes = sorted({label for label, _, _ in names.values()})
        clips = [
            # The takes of one recording stay in one split.
            Clip(name, [float(label == x) for x in classes], recording=f"{label}_{recording}")
            for name, (label, recording, _) in names.items()
        ]
        return Corpus(root, classes, clips)


def get_config():
    config = scene_default.get_config()
    config.data.layout = "file_name_layout:FileNames"
    return config
