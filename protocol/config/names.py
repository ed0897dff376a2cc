"""The built-in names that settings may hold. Methods and tasks are named in `presets`."""

from protocol.config.plugin import plugin_of

DATASETS = ("digits", "mnist", "fashion-mnist", "cifar10")
MODELS = ("lenet", "cnn", "resnet20", "resnet18", "shufflenetv2", "linear", "mlp")
CODECS = ("dense", "quantized", "top-k")
GRAPHS = ("regular", "ring", "full", "star", "exponential", "erdos-renyi", "barabasi-albert", "small-world")
PLAIN_PARTITIONS = ("iid", "unbalanced", "groups")  # the others take a value, as in dirichlet:0.1


def follows_groups(partition: str) -> bool:
    """Whether the data itself says who owns what, so that each of its groups is a peer."""
    return partition.strip().lower().partition(":")[0] in ("groups", "column")


def is_hub_model(name: str) -> bool:
    """Whether `--model` is OWNER/NAME on Hugging Face, or a folder with such a model."""
    return "/" in name and not plugin_of(name)
