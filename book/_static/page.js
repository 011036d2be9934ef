// What the theme leaves undone on every page.

// Highlight what a search found here.
document.addEventListener("DOMContentLoaded", () => {
  for (const mark of new URLSearchParams(location.search).getAll("mark").filter(Boolean)) {
    _highlightText(document.querySelector("article"), mark, "highlighted");
  }
});

// On a phone the contents are a drawer, which would stay over the section that was chosen.
document.addEventListener("click", ({ target }) => {
  target.closest("a[href^='#']")?.closest("dialog")?.close();
});
