"""How much each neighbour's model counts. What is left over stays with the peer's own."""

from collections.abc import Callable, Mapping

from protocol.wire.messages import Model

Rule = Callable[[int, Mapping[int, Model]], dict[int, float]]


def metropolis(degree: int, models: Mapping[int, Model]) -> dict[int, float]:
    """Symmetric, since both ends of a link use the two degrees that they sent in this round."""
    return {peer: 1 / (1 + max(degree, model.degree, len(models))) for peer, model in models.items()}


def uniform(degree: int, models: Mapping[int, Model]) -> dict[int, float]:
    return dict.fromkeys(models, 1 / (1 + len(models)))


def degree_sum(degree: int, models: Mapping[int, Model]) -> dict[int, float]:
    """Metropolis at degree 3. On every graph its Laplacian stays under 1.5, as accelerated mixing needs."""
    return {peer: 1.5 / max(2, degree + max(1, model.degree)) for peer, model in models.items()}


RULES: dict[str, Rule] = {"metropolis": metropolis, "uniform": uniform, "degree-sum": degree_sum}
STEADY = ("degree-sum",)  # rules whose degrees count paused neighbours too, so that weights do not flicker


def by_samples(models: Mapping[int, Model]) -> dict[int, float]:
    """Federated averaging. The weights sum to one, unless nobody has data."""
    total = sum(model.samples for model in models.values())
    return {peer: model.samples / total for peer, model in models.items() if model.samples}


def by_age(own: int, other: int) -> float:
    """The weight of the other model in a gossip merge."""
    return other / (own + other) if own + other else 0.5
