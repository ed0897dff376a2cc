// Draws the charts, fits the tables to their place, and keeps a live page current.
"use strict";

const POLL_MS = 1000;
const root = document.documentElement, all = (what, within = document) => [...within.querySelectorAll(what)];
const hiddenLines = new Set(); // by name, in all charts
const drawnFrom = new WeakMap(); // for each plot, all that its picture depends on
const zooms = new WeakMap(); // for each plot, the axes as the reader has set them

async function loadPlotly() {
  const packed = Uint8Array.from(atob(document.getElementById("plotly").textContent), letter => letter.charCodeAt(0));
  const source = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
}

// Returns whether it had to be drawn.
function draw(plot) {
  if (!plot.checkVisibility() || !plot.clientWidth) return false;
  const style = getComputedStyle(root), look = { width: plot.clientWidth };
  for (const name of ["card", "ink", "soft", "rule", "bad"]) look[name] = style.getPropertyValue(`--${name}`);
  const source = JSON.stringify([look, [...hiddenLines]]) + plot.dataset.chart;
  if (drawnFrom.get(plot) === source) return false;
  drawnFrom.set(plot, source);
  const figure = figureOf(JSON.parse(plot.dataset.chart), { ...look, hidden: hiddenLines });
  for (const [name, { type, range }] of Object.entries(zooms.get(plot) ?? {})) {
    if ((type === "log") === (figure.layout[name].type === "log")) figure.layout[name].range = [...range];
  }
  Plotly.react(plot, figure);
  if (!zooms.has(plot)) keepZoom(plot);
  return true;
}

// Plotly's own `uirevision` gives up a zoom as soon as new data changes an axis's range.
function keepZoom(plot) {
  zooms.set(plot, {});
  plot.on("plotly_relayout", changes => {
    for (const name of ["xaxis", "yaxis"]) {
      if (`${name}.range[0]` in changes || `${name}.range[1]` in changes) zooms.get(plot)[name] = structuredClone(plot.layout[name]);
    }
  });
  plot.on("plotly_doubleclick", () => {
    zooms.set(plot, {});
    drawnFrom.delete(plot);
    setTimeout(show);
  });
}

function fitTables() {
  for (const box of all(".scroll")) {
    const { scrollTop } = box;
    box.toggleAttribute("data-stacked", false);
    box.toggleAttribute("data-stacked", box.scrollWidth > box.clientWidth + 1);
    box.scrollTop = scrollTop;
  }
}

// One chart at a time, so that the page answers meanwhile.
async function show() {
  fitTables();
  for (const button of all(".legend button")) button.ariaPressed = !hiddenLines.has(button.textContent);
  for (const plot of all(".plot")) if (draw(plot)) await new Promise(resolve => setTimeout(resolve));
}

// Makes `old` like `fresh`, and keeps its elements. With them stay the reader's scrolling, zoom and open sections.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(".plot")) {
    old.dataset.chart = fresh.dataset.chart;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (["open", "data-stacked"].includes(name) || old.getAttribute(name) === value) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const kindOf = node => `${node.nodeName} ${node.dataset?.key ?? ""}`, spare = Map.groupBy(old.childNodes, kindOf);
  arrange(old, [...fresh.childNodes].map(child => {
    const kept = spare.get(kindOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  }));
}

// Moves as few children as it can, since a move resets an element's scrolling.
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes].filter(child => !wanted.has(child))) {
    if (child.querySelectorAll) all(".plot", child).forEach(plot => Plotly.purge(plot));
    child.remove();
  }
  let next = parent.firstChild;
  for (const child of children) child === next ? next = next.nextSibling : parent.insertBefore(child, next);
}

async function update() {
  const response = await fetch(`parts?since=${document.body.dataset.version}`);
  const { version, parts, fault } = await response.json();
  if (version !== Number(document.body.dataset.version)) {
    arrange(document.querySelector("main"), parts.map(([id, html]) => {
      const old = document.getElementById(id);
      if (html === null) return old;
      const fresh = Object.assign(document.createElement("div"), { id, innerHTML: html });
      if (old) patch(old, fresh);
      return old ?? fresh;
    }));
    document.body.dataset.version = version;
    await show();
  }
  return fault;
}

async function follow() {
  const status = document.getElementById("status");
  let current = new Date();
  while (true) {
    await new Promise(resolve => setTimeout(resolve, POLL_MS));
    if (document.hidden) continue;
    const fault = await update().catch(error => {
      console.error(error);
      return "launcher watch does not answer";
    });
    if (!fault) current = new Date();
    const text = fault ? `As of ${current.toLocaleTimeString()}: ${fault}` : "Live";
    if (status.textContent !== text) Object.assign(status, { textContent: text, className: fault ? "stale" : "live" });
  }
}

let openedForPaper = [];

function setPaper(isPaper) {
  root.classList.toggle("paper", isPaper);
  if (isPaper) openedForPaper = all("details:not([open])");
  for (const section of openedForPaper) section.open = isPaper;
  fitTables();
  all(".plot").forEach(draw);
}

loadPlotly().then(async () => {
  addEventListener("resize", show);
  addEventListener("toggle", show, true);
  addEventListener("beforeprint", () => setPaper(true));
  addEventListener("afterprint", () => setPaper(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
  addEventListener("click", ({ target }) => {
    const name = target.closest(".legend button")?.textContent;
    if (name === undefined) return;
    if (!hiddenLines.delete(name)) hiddenLines.add(name);
    show();
  });
  await show();
  root.dataset.drawn = "";
  if (document.body.dataset.version) follow();
});
