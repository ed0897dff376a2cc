"""Every setting a user can change. The defaults here are plain D-PSGD; methods are presets over them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from protocol.config.strict import Strict

MAX_ROUNDS = 1_000_000
MAX_BATCH = 4096
MAX_MESSAGE = 2**31 - 1

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Data(Strict):
    source: str = "digits"
    classes: tuple[str, ...] = ()
    partition: str = "dirichlet:0.01"
    size: int | None = Field(default=None, ge=8, le=512)
    channels: Literal[1, 3] | None = None
    folders: tuple[str, ...] = ()  # one private source a peer, in place of `source` and `partition`
    test: str | None = None  # with `folders`: a source whose test split everyone is scored on
    label: str | None = None  # the column of a table that is predicted
    validation: float = Field(default=0, ge=0, le=0.5)  # score on this tail of each training class


class Model(Strict):
    name: str = "lenet"
    pretrained: str | None = None
    freeze: bool = False
    wire: Literal["float32", "float16"] = "float32"


class Train(Strict):
    rounds: int = Field(default=200, ge=1, le=MAX_ROUNDS)
    epochs: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    local_steps: int | None = Field(default=3, ge=1, le=1_000_000)  # None: one pass over the shard
    batch_size: int = Field(default=8, ge=1, le=MAX_BATCH)
    lr: float = Field(default=0.01, gt=0)
    warmup: int = Field(default=0, ge=0)  # rounds
    decay: Share = 0  # the last share of the run, over which the rate falls to zero
    clip: Weight = 0
    weight_decay: Weight = 0
    centre: bool = False  # the gradients
    averaging: Share = 0  # how fast the model follows the iterate that is stepped and mixed; 0: it is that
    drift: Share = 0  # gain of the drift correction on each edge
    prox: Weight = 0  # FedProx's mu
    balance: bool = False
    shield: Weight = 0  # floor of the logit adjustment for departed classes; 0 is off
    margin: Weight = 0  # by which a departed class must win in training
    shift: Share = 0  # of the image's side
    flip: bool | None = False  # None: colour images only


class Synthetic(Strict):
    use: Literal["off", "merge", "anchors", "replay", "only"] = "off"
    hops: int = Field(default=1, ge=1, le=64)
    budget: int | None = Field(default=None, ge=0, le=MAX_MESSAGE)  # bytes; None: 1,500 images' worth
    recipe: Literal["paper", "fast"] = "paper"
    iterations: int | None = Field(default=None, ge=0, le=1_000_000)
    size_rule: Literal["safe", "paper"] = "safe"
    source: Literal["synthetic", "real"] = "synthetic"
    batch_size: int = Field(default=8, ge=1, le=MAX_BATCH)
    weight: Weight = 1  # of the replayed samples' loss
    contrast: Weight = 2  # of the anchors' contrastive loss
    linear: bool = False  # move the weight from the contrastive loss to cross-entropy over the run
    shift: Share = 0
    scale: float = Field(default=0, ge=0, lt=1)


class Exchange(Strict):
    strategy: Literal["rounds", "federated", "gossip"] = "rounds"
    mixing: Literal["metropolis", "uniform", "degree-sum"] = "metropolis"
    gain: float = Field(default=1, gt=0, le=2)  # of every mixing step
    momentum: float = Field(default=0, ge=0, lt=1)  # of the mixing steps on each link
    repair: bool = False
    catch_up: int | None = Field(default=None, ge=1)  # take neighbours' models after so long a pause
    every: int = Field(default=1, ge=1)  # gossip: steps between two exchanges
    fraction: float = Field(default=1, gt=0, le=1)  # federated: the share of clients in a round


class Network(Strict):
    silence: Seconds = 8
    startup: Seconds | None = None  # None: ten seconds on one machine, an hour across several
    restart_after: float | None = Field(default=None, ge=0)  # restart killed peers after so many seconds
    max_message: int = Field(default=256 * 2**20, ge=1024, le=MAX_MESSAGE)


class Evaluation(Strict):
    every: int | None = Field(default=None, ge=0)  # None: ten times a run
    samples: int | None = Field(default=None, ge=1)  # cap on every evaluation
    curve_samples: int | None = Field(default=None, ge=1)  # a further cap on all but the last


class Checkpoints(Strict):
    every: int | None = Field(default=None, ge=0)  # None: by the model's size; 0: only on a stop


class Settings(Strict):
    method: str = "relay"
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:[\w/-]+(,[\w/-]+)*)?)$")
    cuda_graphs: bool = True
    data: Data = Data()
    model: Model = Model()
    train: Train = Train()
    synthetic: Synthetic = Synthetic()
    exchange: Exchange = Exchange()
    network: Network = Network()
    evaluation: Evaluation = Evaluation()
    checkpoints: Checkpoints = Checkpoints()

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        in_step = (self.train.drift, self.train.averaging, self.exchange.momentum, self.exchange.gain != 1)
        if any(in_step) and self.exchange.strategy != "rounds":
            raise ValueError(
                "train.drift, train.averaging, exchange.momentum and exchange.gain need synchronous rounds"
            )
        if self.exchange.repair and self.exchange.strategy == "federated":
            raise ValueError("exchange.repair does not go with a federated run, whose graph is a star")
        if self.synthetic.source == "real" and self.data.folders:
            raise ValueError("synthetic.source=real shares raw samples, so it does not go with data.folders")
        if self.data.test and not self.data.folders:
            raise ValueError("data.test goes with data.folders")
        return self

    @property
    def spreads_sets(self) -> bool:
        """Whether peers trade synthetic sets, or at least the class counts that come with them."""
        counts = self.train.balance or self.train.shield or self.train.margin
        return self.synthetic.use not in ("off", "only") or bool(counts)
