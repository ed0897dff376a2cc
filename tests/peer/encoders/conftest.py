import pytest
from sample_encoders import save_text_model, write_texts

pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    return write_texts(tmp_path_factory.mktemp("texts") / "texts.csv")


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("bert"))
