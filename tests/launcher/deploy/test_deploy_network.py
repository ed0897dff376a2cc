"""Three network namespaces as three hosts."""

import json
import os
import re
import subprocess
import time
from functools import partial

from netns import network  # noqa: F401
from running import (
    COMMAND,
    LINEAR,
    PLUGINS,
    churn_option,
    events,
    launcher,
    same_models,
    start,
    states,
    summary,
    wait_for,
    wait_for_round,
)

# ruff: noqa: F811
CPU = ["--device", "cpu", "--eval-every", "0"]


def bundles(out, hosts, *options):
    (listing := out.with_suffix(".csv")).write_text(hosts)
    launcher("hosts", "--hosts", listing, "--out", out, *CPU, *options)
    return [out / "machines" / name for name in "abc"]


def pin(turn):
    """To one core, since the number of threads that a peer gets changes how it rounds."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[turn % len(cores)]])


def join(network, host, bundle, **environment):
    command = network.command(host, *COMMAND, "join", bundle)
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
        preexec_fn=partial(pin, host),
    )


def finish(processes, expect=0):
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [expect] * len(processes), outputs
    return outputs


def plain_hosts(network):
    return "name,host\n" + "".join(f"{name},{network.address(host)}\n" for host, name in enumerate("abc"))


def test_any_order_a_late_name_and_a_forwarded_port_give_the_local_models(network, tmp_path):
    out, local = tmp_path / "spread", tmp_path / "local"
    churn = [{"node": 1, "round": 5, "kind": "leave"}, {"node": 5, "round": 8, "kind": "join"}]
    options = ["--nodes", "6", "--rounds", "20", *LINEAR, "--set", "synthetic.iterations=2"]
    options += churn_option(out, churn)
    advertised = "10.77.0.103"
    network.add_address(2, advertised)
    network.nft(
        2,
        f"""table ip nat {{
            chain pre {{
                type nat hook prerouting priority -100
                ip daddr {advertised} tcp dport 9000 counter dnat to {network.address(2)}:7000
            }}
        }}""",
    )
    hosts = f"""name,host,bind,peers
        a,{network.address(0)},,3
        b,late.test,,2
        c,{advertised}:9000,{network.address(2)}:7000,1"""
    homes = bundles(out, hosts, *options)
    processes = [join(network, 2, homes[2]), join(network, 1, homes[1])]
    wait_for(lambda: events(homes[2] / "run", 5, "start"))
    processes.append(join(network, 0, homes[0]))
    began = wait_for(lambda: events(homes[0] / "run", 0, "start"))[0]["time"]
    start(local, *CPU, *options, preexec_fn=partial(pin, 1))
    time.sleep(max(0, began + 20 - time.time()))
    assert not any(events(homes[0] / "run", node, "end") for node in range(3))
    network.add_name("late.test", network.address(1))
    outputs = finish(processes)
    assert re.search(r'unreachable +neighbour="b-[01]" address="late.test:740[34]"', outputs[1])
    assert "cannot reach b-0 at late.test:7403 (the name does not resolve" in outputs[2]
    assert re.search(r"counter packets [1-9]", network.nft(2, "list ruleset"))

    launcher("collect", out)
    run = out / "run"
    assert states(run) == ["finished", "left", *["finished"] * 4]
    assert not any(events(run, node, "lost") for node in range(6))
    assert same_models(run, local, range(6))
    assert summary(run)["departed_accuracy"] == summary(local)["departed_accuracy"] is not None
    assert json.loads(launcher("status", run, "--json").stdout)["state"] == "finished"


def test_an_unreachable_neighbour_is_named_with_its_address(network, tmp_path):
    out = tmp_path / "spread"
    options = ["--nodes", "3", "--topology", "full", "--method", "dpsgd", "--rounds", "5", *LINEAR]
    homes = bundles(out, plain_hosts(network), *options, "--set", "network.startup=15")
    for output in finish([join(network, host, homes[host]) for host in (0, 1)]):
        assert f"no answer from {network.address(2)}:7402" in output
    assert "no log came from c" in launcher("collect", out).stderr
    assert states(out / "run") == ["finished", "finished", "crashed"]


def test_a_partition_heals(network, tmp_path):
    out = tmp_path / "spread"
    options = ["--nodes", "6", "--topology", "ring", "--method", "dpsgd", "--local-steps", "1"]
    options += ["--rounds", "100000", "--model", f"{PLUGINS}:paced", "--set", "network.silence=3"]
    homes = bundles(out, plain_hosts(network), *options)
    processes = [join(network, host, home, STEP_SECONDS="0.05") for host, home in enumerate(homes)]
    wait_for_round(homes[2] / "run", 4, 5)

    network.nft(
        2,
        """table ip cut {
            chain in { type filter hook input priority 0; iifname eth0 counter drop; }
            chain out { type filter hook output priority 0; oifname eth0 counter drop; }
        }""",
    )

    def rounds(since, across):
        """The fewest rounds, of either side, in which it has or has not merged a model of the other side."""
        return min(
            sum(
                event["time"] > since
                and across == any((other < 4) != (node < 4) for other in event["merged"])
                for node in side
                for event in events(homes[node // 2] / "run", node, "round")
            )
            for side in (range(4), range(4, 6))
        )

    wait_for(lambda: min(len(events(homes[node // 2] / "run", node, "lost")) for node in (0, 4)))
    apart = time.time()
    wait_for(lambda: rounds(apart, across=False) >= 40)  # each side goes on without the other
    assert rounds(apart, across=True) == 0
    assert len(re.findall(r"counter packets [1-9]", network.nft(2, "list ruleset"))) == 2
    healed = time.time()
    network.nft(2, "flush ruleset")
    wait_for(lambda: rounds(healed, across=True) >= 10, 60)

    launcher("stop", homes[0] / "run")
    finish(processes, expect=130)
    launcher("collect", out, expect=130)
    assert len({peer["round"] for peer in summary(out / "run")["peers"]}) == 1
