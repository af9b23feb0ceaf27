// @ts-nocheck
// What the page knows. Change it, then call `redraw`.

export const state = {
  link: "connecting", // or live, lost, locked
  problem: null, // why the server cannot see the cluster
  fleet: null,
  isBehind: false, // `fleet` is from before the tab was out of sight
  waiting: 0,
  busy: new Set(), // the actions under way
  toast: null,
  dialog: null, // a view
};

const TOAST_MS = 5000;
let draw = () => {};
let isDue = false;

export function drawWith(callback) {
  draw = callback;
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}

/** An error stays until it is dismissed. */
export function tell(text, isError = false) {
  const toast = (state.toast = { text, isError });
  redraw();
  if (isError) return;
  setTimeout(() => {
    if (state.toast === toast) state.toast = null;
    redraw();
  }, TOAST_MS);
}

/** Do something once at a time, and say how it went. `work` gives the words. */
export async function act(name, work) {
  if (state.busy.has(name)) return;
  state.busy.add(name);
  redraw();
  try {
    tell(await work());
  } catch (error) {
    tell(error.message, true);
  } finally {
    state.busy.delete(name);
  }
}

export function showDialog(view) {
  state.dialog = view;
  redraw();
}
