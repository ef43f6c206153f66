// Draws a series with plotly. A zoom asks the console for that stretch, so detail comes with it.
"use strict";

const chart = document.querySelector("[data-chart]");
const figures = chart.querySelector(".figures");
const home = JSON.parse(chart.dataset.view);
const VIEW_KEYS = ["last", "from", "to"];

// Either {last}, or {from} with or without {to}. With no end, it follows new windows.
const inAddress = [...new URL(location).searchParams].filter(([key]) => VIEW_KEYS.includes(key));
let view = inAddress.length ? Object.fromEntries(inAddress) : home;
let drawn = null;
let drawnText = "";
let requests = 0;
let pointedAt = false;

const make = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

function colour(name) {
  chart.style.caretColor = `var(--${name})`;
  return getComputedStyle(chart).caretColor;
}

function paint(trace, name) {
  const own = colour(`chart-${name}`);
  if (trace.fill) return {...trace, fillcolor: own, own};
  return {...trace, line: {...trace.line, color: own}, marker: {...trace.marker, color: own, size: 5}, own};
}

function legendOf(traces) {
  const legend = make("ul", {className: "legend"});
  const listed = traces.filter((trace) => trace.showlegend !== false);
  for (const trace of listed.sort((one, other) => (one.legendrank ?? 1000) - (other.legendrank ?? 1000))) {
    const swatch = make("i", {className: trace.mode});
    swatch.style.background = trace.own;
    legend.appendChild(make("li")).append(swatch, trace.meta?.name ?? trace.name);
  }
  return legend;
}

function addFigure() {
  const figure = figures.appendChild(make("figure"));
  figure.append(make("figcaption"), make("div", {className: "plot", role: "img"}));
  return figure;
}

async function draw() {
  // A driver has one colour, in its own figure and among the parts.
  const names = [...new Set(drawn.figures.slice(1).flatMap(({data}) => data.map((trace) => trace.meta.name)))];
  const toneOf = ({name, meta}) => {
    if (!meta) return name.toLowerCase().replaceAll(" ", "-");
    return meta.name === "level" ? "level" : names.filter((one) => one !== "level").indexOf(meta.name) % 5;
  };
  while (figures.children.length > drawn.figures.length) {
    Plotly.purge(figures.lastChild.lastChild);
    figures.lastChild.remove();
  }
  while (figures.children.length < drawn.figures.length) addFigure();
  const axis = {gridcolor: colour("line"), automargin: false, tickfont: {size: 11}};
  for (const [position, {title, data, layout}] of drawn.figures.entries()) {
    const [caption, plot] = figures.children[position].children;
    const traces = data.map((trace) => paint(trace, toneOf(trace)));
    const isNew = !plot.data;
    caption.replaceChildren(title, traces.length > 1 || !title ? legendOf(traces) : "");
    plot.ariaLabel = title || "The series, with its expected value and normal range";
    await Plotly.react(plot, traces, {
      ...layout,
      font: {family: getComputedStyle(chart).fontFamily, size: 12, color: colour("muted")},
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      margin: {l: 58, r: 18, t: 8, b: position ? 12 : 40},
      // A finger should scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      hoverlabel: {bgcolor: colour("card"), bordercolor: colour("edge"), font: {color: colour("ink"), size: 12}, namelength: 40},
      xaxis: {
        ...layout.xaxis, ...axis, range: [...layout.xaxis.range], showgrid: false, tickangle: 0,
        showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid", spikecolor: colour("edge"),
        showticklabels: !position,
      },
      yaxis: {...layout.yaxis, ...axis, fixedrange: true, zeroline: true, zerolinecolor: axis.gridcolor, nticks: position ? 4 : 7},
    }, {responsive: true, displayModeBar: false, doubleClick: false, showTips: false});
    if (isNew) listenTo(plot);
  }
}

function listenTo(plot) {
  plot.on("plotly_relayout", (change) => {
    if (change["xaxis.range[0]"]) show({from: change["xaxis.range[0]"], to: change["xaxis.range[1]"]});
  });
  plot.on("plotly_doubleclick", () => show(home));
}

async function update() {
  const [url, turn] = [new URL(chart.dataset.chart, location), ++requests];
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const [key, value] of Object.entries({...view, zone})) url.searchParams.set(key, value);
  for (const button of all("[data-last], [data-home]", chart)) {
    button.ariaPressed = "home" in button.dataset ? view === home : button.dataset.last === view.last;
  }
  const reply = await requestPart(url);
  if (turn !== requests) return;
  chart.querySelector(".following").hidden = "to" in view || !reply?.ok;
  if (reply && reply.text !== drawnText) {
    drawnText = reply.text;
    drawn = reply.ok ? JSON.parse(reply.text) : {figures: [], caption: reply.text};
    await draw();
    const hint = matchMedia("(pointer: coarse)").matches ? "" : " Drag to zoom.";
    chart.querySelector(".caption").textContent = drawn.caption + (drawn.zone ? `. Times are in ${drawn.zone}.${hint}` : "");
  }
  figures.removeAttribute("aria-busy");
}

function show(next) {
  view = next;
  const shared = new URL(location);
  for (const key of VIEW_KEYS) shared.searchParams.delete(key);
  for (const [key, value] of Object.entries(view === home ? {} : view)) shared.searchParams.set(key, value);
  history.replaceState(null, "", shared);
  figures.setAttribute("aria-busy", "true");
  update();
}

function move(how) {
  if (drawn?.from === undefined) return show(home);
  const length = drawn.to - drawn.from;
  const [early, late] = {left: [-0.5, -0.5], right: [0.5, 0.5], in: [0.25, -0.25], out: [-0.5, 0.5]}[how];
  const [from, to] = [drawn.from + early * length, drawn.to + late * length].map((time) => new Date(time).toISOString());
  show({from, to});
}

chart.querySelector(".tools").addEventListener("click", ({target}) => {
  const {last, move: how, home: isHome} = target.closest("button")?.dataset ?? {};
  if (last) show({last});
  else if (how) move(how);
  else if (isHome !== undefined) show(home);
});

// New data would take the tooltip away, or break off a drag.
figures.addEventListener("pointermove", ({pointerType}) => { pointedAt = pointerType === "mouse" && performance.now(); });
figures.addEventListener("pointerleave", () => { pointedAt = false; });
for (const [target, event] of [[window, "themechange"], [matchMedia("(prefers-color-scheme: dark)"), "change"]]) {
  target.addEventListener(event, () => drawn && draw());
}

update();
repeat(async () => {
  const isBeingRead = pointedAt && performance.now() - pointedAt < 10000;
  const isSettled = "to" in view && drawn?.figures.length;
  if (!isBeingRead && !isSettled && !figures.hasAttribute("aria-busy")) await update();
});
