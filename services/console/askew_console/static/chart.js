// Chooses the stretch of time that a chart shows. A zoom asks the console for it, so detail comes with it.
"use strict";

const home = JSON.parse(chart.dataset.view);
const VIEW_KEYS = ["last", "from", "to", "read_in"];
// For this long after a stretch has ended, more of its windows may close.
const LAST_WINDOWS_MS = 300000;

// Either {last}, or {from} with or without {to}. With no end, it follows new windows.
const inAddress = [...new URL(location).searchParams].filter(([key]) => VIEW_KEYS.includes(key));
let view = inAddress.length ? Object.fromEntries(inAddress) : home;
let drawn = null;
let drawnText = "";
let requests = 0;
let pointedAt = false;

const draw = () => drawFigures(() => drawn.figures, listenTo);

function listenTo(plot) {
  plot.on("plotly_relayout", (change) => {
    if (change["xaxis.range[0]"]) show({from: change["xaxis.range[0]"], to: change["xaxis.range[1]"], read_in: drawn.zone});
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
    // A clock would mean another time to a reader in another zone.
    if (view.read_in && drawn.view) setView(drawn.view);
    const hint = matchMedia("(pointer: coarse)").matches ? "" : " Drag to zoom.";
    chart.querySelector(".caption").textContent = drawn.caption + (drawn.zone ? `. Times are in ${drawn.zone}.${hint}` : "");
    if (!await draw()) drawnText = "";
    if (turn !== requests) return;
  }
  figures.removeAttribute("aria-busy");
}

function withView(address) {
  const url = new URL(address);
  for (const key of VIEW_KEYS) url.searchParams.delete(key);
  for (const [key, value] of Object.entries(view === home ? {} : view)) url.searchParams.set(key, value);
  return url;
}

function setView(next) {
  view = next;
  history.replaceState(null, "", withView(location));
}

function show(next) {
  setView(next);
  figures.setAttribute("aria-busy", "true");
  update();
}

function move(how) {
  // A stretch with no windows can be moved out of, too.
  const [first, last] = drawn?.figures.length ? [drawn.from, drawn.to] : [view.from, view.to].map(Date.parse);
  const length = last - first;
  if (!(length > 0)) return show(home);
  const [early, late] = {left: [-0.5, -0.5], right: [0.5, 0.5], in: [0.25, -0.25], out: [-0.5, 0.5]}[how];
  const [from, to] = [first + early * length, last + late * length].map((time) => new Date(time).toISOString());
  show({from, to});
}

chart.querySelector(".tools").addEventListener("click", ({target}) => {
  const {last, move: how, home: isHome} = target.closest("button")?.dataset ?? {};
  if (last) show({last});
  else if (how) move(how);
  else if (isHome !== undefined) show(home);
});

// Another series is shown over the same stretch.
document.querySelector(".ranking")?.addEventListener("click", ({target}) => {
  const link = target.closest("a");
  if (link) link.href = withView(link.href);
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
  const isSettled = Date.parse(view.to) < Date.now() - LAST_WINDOWS_MS && drawn?.figures.length && drawnText;
  if (!isBeingRead && !isSettled && !figures.hasAttribute("aria-busy")) await update();
});
