import pytest
from PIL import Image
from sample_pictures import SHADES

from peer.data.images import load, load_each


@pytest.fixture
def get(tmp_path):
    return lambda source="pets", **options: load(str(tmp_path / source), cache=tmp_path / "cache", **options)


@pytest.fixture
def each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *sources, **options: load_each(sources, cache=tmp_path / "cache", **options)


@pytest.fixture
def fill(tmp_path):
    """Put pictures in folders. Their shade tells the class, so that labels can be checked."""

    def write(*folders, count=5, size=(8, 8), mode="L"):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shade = next((SHADES[part] for part in folder.lower().split("/")[::-1] if part in SHADES), 0)
            for i in range(count):
                Image.new("L", size, shade).convert(mode).save(tmp_path / folder / f"{i}.png")

    return write
