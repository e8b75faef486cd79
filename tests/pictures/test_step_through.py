"""The step-through page in real browsers: on a laptop and on a phone, light and dark."""

import functools
import re

import numpy as np
import pytest
from browsers import Chromium, Firefox, tab_of
from test_page import PAGES

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}

# What is wrong with the layout of the current step, in words.
FLAWS = """() => {
  const flaws = [], box = (x) => x.getBoundingClientRect();
  const panel = document.getElementById("panel"), nav = document.querySelector("nav");
  const bottom = box(nav).top > box(panel).top ? box(nav).top : innerHeight;
  if (document.documentElement.scrollWidth > innerWidth) flaws.push("the page is too wide");
  if (box(document.getElementById("slider")).width < 70) flaws.push("the slider is too short");
  for (const x of panel.querySelectorAll("td, .scalar")) {
    const edge = Math.min(box(x.closest("figure")).right, innerWidth);
    if (box(x).right > edge || x.scrollWidth > box(x).width + 1) flaws.push(x.textContent);
  }
  const result = panel.querySelector(".yours .entries") ?? panel.querySelector(".result .entries");
  if (result && box(result).bottom > bottom) flaws.push("the result is below the screen");
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const x = texts.currentNode.parentElement;
    if (!texts.currentNode.data.trim() || !box(x).width) continue;
    const size = parseFloat(getComputedStyle(x).fontSize) * (x.getScreenCTM?.().a ?? 1);
    if (size < 13.99) flaws.push(`${size} px: ${x.textContent}`);
  }
  return flaws.map((flaw) => `${location.hash}: ${flaw}`);
}"""


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def tab(request):
    with tab_of(request.param) as tab:
        yield tab


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    @functools.cache
    def saved(name):
        PAGES[name]().save(folder / f"{name}.html")
        return (folder / f"{name}.html").as_uri()

    return saved


class Reader:
    def __init__(self, tab, saved, size, scheme):
        self.tab, self.saved, self.width, self.scheme = tab, saved, size["width"], scheme
        tab.set_screen(size, scheme)

    def open(self, name, step=""):
        self.tab.visit("about:blank")
        self.tab.visit(self.saved(name) + (step and f"#step={step}"))

    def press(self, *keys):
        for key in keys:
            self.tab.press(key)

    def tab_to(self, selector):
        for _ in range(30):
            self.press("Tab")
            if self.has_focus(selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    def has_focus(self, selector):
        return self.tab.run("s => document.activeElement.matches(s)", selector)

    def each(self, selector, expression):
        return self.tab.run(
            f"s => [...document.querySelectorAll(s)].map(x => {expression})", selector
        )

    def all(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "x.textContent")]

    def one(self, selector):
        (text,) = self.all(selector)
        return text

    def numbers(self, selector):
        return [float(x) for x in self.all(f"{selector} :is(td, .scalar)")]

    def sees(self, selector):
        return any(self.each(selector, "x.checkVisibility({visibilityProperty: true})"))

    def boxes(self, selector):
        return self.each(selector, "x.getBoundingClientRect().toJSON()")

    def click(self, box, across=0.5, down=0.5):
        self.tab.click(box["x"] + across * box["width"], box["y"] + down * box["height"])

    @property
    def step(self):
        return self.tab.run("() => new URLSearchParams(location.hash.slice(1)).get('step')")

    def flaws(self):
        return self.tab.run(FLAWS)


@pytest.fixture(params=["laptop", "phone"])
def reader(request, tab, saved):
    """Someone with a page open, which must raise no error and load nothing from a network."""
    is_about_layout = "screen" in request.node.name or "report" in request.node.name
    if isinstance(tab, Firefox) and request.param == "phone" and not is_about_layout:
        pytest.skip("Firefox is slow to drive, so on a phone it checks only the layout")
    size = LAPTOP if request.param == "laptop" else PHONE
    is_light = isinstance(tab, Chromium) and size is LAPTOP
    tab.errors.clear()
    yield Reader(tab, saved, size, "light" if is_light else "dark")
    assert not tab.errors and not [url for url in tab.requests if url.startswith("http")]


def test_a_circuit_by_keyboard(reader):
    reader.open("fan_out")
    assert "→" in reader.one("#keys") and reader.all(".node.later > title") == ["u", "a", "b", "f"]
    reader.press("PageDown")
    assert reader.one(".worked") == "u = 1.5 * 0.5 = 0.75"
    assert reader.one(".node.now > title") == "u"
    reader.press("b")
    assert reader.step == "df" and len(reader.all(".gradient:not(.later)")) == 1

    # a = tanh(0.75) and b = 0.75**2. Their product sends 2 * u * a to u, and then b * (1 - a**2).
    reader.press("ArrowRight", "ArrowRight", "ArrowRight")
    assert reader.numbers(".result") == [0.9527] and not reader.all(".total")
    reader.press("ArrowRight")
    roles = (".operand", ".incoming", ".local", ".result", ".total")
    assert [x for role in roles for x in reader.numbers(role)] == [
        0.6351, 0.5625, 0.5966, 0.3356, 1.288,
    ]  # fmt: skip
    assert "part = 0.5625 * 0.5966 = 0.3356" in reader.all(".worked")
    assert reader.all(".edge.now > title") == ["a->u"] and reader.all(".rule math")
    assert not reader.flaws()

    reader.tab_to("#digits")
    reader.press("ArrowDown")
    assert reader.numbers(".local") == [0.596586]
    reader.tab.reload()
    assert reader.step == "du" and reader.numbers(".local") == [0.596586]

    reader.tab_to("#next")
    reader.press("Enter", "Enter", "Enter")
    assert reader.one("#position") == "Step 12 of 12" and reader.has_focus("#next")
    assert not reader.all(".later")
    reader.press("PageUp")
    assert reader.step == "dx"
    reader.press("Home", "?")
    assert reader.step == "inputs" and reader.sees("#help")


def test_guessing_and_playing(reader):
    reader.open("fan_out", "df")
    reader.press("g", "ArrowRight")
    assert reader.step == "da" and not reader.sees(".result .scalar")
    assert len(reader.all(".gradient:not(.later)")) == 1
    reader.press("ArrowRight")
    assert reader.step == "da" and reader.sees(".result .scalar")
    reader.press("g", "End", "ArrowLeft", "p")
    assert reader.step == "dy" and reader.one("#play") == "Play"


def test_every_step_of_a_network_fits_the_screen(reader):
    reader.open("two_layer")
    flaws = reader.flaws()
    for _ in range(14):
        reader.press("ArrowRight")
        flaws += reader.flaws()
    assert not flaws and reader.step == "db1"
    assert "m = 400, the number of examples" in reader.one(".notes")
    paper = reader.each("body", "getComputedStyle(x).backgroundColor")[0]
    assert (int(re.findall(r"\d+", paper)[0]) < 50) == (reader.scheme == "dark")


def test_any_entry_of_a_large_array_can_be_read(reader):
    Z1 = next(x for x in PAGES["two_layer"]().captions.steps if x.name == "Z1")
    reader.open("two_layer", "dZ1")
    assert reader.all(".worked")[0] == "local[0, 0] = 1 - (-0.3104)**2 = 0.9037"
    reader.tab_to(".result table")
    reader.press("End", "ArrowLeft", "ArrowDown", "ArrowDown")
    assert reader.step == "dZ1"
    g, local, result = map(float, re.findall(r"[=*] (\S+)", line := reader.all(".worked")[-1]))
    assert line.startswith("dZ1[2, 398] = ") and g * local == pytest.approx(result, rel=1e-3)
    assert local == pytest.approx(1 - np.tanh(Z1.value[2, 398]) ** 2, rel=1e-4)
    assert result == pytest.approx(400 * Z1.grad[2, 398], rel=1e-3)
    reader.click(*reader.boxes(".result .map"), across=0.26, down=0.9)
    assert re.match(r"dZ1\[3, 10\d\] = ", reader.all(".worked")[-1])
    reader.press("PageDown")
    assert reader.step == "dW1"


def test_small_matrices_are_whole(reader):
    reader.open("small", "dW")
    assert reader.numbers(".result") == [3.84e-5, -3.84e-5, *[0] * 6, 7.68e-5, -7.68e-5]
    assert not reader.flaws()
    reader.tab_to(".result table")
    reader.press(*["ArrowDown"] * 4)
    assert reader.one(".worked") == "dW[4, 0] = 2 * 3.84e-5 = 7.68e-5"
    assert reader.all("td.read") == ["2"]


def test_cards_and_zoom(reader):
    reader.open("two_layer", "dJ")
    width = lambda: reader.boxes("#picture > svg")[0]["width"]
    usual = width()
    reader.press("+")
    assert width() == pytest.approx(1.25 * usual, abs=1)
    reader.press("w")
    assert width() <= reader.width
    for name in ("W1", "A1", "b2"):
        reader.click(reader.boxes(".node")[reader.all(".node > title").index(name)])
        assert reader.step == f"d{name}"


def test_a_fold_opens_and_shows_what_vanishes(reader):
    reader.open("ten_layers", "dW5")
    assert "folded" in reader.one("header") and "vanishing" in reader.one(".verdict")
    assert reader.one("aside .now").startswith("dW[5]") and not reader.flaws()
    reader.tab_to(".fold a")
    reader.press("Enter")
    assert reader.step == "db1"


def test_a_loop_shows_the_running_total(reader):
    """f = x * w * w * w at x = 1 and w = 2: each use of w adds 4."""
    reader.open("loop", "dh3")
    totals = []
    for _ in range(6):
        reader.press("ArrowRight")
        totals += reader.numbers(".total")
    assert totals == [8, 12]


def test_a_report_opens_at_its_first_mistake(reader):
    reader.open("report")
    assert reader.step == "dZ1" and reader.one(".verdict").startswith("✗ wrong Your dZ1")
    assert reader.one(".yours figcaption") == "yours dZ1 = dA1 * (1 - A1)"
    assert reader.one("figure.right figcaption") == "should be dZ1 = dA1 * (1 - A1**2)"
    assert reader.one(".yours .picked") != reader.one("figure.right .picked")
    assert not reader.all(".node.later") and reader.one(".node.receives > title") == "Z1"
    assert not reader.flaws()
    reader.press("ArrowRight")
    assert "earlier mistake" in reader.one(".verdict")


def test_awkward_names_stay_text(reader):
    reader.open("awkward", "df")
    titles = reader.all("#contents option")
    assert "<img src=x onerror=fail()>" in titles and "</script><u>" in titles
    for _ in range(len(titles) // 2):
        reader.press("ArrowRight")
        assert not reader.all("img, #panel u")
    assert not reader.all(".later")


def test_inside_a_notebook(reader):
    """The frame is sandboxed, so only the browser's driver can look inside."""
    if isinstance(reader.tab, Firefox):
        pytest.skip("only Playwright looks into frames")
    reader.tab.visit("about:blank")
    reader.tab.page.set_content(PAGES["fan_out"]().steps()._repr_html_())
    frame = reader.tab.page.frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator(".worked").text_content() == "u = 1.5 * 0.5 = 0.75"
