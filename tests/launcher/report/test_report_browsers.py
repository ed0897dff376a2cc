"""The live and the saved page in Chromium, and in Firefox in dark mode."""

import json
import subprocess

import pytest
from browsers import browser
from running import COMMAND, LINEAR, events, launcher, summary
from written_runs import HOSTILE, LONG_CLASSES, WrittenRun, report, serving

from launcher.runs.ports import reserve_ports
from protocol.record import events as e

ACCURACY = "document.querySelector('[data-key=accuracy] .plot')"
# All that reaches past its card, or must be scrolled to from the side.
CUT_OFF = """[...document.querySelectorAll("td, th, img, svg text, .legend > *")].filter(each => {
  const box = each.getBoundingClientRect(), home = each.closest(".plot, .card")?.getBoundingClientRect();
  return home && box.width && each.checkVisibility() && (box.left < home.left - 2
    || box.right > home.right + 2 || box.top < home.top - 2
    || box.right > document.documentElement.clientWidth);
}).map(each => each.textContent)"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    dark = request.param == "firefox"
    with browser(request.param, tmp_path_factory.mktemp(request.param), dark) as tab:
        tab.is_dark = dark
        yield tab


def place_of(tab, plot, x, y):
    """Where a point of a chart is in the window."""
    return tab.ask(f"""(({{ xaxis, yaxis }}, box) => [box.left + xaxis._offset + xaxis.d2p({x}),
        box.top + yaxis._offset + yaxis.d2p({y})])({plot}._fullLayout, {plot}.getBoundingClientRect())""")


def tip(tab):
    return " | ".join(
        tab.until("document.querySelector('.hovertext') && 1") and tab.texts(".hovertext .line")
    )


def test_the_live_page_follows_a_run_and_keeps_what_the_reader_is_doing(tab, tmp_path):
    run = WrittenRun(tmp_path / "run", rounds=60, names=["ann", "bo", HOSTILE], privacy={"epsilon": 8})
    for node in range(3):
        run.start(node, alive=True)
        run.train(node, range(30), accuracy=lambda round: 2 * round + 0.125)
    with serving(run.path) as url:
        tab.open(url)
        assert tab.texts("#tiles strong") == ["30 of 60", "0:30", "3 of 3", "58.12%", "90.0 kB", "ε = 0"]
        tab.ask("document.querySelector('[data-key=settings]').open = true")
        tab.ask("document.querySelector('[data-key=Peers]').open = false")
        tab.ask(f"{ACCURACY}.scrollIntoView({{ block: 'center' }})")
        tab.mouse(
            place_of(tab, ACCURACY, 10, 55),
            "Down",
            place_of(tab, ACCURACY, 15, 30),
            place_of(tab, ACCURACY, 26, 20),
            "Up",
        )
        tab.until(f"{ACCURACY}.layout.xaxis.range[0] > 9")
        tab.mouse(place_of(tab, ACCURACY, 19, 38.125))
        assert "test accuracy, %: 38.125 | after round 19" in tip(tab)
        doing = f"""[{ACCURACY}.layout.xaxis.range, {ACCURACY}.layout.yaxis.range,
            Math.round({ACCURACY}.getBoundingClientRect().top / 4),
            document.querySelector(".hovertext")?.textContent,
            ...["settings", "Peers"].map(key => document.querySelector(`[data-key=${{key}}]`).open)]"""
        before = tab.ask(doing)

        for node in range(3):
            run.train(node, range(30, 45), accuracy=90.0)
        run.log(1, e.Spent(epsilon=3.5, delta=1e-5), e.Warned(topic="limit", text=HOSTILE))
        tab.until(
            f"{ACCURACY}.data.some(line => line.x.includes(44)) && document.querySelector('.remarks') && 1"
        )
        assert tab.texts("#tiles strong") == ["45 of 60", "0:15", "3 of 3", "90.00%", "135.0 kB", "ε = 3.5"]
        assert tab.texts(".remarks li") == [f"run: {HOSTILE}"]
        assert tab.ask(doing) == before

        tab.mouse("Down", "Up", "Down", "Up")
        tab.until(f"{ACCURACY}.layout.xaxis.range[1] > 44 && {ACCURACY}.layout.yaxis.range[1] > 90")
        run.kill(2)
        tab.until("document.querySelector('[data-key=Events]') && 1")
        assert tab.texts("[data-key=Events] td") == ["round 45", f"peer {HOSTILE} crashed"]
        assert not tab.texts("main :is(img, b, script)") and not tab.errors
        assert {request.partition("parts?")[0] for request in tab.requests} == {url}
    tab.send("session.unsubscribe", events=["log.entryAdded"])  # the page now says that it gets no answer
    tab.until("document.querySelector('#status').textContent.includes('does not answer')")
    tab.send("browsingContext.navigate", context=tab.context, url="about:blank", wait="complete")
    tab.send("session.subscribe", events=["log.entryAdded"])


def test_the_saved_page_fits_a_phone_and_a_sheet_and_keeps_names_as_text(tab, tmp_path):
    run = WrittenRun(
        tmp_path / "run", classes=[HOSTILE, *LONG_CLASSES], names=["ann", "<i>&lt;", "cy"]
    ).finish()
    run.condense(0)
    report(run.path, "--out", tmp_path / "report.html")
    tab.open((tmp_path / "report.html").as_uri(), width=390)
    assert tab.requests in ([], [(tmp_path / "report.html").as_uri()])
    assert tab.ask(CUT_OFF) == [] and tab.ask("document.querySelectorAll('.plot:not(:has(svg))').length") == 0
    ticks = tab.texts("[data-key=classes] figure[data-key=classes] .ytick")
    assert len(set(ticks)) == 41 and ticks[0].startswith("<img src=")
    assert "<i>&lt;" in tab.texts("[data-key=timeline] .ytick")
    assert tab.ask("[...document.images].every(image => image.naturalWidth === 16)")

    def brightness(selector, property):
        colour = tab.ask(f"getComputedStyle(document.querySelector({json.dumps(selector)})).{property}")
        return int(colour[4:].split(",")[1])

    ground, ink = brightness(".card", "backgroundColor"), brightness(".xtick text", "fill")
    assert (ground < 50 and ink > 150) if tab.is_dark else (ground == 255 and ink < 110)

    grid = "document.querySelector('figure[data-key=classes] .plot')"
    tab.ask(f"{grid}.scrollIntoView()")
    tab.mouse(place_of(tab, grid, 0, 0))
    assert tip(tab).replace(" | ", " ") == f"10 samples class {HOSTILE} peer ann"

    tab.resize(1280)
    tab.ask("dispatchEvent(new Event('beforeprint'))")
    assert tab.ask("document.body.offsetWidth") <= (210 - 2 * 12) / 25.4 * 96 and tab.ask(CUT_OFF) == []
    assert brightness(".card", "backgroundColor") == 255 and brightness(".xtick text", "fill") < 110
    assert not tab.errors


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A real run on two machines' bundles, in which a peer leaves, gathered by `collect`."""
    folder, ports = tmp_path_factory.mktemp("lab"), reserve_ports(2)
    names = ("north", "south")
    seats = (f"{name},localhost:{port.getsockname()[1]}\n" for name, port in zip(names, ports, strict=True))
    (folder / "list").write_text("name,host\n" + "".join(seats))
    (folder / "churn.json").write_text('{"events": [{"node": 1, "round": 6}]}')
    settings = [
        "--method",
        "dpsgd",
        "--rounds",
        12,
        "--eval-every",
        4,
        "--partition",
        "iid",
        "--device",
        "cpu",
    ]
    settings += [
        *LINEAR,
        "--nodes",
        2,
        "--topology",
        "full",
        "--churn",
        "churn.json",
        "--set",
        "network.silence=200",
    ]
    launcher("hosts", "--hosts", "list", "--out", "lab", *settings, cwd=folder)
    members = [subprocess.Popen([*COMMAND, "join", home]) for home in folder.glob("lab/machines/*")]
    assert [member.wait(240) for member in members] == [0, 0]
    launcher("collect", folder / "lab")
    return folder / "lab"


def test_a_run_gathered_from_several_machines(tab, lab):
    result = summary(lab / "run")
    report(lab, "--out", lab / "report.html")
    tab.open((lab / "report.html").as_uri())
    assert tab.texts("[data-key=Peers] [data-heading=state]") == ["finished", "left"]
    assert tab.texts("[data-key=Events] td") == ["round 6", "peer south left"]
    assert tab.texts("[data-key=Results] [data-heading='test %']") == [f"{result['accuracy']['mean']:.2f}"]
    (logged,) = (each["accuracy"] for each in events(lab / "run", 0, "evaluation") if each["round"] == 7)
    tab.ask(f"{ACCURACY}.scrollIntoView()")
    tab.mouse(place_of(tab, ACCURACY, 7, logged))
    assert f"test accuracy, %: {round(logged, 3):g} | after round 7" in tip(tab) and not tab.errors

    with serving(min(lab.glob("machines/*"))) as url:
        tab.open(url)
        assert tab.texts("[data-key=Peers] [data-heading=state]") == ["finished", "left"]
        assert tab.texts("[data-key=Peers] [data-heading='rounds done']") == ["12", "-"]
        tab.send("browsingContext.navigate", context=tab.context, url="about:blank", wait="complete")
