// The frame around the views: navigation, the state of the link, dialogs and keys.

import { h, render } from "./dom.js";
import { outageBanner } from "./health/findings.js";
import { spendingView } from "./health/spending.js";
import { workersPage } from "./health/workers.js";
import { loopsPage } from "./loops.js";
import { overviewPage } from "./overview.js";
import { button, loading } from "./parts.js";
import { undecided } from "./review/changes.js";
import { reviewPage } from "./review/page.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { get, listen, logIn } from "./server.js";
import { openStartForm } from "./runs/start.js";
import { drawWith, redraw, showDialog, state } from "./state.js";
import { sentence } from "./words.js";

const SECTIONS = { "": "Overview", review: "Review", runs: "Runs", loops: "Loops", workers: "Workers", spending: "Spending" };
const THEMES = ["auto", "light", "dark"];
const CHANGES_POLL_MS = 5000;
const HIDDEN_POLL_MS = 15000;

let page;
let section;
let visit = 0;
let stopListening = () => {};

async function navigate() {
  await logIn();
  const [, name = "", id, query = ""] = location.hash.match(/^#\/(\w*)(?:\/([^?]+))?(?:\?(.*))?$/) ?? [];
  section = Object.hasOwn(SECTIONS, name) ? name : "";
  const spendingPage = () => ({ title: "Spending", view: () => spendingView(state.fleet.spending) });
  const pages = { "": overviewPage, review: reviewPage, runs: runsPage, loops: loopsPage, workers: workersPage, spending: spendingPage };
  page = section === "runs" && id ? runPage(id) : pages[section](query);
  visit += 1;
  connect();
  draw();
  scrollTo(0, 0);
  if (visit > 1) document.querySelector("main").focus({ preventScroll: true });
}

// A browser allows a server six connections, so a tab that is out of sight gives its own up.
function connect() {
  stopListening();
  if (document.hidden) Object.assign(state, { isBehind: true, link: "connecting" });
  redraw();
  if (document.hidden || !page) return;
  stopListening = listen(page.query ?? {}, (topic, data) => {
    if (topic === "link") state.problem = data.problem;
    if (topic === "fleet") Object.assign(state, { fleet: data, waiting: data.waiting, isBehind: false });
    page.hear?.(topic, data);
  });
}

function setTitle() {
  const waiting = state.link === "lost" || state.problem ? "?" : state.waiting;
  document.title = `${waiting ? `(${waiting}) ` : ""}${page.title} · acpq`;
}

function draw() {
  const isLocked = state.link === "locked";
  const trouble = state.link === "lost" ? "the dashboard does not answer" : !isLocked && state.problem;
  const isReady = state.fleet || page.needsFleet === false;
  render(document.getElementById("app"), [
    topBar(isLocked, trouble),
    h("div.banner", { role: "status" }, trouble && `${sentence(trouble)}. This page may be out of date, and reconnects by itself.`),
    outageBanner(isLocked || trouble ? [] : (state.fleet?.outages ?? [])),
    h("main", { key: visit, tabindex: -1, class: (trouble || state.isBehind) && "stale" }, isLocked ? locked() : isReady ? page.view() : loading()),
    h("dialog", { "aria-label": "Dialog", onclose: ({ target }) => target.open || showDialog(null) }, state.dialog?.()),
    h("div.toasts", { key: "toasts", role: "status" }, state.toast && toast(state.toast)),
  ]);
  const dialog = document.querySelector("dialog");
  if (state.dialog && !dialog.open) dialog.showModal();
  if (!state.dialog && dialog.open) dialog.close();
  page.settle?.();
  setTitle();
}

function topBar(isLocked, trouble) {
  const toReview = state.fleet && undecided.keepFresh(CHANGES_POLL_MS)?.length;
  const link = ([name, label]) =>
    h("a", { href: `#/${name}`, "aria-current": name === section && "page" },
      label, !name && state.waiting > 0 && h("span.count", { title: "Waiting for you" }, state.waiting),
      name === "review" && toReview > 0 && h("span.count", { title: "Changes to review" }, toReview));
  const [tone, word] = trouble ? ["bad", "Disconnected"] : state.link !== "live" || state.isBehind ? ["idle", "Connecting"]
    : state.fleet?.outages.length ? ["bad", "Stalled"] : ["good", "Live"];
  const theme = document.documentElement.dataset.theme;
  const onclick = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
  return h("header.top",
    h("a.brand", { href: "#/" }, h("img", { src: "/static/icon.svg", alt: "", width: 24, height: 24 }), "acpq"),
    !isLocked && [
      h("nav", Object.entries(SECTIONS).map(link)),
      h("span.link", { class: tone }, word),
      h("button.plain", { onclick, title: `Theme: ${theme}`, "aria-label": `Theme: ${theme}` }, "◐"),
      button("New run", openStartForm, { look: "primary" }),
    ]);
}

function locked() {
  return h("section.welcome",
    h("h1", "This page needs its link"),
    h("p", "The dashboard makes a new one each time it starts. This command prints it:"),
    h("pre", "acpq dashboard status"));
}

function toast({ text, isError }) {
  const dismiss = () => {
    state.toast = null;
    redraw();
  };
  return h("div.toast", { class: isError && "bad" }, h("span", sentence(text)), isError && button("Dismiss", dismiss));
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("acpq-theme", theme);
  redraw();
}

function onKey(event) {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const name = Object.keys(SECTIONS)[Number(event.key) - 1];
  if (name !== undefined) location.hash = `#/${name}`;
  if (event.key === "n") openStartForm();
  page.onKey?.(event);
}

async function countWaiting() {
  if (!document.hidden) return;
  state.waiting = await get("waiting").catch(() => "?");
  setTitle();
}

setTheme(localStorage.getItem("acpq-theme") ?? THEMES[0]);
await navigate();
drawWith(draw);
addEventListener("hashchange", navigate);
addEventListener("resize", redraw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", connect);
setInterval(redraw, 1000);
setInterval(countWaiting, HIDDEN_POLL_MS);
redraw();
