// Draws the parts of `live.py`, and requests frames for them while a slider is dragged. All computing is in Python.
const SCRIPT_URL = document.querySelector("script[type=module][src*='static/js']").src;
const FINAL_FRAME_DELAY_MS = 80, MOVE_INTERVAL_MS = 40, RELEASE_TIMEOUT_MS = 1000, DIM_DELAY_MS = 300;
const parts = new Map();  // by host element
const movedSliders = new Map();  // the positions of dragged sliders, by widget key, until a rerun has shown them
const frames = new Map();  // this run's final frames, by signature
let latest = {run: 0, sentAt: 0, sliders: {}}, request = null, served = {}, drag = null, finalFrameTimer, vega;

const getSignature = () => JSON.stringify(Object.fromEntries(movedSliders));
const getWidgetKey = element => element.closest?.(".stSlider")?.closest("[class*=st-key-]")?.className.match(/st-key-(\S+)/)[1];
const hasEdits = () => [...movedSliders].some(([key, value]) => Math.abs(value - latest.sliders[key]) > 1e-12 * Math.abs(value));

// Streamlit's slider keeps its position in a hidden range input.
new MutationObserver(records => {
  for (const {target} of records) {
    const key = target.type === "range" && getWidgetKey(target);
    if (key in latest.sliders) {
      movedSliders.set(key, Number(target.getAttribute("value")));
      synchronize();
    }
  }
}).observe(document.body, {subtree: true, attributeFilter: ["value"]});

// That slider restyles the page on each move, and reruns it on release, and both delay frames. So it gets at most
// one move in MOVE_INTERVAL_MS, and its release once the last frame is drawn.
function forwardEvent(type) {
  const event = drag?.[type];
  if (!event) return;
  drag[type] = null;
  if (type === "pointerup") drag = null;
  else drag.forwardedAt = performance.now();
  document.body.dispatchEvent(new PointerEvent(type, event));
}
addEventListener("pointerdown", ({target, pointerId}) => {
  forwardEvent("pointerup");
  drag = getWidgetKey(target) in latest.sliders && target.closest("[role=group]") ? {pointerId, forwardedAt: 0} : null;
}, true);
addEventListener("pointercancel", () => drag = null, true);
for (const type of ["pointermove", "pointerup", "mouseup", "touchend"])
  addEventListener(type, event => {
    if (!drag || !event.isTrusted || (event.pointerId ?? drag.pointerId) !== drag.pointerId) return;
    event.stopImmediatePropagation();
    const current = drag;
    if (drag.pointerup) return;
    if (type === "pointermove") {
      const delay = drag.forwardedAt + MOVE_INTERVAL_MS - performance.now(), isScheduled = drag.pointermove;
      drag.pointermove = event;
      if (delay <= 0) forwardEvent(type);
      else if (!isScheduled) setTimeout(forwardEvent, delay, type);
    } else if (type === "pointerup") {
      drag.pointerup = event;
      drag.pointermove ? forwardEvent("pointermove") : synchronize();
      const timer = setInterval(() => {
        const isDrawn = !request && [...parts.values()].every(part => !part.data.isLive || part.root.ariaBusy === "false");
        if (drag === current && (isDrawn || performance.now() - event.timeStamp > RELEASE_TIMEOUT_MS)) forwardEvent(type);
        if (drag !== current) clearInterval(timer);
      }, MOVE_INTERVAL_MS);
    }
  }, true);

// Show each part's best content: the rerun's if that is current, and otherwise the last frame's.
function synchronize() {
  for (const key of movedSliders.keys()) if (!document.querySelector(`.st-key-${CSS.escape(key)}`)) movedSliders.delete(key);
  const signature = getSignature(), isEdited = hasEdits(), outdatedNames = [];
  for (const part of parts.values()) {
    const isCommitted = !isEdited && part.data.run === latest.run;
    if (isCommitted) part.draft = null;
    else if (part.data.isLive) outdatedNames.push(part.data.name);
    part.isStale = !isCommitted && part.draft?.signature !== signature;
    part.isBusy = part.isStale || (!isCommitted && !part.draft.isFinal);
    draw(part);
  }
  document.body.classList.toggle("dragging", isEdited);
  if (!isEdited && !outdatedNames.length) movedSliders.clear(), served = {};
  clearTimeout(finalFrameTimer);
  if (!movedSliders.size || !outdatedNames.length || request?.signature === signature) return;
  // One request is in flight at a time, but a slow one is abandoned for a newer value, and any for the released one.
  if (request?.allowsPreview && !drag?.pointerup) return;
  if (served.signature !== signature) loadFrame(signature, outdatedNames, !drag?.pointerup);
  else if (!served.isFinal) finalFrameTimer = setTimeout(loadFrame, drag?.pointerup ? 0 : FINAL_FRAME_DELAY_MS, signature, outdatedNames, false);
}

async function loadFrame(signature, names, allowsPreview) {
  const current = request = {signature, allowsPreview}, {run, token} = latest;
  const query = new URLSearchParams({token, sliders: signature, parts: names, ...allowsPreview && {preview: ""}});
  const frame = await (frames.get(signature) ?? fetch(new URL(`../../live-frame?${query}`, SCRIPT_URL))
    .then(response => response.json())
    .catch(() => ({parts: {}, isFinal: true})));  // the parts stay dimmed until the rerun on release
  if (request !== current) return;
  if (frame.isFinal && run === latest.run && names.every(name => name in frame.parts)) frames.set(signature, frame);
  for (const part of parts.values())
    if (frame.parts[part.data.name]) part.draft = {...frame.parts[part.data.name], signature, isFinal: frame.isFinal};
  served = run === latest.run || !hasEdits() ? {signature, isFinal: frame.isFinal} : {};
  request = null;
  synchronize();
}

// Draw the latest content once the previous one is drawn. The yield lets the next request leave first.
async function draw(part) {
  const {root, text, grid, panels} = part;
  if (part.isBusy || !part.shown) setBusy(part, true);
  if (part.isDrawing) return;
  part.isDrawing = true;
  while (part.shown !== (part.draft ?? part.data) && root.isConnected) {
    await new Promise(resolve => setTimeout(resolve));
    const content = part.shown = part.draft ?? part.data;
    if (content !== part.data) clearDimming(part);
    // A canvas redraws faster during a drag. SVG stays sharp, and screen readers can read its marks.
    const renderer = content === part.data ? "svg" : "canvas";
    if (part.html !== content.html) text.innerHTML = part.html = content.html;
    grid.style.cssText = `--columns: ${content.columns}; --min-width: ${content.minColumnWidth}px`;
    for (const panel of panels.splice(content.panels.length)) removePanel(panel);
    while (panels.length < content.panels.length) panels.push(createPanel(part));
    for (const [index, figure] of content.panels.entries())
      await drawFigure(panels[index], figure, content.headings[index] ?? "", renderer).catch(reportError);
  }
  part.isDrawing = false;
  setBusy(part, part.isBusy);
}

// A part that trails the slider is dimmed, unless frames keep arriving.
function setBusy(part, isBusy) {
  if (part.root.ariaBusy !== String(isBusy)) part.root.ariaBusy = isBusy;
  if (part.isStale) part.dimTimer ??= setTimeout(() => part.root.classList.add("dimmed"), DIM_DELAY_MS);
  else clearDimming(part);
}

function clearDimming(part) {
  clearTimeout(part.dimTimer);
  part.dimTimer = null;
  part.root.classList.toggle("dimmed", false);
}

function createPanel(part) {
  const cell = appendElement(part.grid, "div"), index = part.panels.length;
  const panel = {cell, heading: appendElement(cell, "b"), element: appendElement(cell, "div", "chart")};
  panel.onClick = (_, item) => part.data.isClickable && item?.datum?.period && part.sendClick({panel: index, row: item.datum});
  panel.observer = new ResizeObserver(([{contentRect: {width}}]) => {
    if (width && Math.abs(width - panel.width) >= 1) panel.chart?.view.width(panel.width = width).resize().runAsync();
  });
  panel.observer.observe(cell);
  return panel;
}

function removePanel(panel) {
  panel.observer.disconnect();
  panel.chart?.finalize();
  panel.cell.remove();
}

// Rebuild the view only if its specification has changed. Otherwise replace the tables and signals that differ.
async function drawFigure(panel, figure, heading, renderer) {
  const previous = panel.figure;
  panel.figure = figure;
  if (panel.heading.textContent !== heading) panel.heading.textContent = heading;
  if (panel.chart && figure.spec === previous.spec) {
    const {view} = panel.chart;
    const tables = Object.entries(figure.tables).filter(([name, rows]) => rows !== previous.tables[name]);
    const signals = Object.entries(figure.signals).filter(([name, value]) => value !== previous.signals[name]);
    for (const [name, rows] of tables) view.data(name, parseRows(rows));
    for (const [name, value] of signals) view.signal(name, value);
    if (view.renderer() !== renderer) view.renderer(renderer);
    else if (!tables.length && !signals.length) return;
    // Chromium resolves `currentColor` on a canvas only from its inline style.
    panel.element.querySelector("canvas")?.style.setProperty("color", getComputedStyle(panel.element).color);
    await (renderer === "svg" || signals.length ? view.resize() : view).runAsync();
    return;
  }
  const {embed} = await vega, spec = JSON.parse(figure.spec), {height = spec.height, ...signals} = figure.signals;
  panel.chart?.finalize();
  panel.chart = null;
  panel.width = panel.cell.clientWidth;
  const chart = await embed(panel.element, {
    ...spec,
    width: panel.width,
    height,
    params: Object.entries(signals).map(([name, value]) => ({name, value})),
    datasets: Object.fromEntries(Object.entries(figure.tables).map(([name, rows]) => [name, parseRows(rows)])),
  }, {renderer: "svg", actions: false, defaultStyle: false, logLevel: 1, config: getTheme(panel.element)});
  chart.view.addEventListener("click", panel.onClick);
  panel.chart = chart;
  if (panel.width !== panel.cell.clientWidth) await chart.view.width(panel.width = panel.cell.clientWidth).resize().runAsync();
}

function parseRows(json) {
  const columns = Object.entries(JSON.parse(json));
  return columns[0][1].map((_, index) => Object.fromEntries(columns.map(([name, values]) => [name, values[index]])));
}

// `currentColor` follows the light and dark themes without a redraw.
function getTheme(element) {
  const text = {labelColor: "currentColor", titleColor: "currentColor", titleFontWeight: "normal"};
  return {
    font: getComputedStyle(element).fontFamily,
    background: "transparent",
    view: {stroke: null},
    title: {color: "currentColor", anchor: "start"},
    axis: {...text, domain: false, ticks: false, gridColor: "#80858c33"},
    axisX: {grid: false},
    legend: text,
    mark: {tooltip: null},
  };
}

function appendElement(parent, tag, className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {className}));
}

export default function ({data, parentElement, setTriggerValue}) {
  vega ??= import(new URL(data.vegaLoader, SCRIPT_URL).href).then(module => Object.values(module)[0]());
  if (!parts.has(parentElement)) {
    const root = appendElement(parentElement, "div", "part");
    parts.set(parentElement, {root, grid: appendElement(root, "div", "panels"), text: appendElement(root, "div"), panels: []});
  }
  const part = Object.assign(parts.get(parentElement), {data, sendClick: click => setTriggerValue("click", click)});
  if (data.sentAt > latest.sentAt) {
    const isNewRun = data.run !== latest.run;
    latest = data;
    // Another control may have changed what the frames were built from.
    if (isNewRun) frames.clear();
    if (isNewRun && hasEdits()) served = {};
  }
  synchronize();
  return () => {
    parts.delete(parentElement);
    part.panels.forEach(removePanel);
    part.root.remove();
  };
}
