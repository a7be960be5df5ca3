// What a reader could not read: text that is clipped, covered, squeezed, or written in powers of ten.
() => {
  const faults = [], pieces = [];
  const shown = element => element.checkVisibility({opacityProperty: true, visibilityProperty: true})
    && !element.closest("template, script, style, .katex-mathml, [data-testid=stSliderTickBar], details:not([open]) > div")
    && !(element.closest("[data-testid=stSidebar]")?.getBoundingClientRect().right <= 1);
  const walker = document.createTreeWalker(document.querySelector("[data-testid=stApp]"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement, words = node.data.replaceAll("\u200b", "").trim();
    if (!words || !shown(element)) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    const lines = [...range.getClientRects()].filter(line => line.width > 1 && line.height > 1);
    if (/\d(\.\d+)?e[-+−]\d/.test(words)) faults.push(`in powers of ten: ${words}`);
    if (lines.length > 3 && words.length / lines.length < 5) faults.push(`squeezed: ${words}`);
    if (words.endsWith("…") && element.closest("svg")) faults.push(`cut short: ${words}`);
    for (const line of lines) {
      let visible = true;
      for (let box = element; box && visible; box = box.parentElement) {
        const style = getComputedStyle(box), edge = box.getBoundingClientRect();
        if (style.display == "contents" || box.closest(".katex") || (box instanceof SVGElement && box.tagName != "svg")) continue;
        // Screen readers' text sits in a box of one pixel.
        if (edge.width <= 1 && style.overflowX != "visible") visible = false;
        const beside = line.left < edge.left - 2 || line.right > edge.right + 2;
        const beyond = line.top < edge.top - 4 || line.bottom > edge.bottom + 4;
        const scrolls = ["auto", "scroll"].includes(style.overflowY);
        if (visible && style.overflowX != "visible" && (beside || (beyond && !scrolls))) faults.push(`clipped: ${words}`);
        if (scrolls && edge.height < innerHeight - 1 && beyond) visible = false;
        if (scrolls) break;
      }
      // A formula's letters overlap by design.
      if (visible && !element.closest(".katex")) pieces.push({words, line, node});
    }
  }
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1.5
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.4 * Math.min(a.height, b.height);
  pieces.forEach((one, place) => {
    for (const other of pieces.slice(place + 1))
      if (one.node != other.node && overlap(one.line, other.line)) faults.push(`overlapping: ${one.words} | ${other.words}`);
  });
  for (const tools of document.querySelectorAll("[data-testid=stElementToolbarButtonContainer], [data-testid=stHeader] button"))
    for (const {words, line, node} of pieces)
      if (shown(tools) && !tools.contains(node) && overlap(tools.getBoundingClientRect(), line)) faults.push(`covered: ${words}`);
  return [...new Set(faults)];
}
