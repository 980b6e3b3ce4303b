"""The web page in headless Chromium, against real daemons, in a namespace that has no route out."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.daemon.harness import until, wait_measured

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=40_000)

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
ODD = "b&to=c #1 +é"
MARKUP_TAG = "note=</option><script>document.title='ran'</script>"
COUNT_PIXELS = """name => import("./colors.js").then(({ themePixel }) => {
    const map = document.getElementById("map"), wanted = themePixel(name);
    const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
    return new Uint32Array(data.buffer).filter((pixel) => pixel === wanted).length;
})"""


@pytest.fixture
def page(namespace):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        errors, hosts = [], set()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
        assert errors == []
        assert len(hosts) <= 1, "the page loaded something from outside"


def look_up(page, origin, to):
    page.fill("#from", origin)
    page.fill("#to", to)
    page.press("#to", "Enter")


def set_tag(page, tag):
    page.fill("#tag", tag)
    page.press("#tag", "Enter")


def point_on_map(page, x_share, y_share):
    expect(page.locator("#map")).to_be_visible()
    box = page.locator("#map").bounding_box()
    return box["x"] + x_share * box["width"], box["y"] + y_share * box["height"]


def test_the_page_follows_a_mesh_through_joins_a_cut_and_deaths(page, namespace, mesh):
    a = mesh.start("a").wait_up()
    page.goto(f"http://{a.api}/")
    expect(page.locator("#map-message")).to_contain_text("No other host")
    expect(page.locator("#health")).to_have_text("Not known")

    markup = mesh.start(MARKUP, f"--tag={MARKUP_TAG}", join=a)
    odd = mesh.start(ODD, f"--tag={MARKUP_TAG}", join=a)
    c = mesh.start("c", join=a)
    wait_measured(a, markup, odd, c)
    expect(page.locator("#members")).to_have_text("4")
    expect(page.locator("#pairs-note")).to_have_text("6 measured")
    expect(page.locator("#health")).to_have_text("Healthy")

    # Names stay text in links, in the address and in queries.
    page.locator("#nearest").get_by_text(MARKUP).click()
    expect(page.locator("#to")).to_have_value(MARKUP)
    look_up(page, ODD.upper(), MARKUP)
    expect(page.locator("#nearest-title")).to_have_text(f"Nearest to {ODD}")
    page.reload()
    expect(page.locator("#from")).to_have_value(ODD.upper())
    expect(page.locator("#answer")).to_contain_text(re.compile(r"\d ms\s*measured\s*90% interval.*Loss \d"))
    look_up(page, "", "<b>nobody</b>")
    expect(page.locator("#answer")).to_contain_text("no member or target is called '<b>nobody</b>'")
    set_tag(page, MARKUP_TAG)
    expect(page.locator("#pairs")).to_have_text("1")
    page.mouse.move(*point_on_map(page, 0.9, 0.3))
    expect(page.locator("#tooltip")).to_contain_text(MARKUP)
    assert page.locator("body img, body script, body b").count() == 1  # the logo
    assert page.title() == "dmfpeer: a"
    set_tag(page, "")

    assert page.evaluate(COUNT_PIXELS, "unreachable") == 0
    ends = f"{{ {a.host}, {c.host} }}"
    namespace.firewall("input", f"ip saddr {ends} ip daddr {ends} drop")
    markup.stop(signal.SIGKILL)
    look_up(page, "a", "c")
    expect(page.locator("#answer")).to_contain_text(re.compile("unreachable.*Through"))
    until(lambda: page.evaluate(COUNT_PIXELS, "unreachable") > 10_000)

    expect(page.locator("#down")).to_contain_text(MARKUP)
    expect(page.locator("#incidents .open", has_text=f"{MARKUP} is down")).to_contain_text("since")
    expect(page.locator("#health")).to_contain_text("open incident")
    expect(page.locator("#bars .open i").first).to_be_visible()
    assert page.locator("body img").count() == 1
    a.stop()
    expect(page.locator("#offline")).to_be_visible()
    a.start()
    expect(page.locator("#offline")).to_be_hidden()


def test_a_thousand_peers_open_as_sites_and_can_be_zoomed_picked_and_filtered(page, namespace, mesh):
    # The generated members delay only the UDP echo.
    namespace.firewall("input", "icmp type echo-request drop")
    script = Path(__file__).parents[2] / "scripts/bench/generated_cluster.py"
    with subprocess.Popen([sys.executable, script, "999", mesh.key_file, "0.1"]) as crowd:
        try:
            daemon = mesh.start("daemon", "--join=127.1.0.1:7480", host="127.0.0.1", port=7470)
            until(lambda: sum(peer["predicted_ms"] is not None for peer in daemon.ask("peers")) == 1000)
            page.goto(f"http://{daemon.api}/")
            expect(page.locator("#sites a")).to_have_text([f"region=r{region}" for region in range(12)])
            expect(page.locator("#accuracy")).to_contain_text(re.compile("Median error|Not scored"))
            page.mouse.click(*point_on_map(page, 0.02, 0.16))  # the first name
            expect(page.locator("#pairs")).to_have_text("3")
            page.mouse.click(*point_on_map(page, 0.9, 0.3))
            expect(page.locator("#answer")).to_contain_text("90% interval")
            assert (page.input_value("#from"), page.input_value("#to")) == ("zone=r0-a", "zone=r0-c")
            for site in ("zone=r0-b", "rack=r0-b2"):
                page.locator("#sites").get_by_text(site).click()
            expect(page.locator("#path")).to_have_text("All › region=r0 › zone=r0-b › rack=r0-b2")  # noqa: RUF001
            expect(page.locator("#pairs")).to_have_text("28")

            page.locator("#path").get_by_text("All").click()
            expect(page.locator("#show")).to_have_value("sites")
            page.select_option("#show", "hosts")
            expect(page.locator("#pairs")).to_have_text("499,500")

            page.mouse.click(*point_on_map(page, 0.8, 0.4))
            expect(page.locator("#to")).to_have_value(re.compile("host"))
            expect(page.locator("#answer")).to_contain_text("90% interval")
            picked = page.input_value("#from"), page.input_value("#to")
            for _ in range(6):
                page.click("#zoom-in")
            expect(page.locator("#legend")).to_have_class("dotted")
            page.mouse.move(*point_on_map(page, 0.62, 0.62))
            expect(page.locator("#tooltip")).to_contain_text(" → ".join(picked))

            page.click("#zoom-fit")
            set_tag(page, "region=r0")
            expect(page.locator("#pairs")).to_have_text("3,486")
            page.select_option("#mode", "source")
            assert page.evaluate(COUNT_PIXELS, "predicted") > page.evaluate(COUNT_PIXELS, "measured") > 0
        finally:
            crowd.kill()

    # Shuffled hosts that lie on a line, in three clumps, come out in the line's order.
    places = [(host * 37) % 60 for host in range(60)]
    places = [place + 200 * (place // 20) for place in places]
    rtt_ms = [[abs(a - b) for b in places] for a in places]
    matrix = {"names": list(map(str, places)), "rtt_ms": rtt_ms}
    order = page.evaluate("m => import('./matrix.js').then((it) => it.proximityOrder(m, 500, []))", matrix)
    assert [places[host] for host in order] in (sorted(places), sorted(places, reverse=True))
