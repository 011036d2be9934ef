"""Every page, as a reader on a phone gets it."""

import re

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 375, "height": 800}, "has_touch": True}

UNFOLD = """async () => {
  await window.MathJax?.startup?.promise;
  document.querySelectorAll(".toggle-hidden").forEach((e) => e.classList.remove("toggle-hidden"));
  document.body.getBoundingClientRect();
  await document.fonts.ready;
}"""

CUT_OFF = """() => [...document.querySelectorAll("article mjx-container")].filter((formula) => {
  if (formula.closest("table")) return false;  // A wide table scrolls as a whole.
  const box = formula.closest("div.math, p, li") ?? formula.parentElement;
  const inner = formula.hasAttribute("display") ? formula.scrollWidth - formula.clientWidth : 0;
  return Math.max(inner, box.scrollWidth - box.clientWidth) > 3;
}).map((formula) => formula.textContent)"""

PROSE = """() => {
  const article = document.querySelector("article").cloneNode(true);
  const verbatim = "pre, code, script, mjx-container, dt.sig, .field-list strong";
  article.querySelectorAll(verbatim).forEach((e) => e.remove());
  return article.textContent;
}"""


def test_the_page_renders_whole_and_fits_a_phone(visit, page_name):
    page = visit(page_name, maths=True, **PHONE)
    page.evaluate(UNFOLD)
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert page.locator("article .math:not(:has(mjx-container))").count() == 0
    assert not re.findall(
        r".{0,20}(?:\$|\\[a-zA-Z(\[]|:::|\*\*|\{cite).{0,20}", page.evaluate(PROSE)
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("article h1").first.bounding_box()["x"] >= 8


def test_the_menu_opens_on_a_phone(visit):
    page = visit("book/notation", **PHONE)
    page.locator("button.primary-toggle:visible").tap()
    expect(page.locator("dialog[open] a[href$='information-game.html']")).to_be_in_viewport()


def test_the_root_leads_to_the_opening_page(visit):
    expect(visit("index")).to_have_url(re.compile("book/intro.html$"))


def test_search_finds_a_chapter(visit):
    page = visit("search", "?q=Kozachenko")
    expect(page.locator("#search-results a[href*='measuring-information']").first).to_be_visible()
