"""Generated inputs for `uses`, to which no setting has been tuned."""

import calendar
import csv
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES, SIDE, NUMBERS, CATEGORIES = 6, 24, 20, 5
WORDS = [*calendar.month_name[1:], *calendar.day_name, *(status.phrase for status in HTTPStatus)]


class Files(NamedTuple):
    table: Path
    texts: Path
    encoder: Path
    pictures: Path
    rows: Path
    description: str


def _csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def _encoder(folder: Path) -> Path:
    """Of MiniLM's size, with random weights."""
    import tokenizers
    import transformers

    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(WORDS, min_frequency=1, show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer).save_pretrained(folder)
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


def write(folder: Path, large: bool) -> Files:
    rows, texts, pictures = (200_000, 3000, 20_000) if large else (1000, 120, 600)
    folder.mkdir()
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=rows)

    numbers = (random.normal(size=(CLASSES, NUMBERS))[labels] + random.normal(0, 2, (rows, NUMBERS))).round(3)
    names = np.char.add("kind", (random.integers(8, size=(rows, CATEGORIES)) + labels[:, None]).astype(str))
    header = ["label", *(f"x{column}" for column in range(NUMBERS + CATEGORIES))]
    cells = np.column_stack([np.char.add("class", labels.astype(str)), numbers, names])
    np.save(folder / "rows.npy", numbers)

    sentences = [
        (f"class{label}", " ".join(random.choice(WORDS[label::CLASSES], random.integers(4, 30))))
        for label in labels[:texts]
    ]

    patterns = random.uniform(64, 192, (CLASSES, SIDE // 4, SIDE // 4)).repeat(4, 1).repeat(4, 2)
    images = (patterns[labels[:pictures]] + random.normal(0, 40, (pictures, SIDE, SIDE))).clip(0, 255)
    np.savez(folder / "pictures.npz", images=images.astype(np.uint8), labels=labels[:pictures])

    return Files(
        _csv(folder / "table.csv", header, cells.tolist()),
        _csv(folder / "texts.csv", ["label", "text"], sentences),
        _encoder(folder / "encoder"),
        folder / "pictures.npz",
        folder / "rows.npy",
        f"{rows:,} rows, {texts:,} texts, {pictures:,} pictures",
    )
