// Swaps in the frame that was drawn, when the site was built, for the controls' values.
document.addEventListener("DOMContentLoaded", () => {
  for (const explorer of document.querySelectorAll(".explorer")) {
    const { options, parts, frames } = JSON.parse(explorer.querySelector("script").textContent);
    const inputs = [...explorer.querySelectorAll("input, select")];
    const frame = explorer.querySelector(".explorer-frame");
    const chosen = () =>
      frames[inputs.reduce((at, input, i) => at * options[i].length + Number(input.value), 0)];
    let shown = chosen();

    // The numbers and the controls stick to the window's edges. Bring the nearest of these panels
    // between them, unless one is there already.
    const reveal = (panels) => {
      const numbers = frame.firstElementChild;
      const top = (parseFloat(getComputedStyle(numbers).top) || 0) + numbers.offsetHeight;
      const bottom = innerHeight - explorer.querySelector(".explorer-controls").offsetHeight;
      const distances = panels
        .map((panel) => panel.getBoundingClientRect())
        .map((box) => Math.max(box.bottom - bottom, Math.min(box.top - top, 0)));
      scrollBy(0, distances.sort((a, b) => Math.abs(a) - Math.abs(b))[0] ?? 0);
    };

    explorer.addEventListener("input", ({ target }) => {
      if (target.type === "range") {
        const text = options[inputs.indexOf(target)][target.value];
        target.nextElementSibling.value = text;
        target.setAttribute("aria-valuetext", text);
      }
      const before = shown;
      shown = chosen();
      frame.innerHTML = shown.map((part) => parts[part]).join("");
      reveal([...frame.children].filter((_, i) => i > 0 && shown[i] !== before[i]));
    });
    for (const input of inputs) input.disabled = false;
  }
});
