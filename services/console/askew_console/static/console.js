// Keeps a page live, loads its slow parts, shows times in the reader's zone, and adds keys. Forms work without it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const LIVE_EVERY_MS = 3000;
const ATTENTION_MS = 10000;

// Runs `work` again and again while the page is in view. Slow work waits longer, so as to spare the services.
function repeat(work, firstPause = LIVE_EVERY_MS) {
  setTimeout(async () => {
    const began = performance.now();
    try {
      if (!document.hidden) await work();
    } finally {
      repeat(work, Math.max(LIVE_EVERY_MS, Math.min(5 * (performance.now() - began), 30000)));
    }
  }, firstPause);
}

// Gives null if the console cannot be reached, and says so.
async function request(url, headers = {}) {
  const reply = await fetch(url, {headers, signal: AbortSignal.timeout(30000)})
    .then(async (one) => ({ok: one.ok, status: one.status, text: await one.text()}))
    // These are a proxy's words for the same.
    .then((one) => ([502, 504].includes(one.status) ? null : one), () => null);
  document.getElementById("offline").hidden = reply !== null;
  // The session has ended, and the page's own address will ask for a token.
  if (reply?.status === 401) location.reload();
  return reply;
}

const requestPart = (url) => request(url, {"X-Askew-Part": "1"});

const CLOCK = {month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23"};
const [thisYears, otherYears, inFull] = [CLOCK, {...CLOCK, year: "numeric"}, {dateStyle: "full", timeStyle: "long"}].map(
  (options) => new Intl.DateTimeFormat(undefined, options),
);

function localise(root) {
  for (const time of all("time", root)) {
    const when = new Date(time.dateTime);
    const format = when.getFullYear() === new Date().getFullYear() ? thisYears : otherYears;
    time.title = inFull.format(when);
    if (!time.classList.contains("ago")) time.textContent = format.format(when);
  }
  return root;
}

const parse = (html) => localise(new DOMParser().parseFromString(html, "text/html"));
const FOCUSABLE = "a, button";

// Forms that share an address differ in their fields, as the Resend buttons do.
function identity(element) {
  if (element.id || !element.form) return element.id || element.getAttribute("href");
  const fields = [...new FormData(element.form)].filter(([name]) => !["id", "back"].includes(name));
  return JSON.stringify([element.form.getAttribute("action"), fields]);
}

let lastInput = 0;
for (const event of ["pointermove", "pointerdown", "keydown"]) addEventListener(event, () => { lastInput = Date.now(); });

// Nothing changes under a dialog, a selection, a pending action, or a list that is about to be clicked.
// A pointer or a selection that is merely left there must not hide new incidents.
function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(region, true);
  const isAimedAt = region.querySelector("form button:hover") && matchMedia("(hover)").matches;
  const isAttended = Date.now() - lastInput < ATTENTION_MS;
  return isAttended && (isSelected || isAimedAt) || region.querySelector(":popover-open, button[aria-busy], :active");
}

function swap(region, fresh) {
  if (isInUse(region) || region.innerHTML === fresh.innerHTML) return;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  region.replaceChildren(...fresh.childNodes);
  if (focused) all(FOCUSABLE, region).find((one) => identity(one) === focused)?.focus({preventScroll: true});
}

const shapeOf = (page) => all("[data-live], [data-chart], [data-load]", page).map((one) => one.id).join();

async function refresh() {
  const reply = await request(document.body.dataset.refresh);
  if (!reply) return;
  const page = parse(reply.text);
  const isBusy = document.querySelector(":popover-open, input:focus, button[aria-busy]");
  // While a service is down, what it last said is worth more than an error page.
  const isGone = page.querySelector(".failure:not([data-status='503'])") && !document.querySelector(".failure");
  if (!isBusy && (isGone || reply.ok && shapeOf(page) !== shapeOf(document))) return location.reload();
  if (reply.ok) document.title = page.title;
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && (reply.ok || region.id === "troubles")) swap(region, fresh);
  }
}

async function load(part) {
  const reply = await requestPart(part.dataset.load);
  if (!reply) return;
  part.removeAttribute("aria-busy");
  if (reply.ok) return swap(part, parse(reply.text).body);
  part.replaceChildren(Object.assign(document.createElement("p"), {className: "body muted", textContent: reply.text}));
}

function remember(name, value) {
  document.cookie = `askew_${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=strict`;
}

document.getElementById("name").addEventListener("input", ({target}) => {
  remember("name", target.value);
  document.getElementById("own-name").textContent = target.value.trim() || "Preferences";
});

document.getElementById("theme").addEventListener("change", ({target}) => {
  remember("theme", target.value);
  document.documentElement.dataset.theme = target.value;
  dispatchEvent(new Event("themechange"));
});

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.submitter.hasAttribute("aria-busy")) event.preventDefault();
  event.submitter.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => all("button[aria-busy]").forEach((one) => one.removeAttribute("aria-busy")));

addEventListener("toggle", ({target, newState}) => {
  if (newState === "open") target.querySelector("input:not([type=hidden]), select, button")?.focus();
}, true);

// A popover lets Tab wander into the page beneath it.
addEventListener("keydown", (event) => {
  const sheet = event.key === "Tab" && document.querySelector(":popover-open");
  const stops = sheet ? all("input:not([type=hidden]), select, textarea, button", sheet) : [];
  if (event.target !== stops.at(event.shiftKey ? 0 : -1)) return;
  event.preventDefault();
  stops.at(event.shiftKey ? -1 : 0).focus();
});

let lastKey = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea, [popover]")) return;
  const [key, before] = [event.key, lastKey];
  lastKey = key;
  if (before === "g") {
    all("[data-key]").find((link) => link.dataset.key === key)?.click();
  } else if (key === "j" || key === "k") {
    const rows = all("a.row");
    const next = rows.indexOf(document.activeElement.closest("li, tr")?.querySelector("a.row")) + (key === "j" ? 1 : -1);
    rows[Math.min(Math.max(next, 0), rows.length - 1)]?.focus();
  } else if (key === "/" && document.querySelector("[type=search]")) {
    event.preventDefault();
    document.querySelector("[type=search]").select();
  }
});

localise(document);
const address = new URL(location);
if (address.searchParams.has("did")) {
  address.searchParams.delete("did");
  history.replaceState(null, "", address);
}
// After an action, the detector may take a moment to follow.
const firstPause = document.querySelector("[data-at-once]") ? 0 : document.querySelector(".toast") ? 700 : LIVE_EVERY_MS;
if (document.body.dataset.refresh) repeat(refresh, firstPause);
for (const part of all("[data-load]")) {
  if ("again" in part.dataset) repeat(() => load(part), 0);
  else load(part);
}
