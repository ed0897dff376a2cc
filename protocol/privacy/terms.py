"""A run's privacy terms in words, for a member who is about to join it."""

from protocol.config.spec import RunSpec

NO_GUARANTEE = (
    "this run carries no privacy guarantee: other members can rebuild a member's samples from what it sends"
)


def brings_own_data(spec: RunSpec) -> bool:
    """Whether members hold samples that the others are not meant to see."""
    return bool(spec.data.folders) and (spec.spans_machines or "private" in spec.data.folders)


def budget_lines(spec: RunSpec, invited: bool = False) -> list[str]:
    """An `invited` member brings its own data, even to a run whose shards were dealt."""
    privacy = spec.privacy
    if privacy.epsilon is None:
        return [f"privacy: none; {NO_GUARANTEE}"] if invited or brings_own_data(spec) else []
    if spec.training_share == 1:
        spent_on = "noised gradients in every round"
    else:
        spent_on = "noised statistics, once" if spec.trades_statistics else "a synthetic set, made once"
        spent_on += ", and noised gradients in every round" * bool(spec.training_share)
    return [
        f"privacy: ε = {privacy.epsilon:g}, δ = {privacy.delta:g} for each of your samples, "
        "over all that your peer sends to members and logs for a collector",
        f"privacy: it is spent on noised class counts, and {spent_on}",
    ]
