"""End-to-end tests of both pages in Chromium, at three viewport sizes."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from helpers import HTML_INJECTION, ScriptedEnv, explain_shared_node

import tinygrad_pg as tg
from tinygrad_pg.experiments.explain_run import explain_first_step

pytestmark = pytest.mark.dev
VIEWPORTS = {"laptop": (1366, 768), "projector": (1024, 768), "phone": (375, 667)}
# Returns the smallest font size in pixels, and any text that overflows a non-scrollable container.
MEASURE_TEXT_JS = """() => {
  let minFontSize = Infinity;
  const overflows = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const element = walker.currentNode.parentElement, range = document.createRange();
    range.selectNode(walker.currentNode);
    const rect = range.getBoundingClientRect();
    if (!walker.currentNode.data.trim() || !rect.width) continue;
    const scale = element.getScreenCTM?.().a ?? 1;
    minFontSize = Math.min(minFontSize, parseFloat(getComputedStyle(element).fontSize) * scale);
    const isScrollable = element.closest(".scrollable, #timeline");
    const container = element.closest(".node")?.querySelector("rect")
      ?? (isScrollable ? null : element.closest(".card, #panel, body"));
    const bounds = container?.getBoundingClientRect() ?? rect;
    const overflowsX = rect.left < bounds.left - 1 || rect.right > bounds.right + 1;
    const overflowsY = element.closest(".node") && rect.bottom > bounds.bottom + 1;
    if (overflowsX || overflowsY) overflows.push(element.textContent);
  }
  if (document.documentElement.scrollWidth > innerWidth) overflows.push("horizontal page scroll");
  return [minFontSize, overflows];
}"""
IS_IN_VIEWPORT_JS = """(selector) => {
  const [a, b] = [selector, "#graph"].map((x) => document.querySelector(x).getBoundingClientRect());
  return Math.min(a.left - b.left, b.right - a.right, a.top - b.top, b.bottom - a.bottom) > -1;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(params=VIEWPORTS)
def page_loader(request, browser, tmp_path):
    width, height = VIEWPORTS[request.param]
    page = browser.new_page(viewport={"width": width, "height": height})
    errors, requests = [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))

    def load_page(explanation):
        explanation.save(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield load_page
    assert (errors, len(requests), page.locator("img").count()) == ([], 1, 0)
    page.close()


def assert_legible(page):
    min_font_size, overflows = page.evaluate(MEASURE_TEXT_JS)
    assert min_font_size >= 12
    assert not overflows
    assert "[object" not in page.inner_text("body")


def explain_recurrent_graph():
    """Explain a graph of 120 nodes, in which one weight is used 40 times."""
    w, y = tg.Tensor(0.9), tg.Tensor(1.0)
    for _ in range(40):
        y = tg.tanh(w * y + 0.1)
    return tg.explain(y, w=w)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", None])
def test_explain_page_frames_are_legible_and_show_current_node(page_loader, env):
    explanation = explain_first_step(env) if env else explain_recurrent_graph()
    page = page_loader(explanation)
    while page.is_enabled("#zoom-out"):
        page.click("#zoom-out")
    frame_count = len(explanation.nodes) + len(explanation.steps)
    for frame in range(0, frame_count, 1 if env else 23):
        page.fill("#slider", str(frame))
        assert_legible(page)
        assert page.evaluate(IS_IN_VIEWPORT_JS, ".node.current rect")
    page.click("#result")
    assert_legible(page)


def test_explain_page_navigates_through_gradient_accumulation(page_loader):
    page = page_loader(explain_shared_node(HTML_INJECTION))
    assert page.text_content("#title") == f"{HTML_INJECTION} (leaf)"
    assert page.is_disabled("#previous")
    page.click("#next")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#title") == "v1 = h * h"
    page.click("#backward-pass")
    assert page.inner_text("#status") == "Backward pass, step 1 of 6"
    markers_js = "x => [getComputedStyle(x).markerStart, getComputedStyle(x).markerEnd]"
    assert page.eval_on_selector(".edge.current", markers_js) == ['url("#backward-arrow")', "none"]

    page.keyboard.press("End")
    assert (page.inner_text("#status"), page.is_disabled("#next")) == ("Result", True)
    assert page.inner_text(".total").endswith("= 18 + 18 = 36")
    page.keyboard.press("ArrowLeft")
    assert page.text_content("#n0").endswith("= 36")
    page.click("#previous")
    assert page.text_content("#n0").endswith("= 18")
    page.click("#previous")
    assert page.locator(".vjp div div").all_inner_texts() == ["∂y/∂h += g · h", "g * h"]
    assert_legible(page)


def test_explain_page_lists_terms_of_selected_node_and_zooms(page_loader):
    explanation = explain_recurrent_graph()
    page = page_loader(explanation)
    page.click("#n0")
    assert page.locator("#content .vjp").count() == 40
    assert page.inner_text(".total").endswith(f"= {explanation.nodes[0].gradient:.4g}")
    assert page.input_value("#slider") == "0"
    assert_legible(page)
    width = page.locator("#n0").bounding_box()["width"]
    page.click("#zoom-in")
    assert page.locator("#n0").bounding_box()["width"] == pytest.approx(1.25 * width, rel=0.02)


def test_explain_page_expands_large_array_and_lists_products(page_loader):
    x, W = np.arange(10.0)[None], tg.Tensor(np.ones((10, 10)))
    page = page_loader(tg.explain((x @ W * np.arange(10.0)).sum(), x=x, W=W))
    page.click("#result")
    page.click("text=Show all 100")
    page.locator("#content td").nth(79).click()
    assert page.locator(".products p").all_inner_texts() == [
        "∂y/∂W[7, 9] = 63",
        "g[0, 9] × x[0, 7] = 9 × 7 = 63",
    ]
    assert_legible(page)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_update_page_controls_show_computed_values(page_loader, env):
    update = tg.explain_update(env)
    page = page_loader(update)
    page.locator("#timeline .weights td").nth(7).click()
    for name, weights in update.weights.items():
        page.click(f"#estimators >> text={name}")
        weight_cells = page.locator("#timeline .weights td").all_inner_texts()
        assert weight_cells == [f"{w:.4g}" for w in weights]
        assert page.inner_text("#step-description").endswith(f" {weight_cells[7]}.")
        assert ("more" if weights[7] > 0 else "less") in page.inner_text("#term-change .summary")
        page.select_option("#parameter", label="W1[1, 2]")
        assert page.inner_text("#parameter-delta").endswith(
            f"= {update.changes[name]['W1'][1, 2]:.4g}"
        )
        term = update.lr[name] * weights[7] * update.scores["W1"][7, 1, 2]
        assert page.locator("#terms .current td").nth(3).inner_text() == f"{term:.4g}"
        assert_legible(page)

    charts, summaries = set(), []
    for position in range(12):
        page.fill("#slider", str(position))
        charts.add(page.inner_html("#term-change .probability-bars, #term-change svg"))
        summaries.append(page.inner_text("#term-change .summary b").split("% ")[-1])
    assert list(dict.fromkeys(summaries)) == [
        "less likely",
        "no more or less likely",
        "more likely",
    ]
    assert len(charts) == 12
    page.click("#reset")
    assert page.inner_text("#slider-value").endswith(weight_cells[7])

    page.locator("#arrays td").last.click()
    assert page.inner_text("#parameter-delta").startswith("Δb2[1] =")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#step-description").startswith("At step 8 ")


def test_update_page_escapes_env_name_and_selects_action_dimension(page_loader):
    def make_env():
        return ScriptedEnv(actions=gym.spaces.Box(-1, 1, (2,)))

    make_env.__name__ = HTML_INJECTION
    page = page_loader(tg.explain_update(make_env))
    assert HTML_INJECTION in page.text_content("#episode-description")
    page.select_option("#dimensions select", "action 1")
    assert "σ of action 1" in page.inner_text("#full-change")
    assert_legible(page)
