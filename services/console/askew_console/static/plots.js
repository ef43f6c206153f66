// Draws a chart's figures with plotly, in the theme's colours.
"use strict";

const chart = document.querySelector("[data-chart]");
const figures = chart.querySelector(".figures");
const PLOTLY_URL = document.currentScript.dataset.plotly;
let plotlyLoad = null;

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

// Gives whether it came. If not, the next call tries again.
function loadPlotly() {
  return plotlyLoad ??= new Promise((resolve) => {
    const onerror = () => { plotlyLoad = null; resolve(false); };
    document.head.append(make("script", {src: PLOTLY_URL, onload: () => resolve(true), onerror}));
  });
}

// Gives each figure its place and caption, and returns what to plot there.
function arrange(wanted) {
  // A driver has one colour, in its own figure and among the parts.
  const names = [...new Set(wanted.slice(1).flatMap(({data}) => data.map((trace) => trace.meta.name)))];
  const toneOf = ({name, meta}) => {
    if (!meta) return name.toLowerCase().replaceAll(" ", "-");
    return meta.name === "level" ? "level" : names.filter((one) => one !== "level").indexOf(meta.name) % 5;
  };
  while (figures.children.length > wanted.length) {
    window.Plotly?.purge(figures.lastChild.lastChild);
    figures.lastChild.remove();
  }
  while (figures.children.length < wanted.length) addFigure();
  return wanted.map(({title, data, layout}, position) => {
    const [caption, plot] = figures.children[position].children;
    const traces = data.map((trace) => paint(trace, toneOf(trace)));
    caption.replaceChildren(title, traces.length > 1 || !title ? legendOf(traces) : "");
    plot.ariaLabel = title || "The series, with its expected value and normal range";
    return {plot, traces, layout: styled(layout, position)};
  });
}

function styled(layout, position) {
  const axis = {gridcolor: colour("line"), automargin: false, tickfont: {size: 11}};
  return {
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
  };
}

// A browser takes a second or more over plotly's script the first time, so the series is sketched before it is asked for.
// `wanted` is a function, since they may change meanwhile. `onNew` is given each plot once.
async function drawFigures(wanted, onNew) {
  if (!window.Plotly) {
    const [main] = arrange(wanted());
    if (main) main.plot.replaceChildren(sketch(main));
    if (!main || !await loadPlotly()) return !main;
  }
  await Promise.all(arrange(wanted()).map(async ({plot, traces, layout}) => {
    const isNew = !plot.data;
    if (isNew) plot.replaceChildren();
    await Plotly.react(plot, traces, layout, {responsive: true, displayModeBar: false, doubleClick: false, showTips: false});
    if (isNew) onNew(plot);
  }));
  return true;
}
