"""A task of one's own: spoken digits, with a peer for each speaker.

    launcher start --task experiments/examples/spoken_digits.py:SpokenDigits --dataset RECORDINGS

RECORDINGS is a folder or a tar archive of the Free Spoken Digit Dataset (Jackson et al.; CC BY-SA 4.0):
16-bit WAV files named `digit_speaker_index.wav`. Indices 0 to 4 are its test set.
"""

import io
import re
import tarfile
import wave
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from peer import api

WINDOW, HOP, TOP = 0.032, 0.008, 4000  # seconds, seconds and hertz
QUIET = 1e-3  # of the loudest moment's energy; what is quieter at either end is cut off


class SpokenDigits(api.Task):
    defaults = {"partition": "groups"}

    class Settings(api.Settings):
        bands: int = api.Field(default=24, ge=4, le=64)
        frames: int = api.Field(default=12, ge=2, le=128)  # every recording is stretched to so many

    def load(self, source: str) -> api.Dataset:
        inputs, names = [], []
        for name, content in _recordings(Path(source)):
            if not (parts := re.fullmatch(r"(\d)_(.+)_(\d+)", Path(name).stem)):
                raise api.InputError(f"{name} is not named digit_speaker_index.wav")
            inputs.append(self._spectrogram(name, content))
            names.append(parts.groups())
        digits, speakers, indices = np.array(names).T
        samples, is_test = api.Samples(np.stack(inputs), digits), indices.astype(int) < 5
        return api.Dataset(samples.take(~is_test), samples.take(is_test), groups=speakers[~is_test])

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        found = [recording for path in paths for recording in _recordings(path)]
        return [name for name, _ in found], np.stack([self._spectrogram(*recording) for recording in found])

    def _spectrogram(self, name: str, content: bytes) -> np.ndarray:
        """Log energies in mel bands. Each band's mean is taken out, and with it the microphone's colour."""
        with wave.open(io.BytesIO(content)) as file:
            if file.getsampwidth() != 2 or not file.getnframes():
                raise api.InputError(f"{name} holds no 16-bit sound")
            rate = file.getframerate()
            sound = (
                np.frombuffer(file.readframes(file.getnframes()), "<i2")
                .reshape(-1, file.getnchannels())
                .mean(1)
            )
        size = round(WINDOW * rate)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(sound, size // 2 + 1), size)[
            :: round(HOP * rate)
        ]
        power = np.abs(np.fft.rfft(windows * np.hanning(size))) ** 2
        energy = power @ _mel_filters(np.fft.rfftfreq(size, 1 / rate), self.settings.bands).T
        loud = np.flatnonzero(energy.sum(1) >= QUIET * energy.sum(1).max())
        levels = np.log(energy[loud[0] : loud[-1] + 1] + 1e-5 * energy.max() + 1e-9).T
        stretched = functional.adaptive_avg_pool1d(torch.from_numpy(levels), self.settings.frames).numpy()
        return ((stretched - stretched.mean(1, keepdims=True)) / 2).astype(np.float32)


def _mel_filters(frequencies: np.ndarray, bands: int) -> np.ndarray:
    """Overlapping triangles, evenly spaced on the mel scale."""
    places = np.log1p(frequencies / 700) / np.log1p(TOP / 700) * (bands + 1)
    return np.maximum(0, 1 - np.abs(places - np.arange(1, bands + 1)[:, None]))


def _recordings(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each WAV file in a folder or an archive, or of the file itself."""
    if path.is_dir() or path.suffix.lower() == ".wav":
        files = sorted(path.rglob("[!.]*.[wW][aA][vV]")) if path.is_dir() else [path]
        found = {str(file): file.read_bytes() for file in files}
    else:
        with tarfile.open(path) as archive:
            members = ((member.name, archive.extractfile(member)) for member in archive)
            found = {name: file.read() for name, file in members if file and name.lower().endswith(".wav")}
    if not found:
        raise api.InputError(f"{path} holds no WAV file; name the recordings with --dataset")
    yield from sorted(found.items())
