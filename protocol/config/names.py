"""The built-in names that settings may hold. Methods are named in `presets`, and graphs in `topology`."""

DATASETS = ("digits", "mnist", "fashion-mnist", "cifar10")
MODELS = ("lenet", "cnn", "resnet18", "shufflenetv2")
PLAIN_PARTITIONS = ("iid", "unbalanced")  # the others take a value, as in dirichlet:0.1
