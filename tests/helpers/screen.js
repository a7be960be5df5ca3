// What a person reads: every visible control by its label, and the cards.
() => {
  const shown = element => element.checkVisibility({visibilityProperty: true}) && !element.closest("template, details:not([open]) > div");
  const words = element => element.innerText.replaceAll("\u2060", "").replace(/\s+/g, " ").trim();
  const all = (root, selector) => [...root.querySelectorAll(selector)].filter(shown);
  const field = widget => all(widget, "input")[0].value;
  const readers = {
    stSlider: widget => all(widget, "[data-testid=stSliderThumbValue]").map(words).join(" to "),
    stNumberInput: field,
    stTextInput: field,
    stSelectbox: field,
    stCheckbox: widget => widget.querySelector("input").checked,
    stMultiSelect: widget => all(widget, "[data-tag]").map(words),
    stButtonGroup: widget => all(widget, "[aria-checked=true], [aria-pressed=true]").map(words),
  };
  const controls = root => {
    const found = {};
    for (const [kind, read] of Object.entries(readers))
      for (const widget of root ? all(root, `[data-testid=${kind}]`) : [])
        found[widget.querySelector("[data-testid=stWidgetLabel] p").textContent.replaceAll("\u2060", "")] = read(widget);
    return found;
  };
  const main = document.querySelector("[data-testid=stMain]");
  return {
    title: document.title.split(" · ")[0],
    sidebar: controls(document.querySelector("[data-testid=stSidebar]")),
    controls: controls(main),
    tab: all(main, "[role=tab][aria-selected=true]").map(words)[0] ?? null,
    cards: all(main, ".card").map(words),
    scoreboard: all(main, ".scoreboard b").map(words),
    messages: all(document, "[data-testid=stAlert]").map(words),
    exceptions: all(document, "[data-testid=stException]").map(words),
  };
}
