"""Reports open in a real browser with no error and no request, and fit the screen."""

import shutil

import pytest
from commands import ROOT, command

import bayesrun

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no `chromium` on PATH")

FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"
# Lettering that is cut off by its picture's edge, or that lies on other lettering.
CLASHES = """() => [...document.querySelectorAll("svg[role=img]")].filter(svg => svg.checkVisibility()).flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(text => [text.textContent, text.getBoundingClientRect()]);
    const shared = (a, b) => Math.min(
        Math.min(a.right, b.right) - Math.max(a.left, b.left), Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top));
    const cut = box => Math.max(frame.left - box.left, box.right - frame.right,
        frame.top - box.top, box.bottom - frame.bottom);
    return texts.filter(([, box], at) => cut(box) > 2 || texts.slice(0, at).some(([, other]) => shared(box, other) > 3))
        .map(([words]) => words);
})"""
# The least share of a chart's width that its plotting area has.
NARROWEST = """() => Math.min(1, ...[...document.querySelectorAll("figure:not(.graph) svg")].map(
    svg => (svg.querySelector("clipPath rect")?.width.baseVal.value ?? Infinity) / svg.viewBox.baseVal.width))"""
SMALLEST = """() => Math.min(...[...document.querySelectorAll("svg text")].filter(text => text.getClientRects().length)
    .map(text => [parseFloat(getComputedStyle(text).fontSize), text.getScreenCTM()])
    .map(([size, turn]) => size * Math.hypot(turn.a, turn.b)))"""


@pytest.fixture(scope="module")
def visit():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        page, events = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(), []
        page.on("request", lambda request: events.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda happening: events.append(happening))

        def opened(path):
            events.clear()
            page.goto(path.as_uri())
            for width in 1100, 360:
                page.set_viewport_size({"width": width, "height": 800})
                for full_size in page.locator("input:visible").all():
                    full_size.check()
                assert page.evaluate("document.documentElement.scrollWidth") == width
                assert page.evaluate(CLASHES) == []
                assert 7 < page.evaluate(SMALLEST) < 20
            assert page.evaluate(NARROWEST) > 0.4
            assert events == [path.as_uri()]
            return page

        yield opened


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.bayes")), ids=lambda path: path.name)
def test_each_example(example, visit, tmp_path):
    status, printed = command(example, "--report", tmp_path / "out.html")
    assert status == 0, printed
    assert visit(tmp_path / "out.html").locator("article").count() == example.read_text("utf-8").count("\nquery ")


def test_names_show_as_they_are_written(visit, tmp_path):
    states = ["<script>", "$x$", "</svg>&amp;", "日本語", "Größe"]
    listed = ", ".join(f'"{state}"' for state in states)
    model = bayesrun.loads(f'# <script>alert(1)</script>\nnode `<i>"`: {{{listed}}} ~ Categorical(ones(5) / 5)')
    model.report(tmp_path / "out.html", 'P(`<i>"`)')
    page = visit(tmp_path / "out.html")
    assert page.locator("script").count() == 0
    for place in ".graph text", "article text", "article td":
        assert set(states) <= set(page.locator(place).all_text_contents())
    assert page.locator(".lede").text_content() == "<script>alert(1)</script>"


def test_a_large_network_and_a_long_array(visit, tmp_path):
    lines = [f"node {', '.join(f'n{at}' for at in range(400))}: bool", "table n0 { 0.5 }"]
    lines += (f"table n{at} | n{at // 3} {{ true: 0.8; false: 0.3 }}" for at in range(1, 400))
    bayesrun.loads("\n".join(lines)).report(tmp_path / "net.html", "P(n7)", "posterior()", given={"n200": True})
    page = visit(tmp_path / "net.html")
    assert page.locator(".tall text").count() == 400
    page.emulate_media(media="print")
    assert page.locator(".sheets:visible").count() > 1
    page.emulate_media(media="screen")
    array = bayesrun.loads("prior rate[i in 1..1000] ~ Beta(i, 500)")
    array.report(tmp_path / "array.html")
    assert visit(tmp_path / "array.html").locator("tbody tr:visible").count() == 12
