// Hands each figure's data to Plotly, ties curves to their runs, and sorts tables.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const figures = all("figure").map((element) => ({
  element,
  plot: element.querySelector(".plot"),
  chart: JSON.parse(element.querySelector("script").textContent),
  isStale: true,
  isNear: false,
}));
const hiddenRuns = new Set();
const bestRun = Number(document.querySelector("tr.best")?.dataset.run);
let isPrinting = false;

// Plotly reads a few tags and entities in any text.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const variable = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function colourOf(index) {
  // Past the eight that were chosen by hand, the golden angle keeps neighbours apart.
  return index < 8 ? variable(`c${index}`) : `hsl(${Math.round(index * 137.5) % 360}, 62%, ${variable(`light${index % 2}`)})`;
}

function tracesOf({ chart, element }) {
  const boxes = all(".key input", element);
  const isCrowded = chart.series.length > 24;
  const place = (x) => (typeof x === "string" ? asText(x) : x);
  const value = chart.percent ? "%{y:.2%}" : "%{y:.6~g}";
  const traces = chart.series.flatMap((series, index) => {
    if (hiddenRuns.has(series.run) || boxes[index]?.checked === false) return [];
    const color = colourOf(series.colour);
    // Names go in through `meta`, so that a % or a brace in one is not taken for a part of the template.
    const common = { meta: [asText(series.label), asText(chart.x_label)], series };
    const tip = (text) => `%{meta[0]}<br>%{meta[1]} %{x}: <b>${text}</b><extra></extra>`;
    const isBest = series.run === bestRun;
    const lone = series.y.some((y, at) => y !== null && series.y[at - 1] == null && series.y[at + 1] == null);
    const marks = lone || (series.x.length <= 30 && !isCrowded && !series.dashed);
    const own = [{
      ...common,
      type: chart.kind === "bars" ? "bar" : "scatter",
      mode: chart.kind === "points" ? "markers" : marks ? "lines+markers" : "lines",
      x: series.x.map(place),
      y: series.y,
      line: { color, width: isBest ? 3.5 : isCrowded ? 1 : 2, dash: series.dashed ? "dash" : "solid", simplify: false },
      marker: { color, size: chart.kind === "points" ? 9 : 5 },
      opacity: isCrowded && !isBest ? 0.55 : 1,
      hovertemplate: tip(value),
    }];
    if (series.not_finite.length) {
      own.push({
        ...common,
        mode: "markers",
        x: series.not_finite.map(([x]) => place(x)),
        y: series.not_finite.map(() => 2 - (index % 3)),
        yaxis: "y2",
        text: series.not_finite.map(([, text]) => text),
        marker: { color, symbol: "x-thin", size: 8, line: { color, width: 2 } },
        hovertemplate: tip("%{text}"),
      });
    }
    if (series.star) {
      const marker = { color, symbol: "star", size: 17, line: { color: variable("text"), width: 1 } };
      const [x, y] = series.star;
      own.push({ ...common, mode: "markers", x: [place(x)], y: [y], marker, cliponaxis: false, hovertemplate: tip(`${value}, the best`) });
    }
    return own;
  });
  return traces.sort((a, b) => (a.series.run === bestRun) - (b.series.run === bestRun));
}

function layoutOf({ chart, plot }, traces) {
  const axis = { gridcolor: variable("line"), zeroline: false, automargin: true };
  const places = traces.flatMap((trace) => trace.x).filter((x) => x !== null);
  const distinct = [...new Set(places)];
  const isText = places.some((x) => typeof x === "string");
  const fewTicks = !isText && distinct.length <= 6 && (chart.kind === "points" || distinct.every(Number.isInteger));
  const hasMarks = traces.some((trace) => trace.yaxis);
  const hasValues = traces.some((trace) => !trace.yaxis && trace.y.some((y) => y !== null));
  return {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 8, r: 12, t: chart.restarts.length ? 20 : 8, b: 8 },
    font: { family: "system-ui, sans-serif", size: 12, color: variable("soft") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: variable("card"), font: { color: variable("text") }, align: "left" },
    // On a touch screen, dragging has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: {
      ...axis,
      showgrid: false,
      tickformat: ",.12~g",
      title: { text: asText(chart.x_label), standoff: 6 },
      type: isText ? "category" : chart.log_x ? "log" : "linear",
      ...(fewTicks ? { tickvals: distinct, ticktext: distinct.map(String) } : chart.log_x && { dtick: 1 }),
    },
    yaxis: {
      ...axis,
      visible: hasValues,
      type: chart.log_y ? "log" : "linear",
      rangemode: chart.from_zero ? "tozero" : "normal",
      tickformat: chart.percent ? ".4~%" : ",.7~g",
      ...(chart.flat && { range: chart.percent ? [0, 1.05] : [0, 2 * chart.flat].sort((a, b) => a - b) }),
      nticks: 6,
      domain: [0, hasMarks ? 0.86 : 1],
    },
    // A strip above the curves, for the values that have no height.
    ...(hasMarks && { yaxis2: { domain: [0.86, 1], range: [-0.8, 2.8], visible: false, fixedrange: true } }),
    shapes: chart.restarts.map(([x]) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: variable("soft"), width: 1, dash: "dot" },
    })),
    annotations: chart.restarts.length > 4 ? [] : chart.restarts.map(([x, text]) => ({
      x, text, yref: "paper", y: 1, yanchor: "bottom", showarrow: false,
    })),
  };
}

function draw(figure) {
  const isFirst = !figure.plot.data;
  const traces = tracesOf(figure);
  figure.isStale = false;
  figure.traces = traces;
  Plotly.react(figure.plot, traces.map(({ series, ...trace }) => trace), layoutOf(figure, traces), { displayModeBar: false });
  if (isFirst) {
    figure.plot.on("plotly_hover", ({ points }) => pointAt(figure.traces[points[0].curveNumber].series.run));
    figure.plot.on("plotly_unhover", () => pointAt(null));
  }
}

// Only what is in sight is drawn, one chart at a time, so that the page stays quick with 200 runs.
let timer = null;
function drawWhatIsNear() {
  clearTimeout(timer);
  timer = setTimeout(() => {
    const next = figures.find((figure) => figure.isStale && figure.isNear);
    if (next && !isPrinting) {
      draw(next);
      drawWhatIsNear();
    }
  });
}

function redraw(some = figures) {
  for (const key of all(".key")) key.style.setProperty("--key", colourOf(Number(key.dataset.colour)));
  for (const figure of some) figure.isStale = true;
  drawWhatIsNear();
}

function pointAt(run) {
  for (const element of all("[data-run]")) element.classList.toggle("pointed", Number(element.dataset.run) === run);
  for (const { plot, traces } of figures.filter((figure) => figure.isNear && figure.traces)) {
    for (const element of all(".scatterlayer .trace", plot)) {
      const own = traces[element.__data__[0].trace.index].series.run;
      element.classList.toggle("faint", run !== null && own !== null && own !== run);
    }
  }
}

function show(runs, isShown) {
  for (const run of runs) isShown ? hiddenRuns.delete(run) : hiddenRuns.add(run);
  for (const key of all(".key[data-run]")) key.querySelector("input").checked = !hiddenRuns.has(Number(key.dataset.run));
  redraw();
}

function sort(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyOf = (row) => {
    const { dataset, textContent: text } = row.cells[heading.cellIndex];
    const number = Number(dataset.value);
    // What is missing, NaN or infinite goes last either way.
    return { row, text, number, isLast: "value" in dataset ? !Number.isFinite(number) : text === "–" };
  };
  const order = (a, b) => a.number - b.number || (a.number === b.number ? 0 : a.text.localeCompare(b.text, "en", { numeric: true }));
  body.append(...[...body.rows].map(keyOf).sort((a, b) => a.isLast - b.isLast || sign * order(a, b)).map(({ row }) => row));
}

// On a phone, and on paper if it is wide, a table shows each value beside its heading.
for (const table of all("table")) {
  const headings = all("th", table).map((heading) => heading.textContent);
  table.classList.toggle("wide", headings.length > 11);
  for (const cell of all("td", table)) {
    cell.classList.toggle("unknown", cell.textContent === "–");
    if (!cell.querySelector(".key, .state") && !cell.matches(".workers td:first-child")) cell.dataset.heading = headings[cell.cellIndex];
  }
}
for (const button of all("th button")) button.addEventListener("click", () => sort(button.parentElement));
for (const key of all(".key")) {
  key.addEventListener("change", ({ target }) => {
    if (key.dataset.run) show([Number(key.dataset.run)], target.checked);
    else redraw(figures.filter(({ element }) => element.contains(key)));
  });
}
for (const element of all("tr[data-run], .runs .key")) {
  element.addEventListener("mouseenter", () => pointAt(Number(element.dataset.run)));
  element.addEventListener("mouseleave", () => pointAt(null));
}
const runs = all("tr[data-run]").map((row) => Number(row.dataset.run));
document.getElementById("all")?.addEventListener("click", () => show(runs, true));
document.getElementById("none")?.addEventListener("click", () => show(runs, false));

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) figures.find(({ element }) => element === target).isNear = isIntersecting;
  drawWhatIsNear();
}, { rootMargin: "200px" });
for (const { element } of figures) sight.observe(element);

let width = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== width) redraw();
  width = innerWidth;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw());

// A browser prints at once, so every chart is drawn now, in the colours and the width of paper.
function setPrinting(now) {
  isPrinting = now;
  document.documentElement.classList.toggle("paper", now);
  redraw();
  if (now) figures.forEach(draw);
}
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
redraw();
