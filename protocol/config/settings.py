"""Every setting a user can change. The defaults here are plain D-PSGD; methods are presets over them."""

from operator import attrgetter
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from protocol.config.names import CODECS
from protocol.config.plugin import ROLE_KEYS, Plugin, plugin_of
from protocol.config.strict import Strict

MAX_ROUNDS = 1_000_000
MAX_BATCH = 4096
MAX_MESSAGE = 2**31 - 1
CODEC_NEEDS = {"strategy": "rounds", "partners": "all"}  # only then does a link carry a model in every round

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Data(Strict):
    source: str = "digits"
    classes: tuple[str, ...] = ()
    partition: str = "dirichlet:0.01"
    size: int | None = Field(default=None, ge=8, le=512)
    channels: Literal[1, 3] | None = None
    range: tuple[float, float] | None = None  # the values of black and white, in images that are not 8-bit
    folders: tuple[str, ...] = ()  # one private source a peer, in place of `source` and `partition`
    test: str | None = None  # with `folders`: a source whose test split everyone is scored on
    skip_other_classes: bool = False  # with `folders`: leave out what is not among `classes`, with a warning
    label: str | None = None  # the column of a table that is predicted
    label_kind: Literal["classes", "number"] | None = None  # None: as the label's values suggest
    text: str | None = None  # the column of a table that is read as text, in place of all features
    ignore: tuple[str, ...] = ()  # columns that are no features
    keep: tuple[str, ...] = ()  # columns that are features, though a rule would leave them out
    categorical: tuple[str, ...] = ()  # columns that are categories, though they look like numbers
    missing: tuple[str, ...] = ()  # further cells that stand for a missing value
    decimal: Literal[".", ","] | None = None  # the decimal mark, where a column such as 1,234 leaves it open
    min_count: int = Field(default=5, ge=1)  # the fewest rows behind a mean or a name in a site's summary
    summaries: tuple[str, ...] = ()  # files with the sites' summaries, which then decide the preprocessing
    validation: float = Field(default=0, ge=0, le=0.5)  # score on this tail of each training class
    # Where there is no test split: a fifth of each class, or the samples that their own content picks.
    holdout: Literal["classes", "content"] = "classes"


class ModelSettings(Strict):
    name: str = "lenet"
    pretrained: str | None = None
    # How the model expects pictures: by name, or as means and deviations. None: as its weights say.
    normalization: Literal["imagenet", "symmetric"] | tuple[tuple[float, ...], tuple[float, ...]] | None = (
        None
    )
    freeze: bool = False
    features: bool = False  # with `freeze`: samples become the backbone's vectors once, where they are read
    lora: int = Field(default=0, ge=0, le=256)  # the rank of what is trained inside a Hugging Face model
    lora_alpha: int = Field(default=1, ge=1, le=256)  # over the rank's root, it scales what LoRA adds
    max_tokens: int | None = Field(default=None, ge=4, le=32_768)  # None: 256, or the encoder's limit
    resolution: int | None = Field(default=None, ge=8, le=1024)  # None: the encoder's own
    wire: Literal["float32", "float16"] = "float32"
    # Of convolutions in training. auto: bfloat16 on a CPU that has instructions for it.
    precision: Literal["float32", "bfloat16", "auto"] = "float32"

    @property
    def has_encoder(self) -> bool:
        """Whether samples go through a pretrained network that neither travels nor is stored with the run."""
        return self.features or bool(self.lora)


class TrainSettings(Strict):
    rounds: int = Field(default=200, ge=1, le=MAX_ROUNDS)
    epochs: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    local_steps: int | None = Field(default=3, ge=1, le=1_000_000)  # None: one pass over the shard
    batch_size: int = Field(default=8, ge=1, le=MAX_BATCH)
    lr: float = Field(default=0.01, gt=0)
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: float = Field(default=0, ge=0, lt=1)  # with Adam, its first beta; 0 leaves that at 0.9
    schedule: Literal["linear", "cosine"] = "linear"  # the shape of the rate's fall
    warmup: int = Field(default=0, ge=0)  # rounds
    decay: Share = 0  # the last share of the run, over which the rate falls to zero; cosine: 0 is all
    clip: Weight = 0
    weight_decay: Weight = 0
    prior: Weight = 0  # weight decay of this over the number of samples, which small data sets need
    whiten: int = Field(default=0, ge=0, le=256)  # directions of each layer's inputs that are damped
    boost: float = Field(default=1, ge=1, le=100)  # how many times a flat model's whitened steps may grow
    centre: bool = False  # the gradients
    averaging: Share = 0  # how fast the model follows the iterate that is stepped and mixed; 0: it is that
    settle: int = Field(default=0, ge=0)  # rounds, in which the model follows faster than `averaging`
    drift: Share = 0  # gain of the drift correction on each edge
    prox: Weight = 0  # FedProx's mu
    balance: bool | Literal["samples"] = False  # true: every class counts alike; samples: every sample does
    shield: Weight = 0  # floor of the logit adjustment for departed classes; 0 is off
    margin: Weight = 0  # by which a departed class must win in training
    distil: Weight = 0  # of what the model knew of a class when its holders went
    shift: Share = 0  # of the image's side
    flip: bool | None = False  # None: colour images only


class Synthetic(Strict):
    use: Literal["off", "merge", "anchors", "replay", "only", "statistics"] = "off"
    hops: int = Field(default=1, ge=1, le=20_000)
    budget: int | None = Field(default=None, ge=0, le=MAX_MESSAGE)  # bytes; None: the task's own
    recipe: Literal["paper", "fast"] = "paper"
    iterations: int | None = Field(default=None, ge=0, le=1_000_000)
    size_rule: Literal["safe", "paper"] = "safe"
    source: Literal["synthetic", "real"] = "synthetic"
    batch_size: int = Field(default=8, ge=1, le=MAX_BATCH)
    weight: Weight = 1  # of the replayed samples' loss
    fade: int | None = Field(default=0, ge=0)  # rounds in which that weight halves; None: by the sets
    contrast: Weight = 2  # of the anchors' contrastive loss
    linear: bool = False  # move the weight from the contrastive loss to cross-entropy over the run
    shift: Share = 0
    scale: float = Field(default=0, ge=0, lt=1)


class Exchange(Strict):
    strategy: Literal["rounds", "federated", "gossip"] = "rounds"
    mixing: Literal["metropolis", "uniform", "degree-sum"] = "metropolis"
    partners: str = Field(default="all", pattern=r"^(all|exponential|random:[1-9][0-9]{0,3})$")
    gain: float = Field(default=1, gt=0, le=2)  # of every mixing step
    momentum: float = Field(default=0, ge=0, lt=1)  # of the mixing steps on each link
    repair: bool = False
    catch_up: int | None = Field(default=None, ge=1)  # take neighbours' models after so long a pause
    every: int = Field(default=1, ge=1)  # gossip: steps between two exchanges
    fraction: float = Field(default=1, gt=0, le=1)  # federated: the share of clients in a round
    max_samples: int | None = Field(default=None, ge=1)  # the most that another member is counted for
    codec: str = "dense"
    coarseness: float = Field(default=2.5, gt=0, le=100)  # quantized: its step, over the own steps' RMS
    keep: float = Field(default=0.1, gt=0, le=1)  # top-k: the share of the numbers that a message holds
    retention: float = Field(default=1, gt=0, le=1)  # the share of a message that the next one starts from
    overlap: bool = False  # send before a round's steps, which are then taken while the messages travel

    @model_validator(mode="after")
    def _codec_fits(self) -> Self:
        if self.codec not in CODECS and not plugin_of(self.codec):
            raise ValueError(
                f"unknown exchange.codec {self.codec!r}; use {', '.join(CODECS)} or FILE.py:NAME"
            )
        for key, needed in CODEC_NEEDS.items():
            if self.is_coded and (value := getattr(self, key)) != needed:
                raise ValueError(
                    f"exchange.codec={self.codec} needs links that carry a message each way in every round, "
                    f"so it does not go with exchange.{key}={value}; set exchange.codec=dense"
                )
        return self

    @property
    def is_coded(self) -> bool:
        """Whether peers send differences to public copies."""
        return self.codec != "dense"

    @property
    def guesses(self) -> bool:
        """Whether a difference starts from a guess, which needs the last message besides the copy."""
        return self.is_coded and self.retention < 1

    @property
    def most_partners(self) -> int:
        """With how many of its planned neighbours a peer can trade in one round."""
        rule, _, count = self.partners.partition(":")
        return {"all": 2**31, "exponential": 1}.get(rule) or int(count)


class Network(Strict):
    silence: Seconds = 8
    startup: Seconds | None = None  # None: ten seconds on one machine, an hour across several
    restart_after: float | None = Field(default=None, ge=0)  # restart killed peers after so many seconds
    patience: Seconds | None = None  # for a live neighbour. None: 600 across machines, else no limit
    pace: float = Field(default=0, ge=0, le=86_400)  # the least seconds a round, so that a group lasts
    max_message: int = Field(default=256 * 2**20, ge=1024, le=MAX_MESSAGE)
    # These four emulate slow links and slow machines.
    bandwidth: float | None = Field(default=None, ge=0.01)  # Mbit/s of each peer's uplink; None: no limit
    latency: float = Field(default=0, ge=0)  # seconds, one way
    stragglers: tuple[str, ...] = ()  # members, by name or number
    slowdown: float = Field(default=4, ge=1, le=1000)  # how many times as long their training takes

    @model_validator(mode="after")
    def _latency_is_no_silence(self) -> Self:
        if self.latency > self.silence / 8:
            raise ValueError(
                f"a network.latency of {self.latency:g} s needs a network.silence of {8 * self.latency:g}"
            )
        return self


class Evaluation(Strict):
    every: int | None = Field(default=None, ge=0)  # None: ten times a run
    samples: int | None = Field(default=None, ge=1)  # cap on every evaluation
    curve_samples: int | None = Field(default=None, ge=1)  # a further cap on all but the last


class Checkpoints(Strict):
    every: int | None = Field(default=None, ge=0)  # None: by the model's size; 0: only on a stop


class Privacy(Strict):
    epsilon: float | None = Field(default=None, ge=0.01, le=100)  # of each member; None: no guarantee
    delta: float = Field(default=1e-5, ge=1e-10, le=1e-2)
    # The budget is spent in this order. Each share is of what is left by then, and the set takes the rest.
    columns: float = Field(default=0.15, gt=0, lt=1)  # a table's summary
    counts: float = Field(default=0.05, gt=0, lt=1)  # the samples of each class
    training: Share | None = None  # DP-SGD. None: as `Settings.training_share` says
    clip: float = Field(default=1, gt=0)  # the length to which DP-SGD cuts each sample's gradient


class Settings(Strict):
    method: str = "relay"
    task: str = "images"
    # What a user's method and task declare for themselves. Users write these as method.KEY and task.KEY.
    method_settings: dict[str, JsonValue] = {}
    task_settings: dict[str, JsonValue] = {}
    from_run: str | None = None  # an earlier run, whose model and absent members' sets this one begins with
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:[\w/-]+(,[\w/-]+)*)?)$")
    cuda_graphs: bool = True
    data: Data = Data()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    synthetic: Synthetic = Synthetic()
    exchange: Exchange = Exchange()
    network: Network = Network()
    evaluation: Evaluation = Evaluation()
    checkpoints: Checkpoints = Checkpoints()
    privacy: Privacy = Privacy()

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        in_step = (self.train.drift, self.train.averaging, self.exchange.momentum, self.exchange.gain != 1)
        if any(in_step) and self.exchange.strategy != "rounds":
            raise ValueError(
                "train.drift, train.averaging, exchange.momentum and exchange.gain need synchronous rounds"
            )
        if self.train.boost > 1 and not self.train.whiten:
            raise ValueError("train.boost lengthens whitened steps, so it needs train.whiten")
        if self.exchange.partners != "all" and self.exchange.strategy != "rounds":
            raise ValueError(f"exchange.partners does not go with the {self.exchange.strategy} strategy")
        if self.exchange.overlap and self.exchange.strategy != "rounds":
            raise ValueError(f"exchange.overlap does not go with the {self.exchange.strategy} strategy")
        if self.exchange.repair and self.exchange.strategy == "federated":
            raise ValueError("exchange.repair does not go with a federated run, whose graph is a star")
        if self.synthetic.source == "real" and self.data.folders:
            raise ValueError("synthetic.source=real shares raw samples, so it does not go with data.folders")
        if self.data.test and not self.data.folders:
            raise ValueError("data.test goes with data.folders")
        if self.privacy.epsilon is not None and (leak := self._uncovered):
            raise ValueError(f"no privacy budget covers {leak}; change that, or give --epsilon none")
        return self

    @property
    def _uncovered(self) -> str | None:
        """A setting under which one sample would move others between the splits, or leave as it is."""
        if self.synthetic.source == "real":
            return "synthetic.source=real, which shares raw samples"
        if self.data.folders and self.data.validation:
            return "data.validation on members' own data"
        if self.data.folders and self.data.holdout != "content":
            return f"data.holdout={self.data.holdout} on members' own data"
        return None

    @property
    def plugins(self) -> dict[str, Plugin]:
        """The user's code that every peer runs, by its role."""
        return {role: found for role, key in ROLE_KEYS.items() if (found := plugin_of(attrgetter(key)(self)))}

    @property
    def method_label(self) -> str:
        """The method's name without the folder of its file."""
        return plugin.label if (plugin := plugin_of(self.method)) else self.method

    @property
    def method_word(self) -> str:
        """The method as one word, for the name of a folder or a job."""
        return plugin.function if (plugin := plugin_of(self.method)) else self.method

    @property
    def trades_statistics(self) -> bool:
        """Whether sets hold no samples, but what the method makes of them. Those are used as they come."""
        return self.synthetic.use == "statistics"

    @property
    def training_share(self) -> float:
        """What DP-SGD gets of a private member's budget, once its counts are released."""
        if self.synthetic.use in ("off", "only", "statistics"):
            return float(self.synthetic.use == "off")
        if self.privacy.training is not None:
            return self.privacy.training
        return 0.5 if self.model.lora else 0  # sets hold an encoder's vectors, which teach LoRA nothing

    @property
    def scores_on_own_samples(self) -> bool:
        """Whether each member's test samples are its own, and not a set that all have."""
        return bool(self.data.folders) and not self.data.test

    @property
    def spreads_sets(self) -> bool:
        """Whether peers trade synthetic sets, or at least the class counts that come with them."""
        counts = self.train.balance or self.train.shield or self.train.margin or self.train.distil
        return self.synthetic.use not in ("off", "only") or bool(counts)
