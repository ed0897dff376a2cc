"""Texts and pictures as a frozen encoder's vectors, and the settings that ask for them."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sample_encoders import save_picture_model, save_text_model

from launcher.plan import planning, request
from peer.learning import features, hub, models
from peer.tasks.registry import build_model, make_task
from protocol.config.settings import Settings
from protocol.errors import InputError


def frozen(model, task="text", data=None, **settings):
    data = {"text": "text", "label": "topic"} if task == "text" else data or {}
    model = {"name": str(model), "freeze": True, "features": True, **settings}
    return Settings.checked({"task": task, "data": data, "model": model})


def read(settings, source, schema=None):
    return make_task(settings, schema).load_all(str(source))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
def test_a_text_becomes_the_mean_of_its_own_tokens_whatever_it_is_batched_with(tmp_path, texts, kind):
    folder = save_text_model(tmp_path, kind)
    task = make_task(frozen(folder))
    data, raw = task.load_all(str(texts)), task.reader.load_all(str(texts))
    network, tokenizer = (
        auto.from_pretrained(folder) for auto in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    for text, vector in zip(raw.test.inputs, data.test.inputs, strict=True):
        tokens = torch.tensor([tokenizer(text).input_ids])
        mean = (network.encoder if kind == "t5" else network)(tokens)[0][0].mean(0).detach()
        assert np.linalg.norm(vector - (mean / mean.norm()).numpy()) < 0.02
    assert data.train.inputs.dtype == np.float32 and not data.warnings
    assert type(build_model(make_task(task.run, data.schema))) is torch.nn.Linear


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_picture_is_seen_at_the_encoders_resolution_and_normalization(tmp_path, kind):
    folder = save_picture_model(tmp_path / "model", kind)
    colours = np.random.default_rng(0).integers(0, 256, (20, 3), np.uint8)
    np.savez(tmp_path / "plain.npz", x=np.tile(colours[:, None, None], (1, 8, 8, 1)), y=np.arange(20) % 2)
    task = make_task(frozen(folder, "images"))
    data, raw = (each.load_all(str(tmp_path / "plain.npz")) for each in (task, task.reader))
    pixels = torch.from_numpy(raw.test.inputs[..., :1, :1] / 255).float().expand(-1, -1, 16, 16)
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]
    output = transformers.AutoModel.from_pretrained(folder)((pixels - mean) / std)
    wanted = torch.nn.functional.normalize(output[0][:, 0] if kind == "vit" else output[1].flatten(1))
    assert np.abs(data.test.inputs - wanted.detach().numpy()).max() < 0.02
    assert data.preprocessing["reader"]["shape"] == [3, 8, 8]


def test_large_pictures_keep_the_detail_that_the_encoder_can_use(tmp_path):
    for i in range(12):
        (tmp_path / "data" / str(i % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300 + i, 200), (20 * i, 0, 90)).save(tmp_path / "data" / str(i % 2) / f"{i}.png")
    data = read(frozen(save_picture_model(tmp_path / "model"), "images", resolution=96), tmp_path / "data")
    assert data.preprocessing["reader"]["shape"] == [3, 96, 96]


def test_vectors_are_cached_by_content_and_encoder(tmp_path, texts, bert, monkeypatch):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    first = read(frozen(bert), texts)
    other = read(frozen(save_text_model(tmp_path / "other", seed=1)), texts)
    assert not np.allclose(first.train.inputs, other.train.inputs, atol=0.1)
    with pytest.raises(InputError, match="not the encoder that the run began with"):
        read(frozen(tmp_path / "other"), texts, first.schema)
    monkeypatch.setattr(features, "encode", None)
    moved = frozen(shutil.copytree(bert, tmp_path / "moved"))
    again = read(moved, shutil.copy(texts, tmp_path), first.schema)
    assert again.train.inputs.tobytes() == first.train.inputs.tobytes() and again.schema == first.schema
    assert (tmp_path / "cache/features").stat().st_mode & 0o077 == 0


def test_copies_of_one_text_stay_one_sample_and_give_no_set(tmp_path, bert):
    rows = [f"food{i % 6} {'word1 ' * (i % 9)}work{i % 5},a" for i in range(400)] + ["money1  money2,b"] * 900
    (tmp_path / "copies.csv").write_text("\n".join(["text,topic", *rows]))
    data = read(frozen(bert), tmp_path / "copies.csv")
    assert len(np.unique(data.train.inputs[data.train.labels == 1], axis=0)) == 1
    made = make_task(frozen(bert), data.schema).condense(data.train, 0, "cpu").samples
    assert set(made.labels) == {0}


def test_long_texts_are_cut_with_a_warning(texts, bert):
    warnings = dict(read(frozen(bert, max_tokens=6), texts).warnings)
    assert "of 48 test texts are cut to their first 6 tokens" in warnings["truncated"]
    with pytest.raises(InputError, match="reads 16"):
        read(frozen(bert, max_tokens=17), texts)


def test_a_models_own_code_is_never_run(tmp_path, texts, bert):
    folder = shutil.copytree(bert, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(own))
    with pytest.raises(InputError, match="never run"):
        read(frozen(folder), texts)
    assert not (tmp_path / "ran").exists()


def test_models_that_cannot_be_used_are_refused(tmp_path, texts, bert, monkeypatch):
    deeper = shutil.copytree(bert, tmp_path / "deeper")
    config = json.loads((deeper / "config.json").read_text())
    (deeper / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    for settings, cause in [
        (frozen(tmp_path), "must be a folder with config.json"),
        (frozen(deeper), "lack 16 tensors"),
        (frozen(save_picture_model(tmp_path / "vit")), "cannot read text"),
        (frozen(bert, "images"), "cannot read pictures"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(settings, texts)
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install -e '\.\[text\]'"):
        read(frozen(bert), texts)


def planned(*assignments, **flags):
    return planning.plan(request.gather(None, assignments, **flags)).spec.model


def test_which_models_are_encoders():
    assert planned(text="body").features and planned(model="facebook/dinov2-small").features
    assert planned("model.freeze=true", model="resnet18", pretrained=True).features
    assert not planned(model="resnet18", pretrained=True).freeze
    assert not planned(
        "model.freeze=true", "model.features=false", model="resnet18", pretrained=True
    ).features
    assert not planned("model.lora=4", text="body").freeze


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("text=body model=mlp", "text needs a Hugging Face model"),
        ("text=body model.freeze=false", "either frozen, or trained with"),
        ("text=body pretrained=w.pt", "brings its own weights"),
        ("task=tables model=a/b", "reads text"),
        ("model.lora=4", "needs a Hugging Face model"),
        ("model.features=true", "needs --pretrained"),
        ("model.resolution=64", "see data.size"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(assignments, cause):
    with pytest.raises(InputError, match=cause):
        planned(*assignments.split())


def test_vectors_are_the_same_bit_for_bit_without_the_cache_and_on_other_threads(
    tmp_path, texts, bert, monkeypatch
):
    found, before = [], torch.get_num_threads()
    for threads in (1, 3, before):
        monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / str(len(found))))
        torch.set_num_threads(threads)
        found.append(read(frozen(bert), texts).train.inputs.tobytes())
    assert len(set(found)) == 1


def test_a_built_in_backbone_gives_what_its_head_would_get(tmp_path):
    network = models.build("lenet", (1, 8, 8), 5).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    task = make_task(frozen("lenet", "images", pretrained=str(tmp_path / "weights.pt")))
    data, raw = task.load_all("digits"), task.reader.load_all("digits")
    wanted = torch.nn.functional.normalize(network[:-1](torch.from_numpy(raw.test.inputs) / 127.5 - 1))
    assert np.abs(data.test.inputs - wanted.detach().numpy()).max() < 0.02
    assert [kind for kind, _ in data.warnings] == ["normalization"]
    scaled = make_task(task.run, data.schema).inputs(torch.from_numpy(data.train.inputs))
    assert scaled.mean(0).abs().max() < 0.01 and scaled.square().sum(1).mean().sqrt() == pytest.approx(
        48, 0.01
    )
