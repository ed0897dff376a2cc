"""Tiny Hugging Face models with random weights, saved as folders, and texts that they can tell apart."""

import csv
import json

import numpy as np
import torch

TOPICS = {name: [f"{name}{i}" for i in range(6)] for name in ("food", "money", "travel", "work")}
FILLERS = [f"word{i}" for i in range(20)]
VOCABULARY = ["[UNK]", *FILLERS, *(word for words in TOPICS.values() for word in words)]


def save_text_model(folder, kind="bert", seed=0, dtype=torch.float32):
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(VOCABULARY)}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {
        "bert": {
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
        "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
        "t5": {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2},
    }[kind]
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(VOCABULARY), max_position_embeddings=16, **sizes
    )
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).to(dtype).save_pretrained(folder)
    return folder


def save_picture_model(folder, kind="vit"):
    import transformers

    vit = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    resnet = {"embedding_size": 16, "hidden_sizes": [64], "depths": [1], "layer_type": "basic"}
    sizes = vit | {"image_size": 16, "patch_size": 8} if kind == "vit" else resnet
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    steps = {"size": {"shortest_edge": 16}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


def write_texts(path, each=60):
    """`topic` names the words that a text is mostly made of, and `share` is how many of them are `food`."""
    random = np.random.default_rng(0)
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["text", "topic", "desk", "share"])
        for topic, own in TOPICS.items():
            for _ in range(each):
                words = [*random.choice(own, 5), *random.choice(FILLERS, random.integers(3))]
                share = sum(word.startswith("food") for word in words) / len(words)
                rows.writerow([" ".join(random.permutation(words)), topic, f"{topic}-desk", 100 + 50 * share])
    return path
