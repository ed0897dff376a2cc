"""How soon a newcomer trains after `launcher join`, and how long it holds the others up.

Run `python -m experiments.newcomers` on an idle machine. Rounds are paced, so that the members
leave the processor to the newcomer, which on a machine of its own would have it too.
"""

import argparse
import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

from experiments.group import Group, Member
from protocol.record import events as e

PACE = 0.25  # seconds


def seconds_to_training(newcomer: Member) -> tuple[float, float]:
    """From the command to the end of its first trained round; and how long it condensed."""
    first = next(each for each in newcomer.events(e.RoundClosed) if each.idle is None)
    return first.time - newcomer.started, sum(each.seconds for each in newcomer.events(e.Condensed))


def stall(member: Member, since: float) -> float:
    """Its longest round since then, less its median one."""
    rounds = [b.time - a.time for a, b in pairwise(member.events(e.RoundClosed, since - 2 * PACE))]
    return max(rounds) - statistics.median(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--newcomers", type=int, default=5, help="Every second one only dials out.")
    parser.add_argument("options", nargs="*", help="After --: further options of `launcher found`.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="remnant-newcomers-") as scratch, Group(Path(scratch)) as group:
        options = (
            "--rounds",
            100_000,
            "--eval-every",
            0,
            "--set",
            f"network.pace={PACE}",
            *arguments.options,
        )
        founder = group.found(group.member("founder"), range(5), *options)
        group.member("second").join(founder.invite("second"), range(5, 10)).until_it_mixes(4)
        print("newcomer  listens  join to training, s  of which condensing  longest stall of another, s")
        for number in range(arguments.newcomers):
            others, invitation = list(group.members), founder.invite(f"new{number}")
            newcomer = group.member(f"new{number}", listens=number % 2 == 0)
            newcomer.join(invitation, [number % 10, (number + 5) % 10]).until_it_mixes(12)
            total, condensing = seconds_to_training(newcomer)
            longest = max(stall(other, newcomer.started) for other in others)
            listens = "yes" if newcomer.listen else "no"
            print(
                f"{newcomer.name:<10}{listens:<9}{total:<21.2f}{condensing:<21.2f}{longest:.2f}", flush=True
            )


if __name__ == "__main__":
    main()
