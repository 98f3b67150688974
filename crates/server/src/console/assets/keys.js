/** Keyboard shortcuts, and the sidebar's search. */

import { all, one, within } from "./dom.js";

const finder = () => one("#find-agent", HTMLInputElement);
const menu = () => one("[data-do=menu]", HTMLElement);
const FOUND = "#roster li:not([hidden]) a";
let isGoing = false;

function narrowRoster() {
  const wanted = finder().value.trim().toLowerCase();
  for (const row of all("#roster li")) row.hidden = !row.dataset.name?.toLowerCase().includes(wanted);
}

function findAgent() {
  menu().ariaExpanded = "true";
  finder().focus();
  finder().select();
}

/**
 * @param {string} selector
 * @param {number} by
 */
function step(selector, by) {
  const rows = all(selector).filter((row) => row.checkVisibility());
  const at = rows.findIndex((row) => row === document.activeElement);
  rows[Math.max(0, at + by)]?.focus();
}

/**
 * What the key does, if anything.
 * @param {KeyboardEvent} event
 * @returns {(() => void) | undefined}
 */
function meaning(event) {
  const { key } = event;
  const wasGoing = isGoing;
  isGoing = false;
  if (event.ctrlKey || event.metaKey) {
    const submit = all("#main form button.primary").find((button) => button.checkVisibility());
    if (key === "Enter" && submit) return () => submit.click();
    return key === "k" ? findAgent : undefined;
  }
  if (key === "Escape") menu().ariaExpanded = "false";
  if (key === "Escape" && within(event, "#main textarea")) return () => one("#main", HTMLElement).focus({ preventScroll: true });
  if (within(event, "#find-agent, #roster")) {
    if (key === "ArrowDown" || key === "ArrowUp") return () => step(FOUND, key === "ArrowUp" ? -1 : 1);
    if (key === "Enter" && event.target === finder()) return () => all(FOUND)[0]?.click();
  }
  if (event.altKey || within(event, "input:not([type=radio], [type=checkbox]), textarea, select")) return undefined;
  if (wasGoing) return () => all("#sections a").find((link) => link.dataset.key === key)?.click();
  const rows = "#main :is(a.row, .step > summary)";
  const search = all("#main :is([type=search], .composer textarea)")[0];
  return {
    g: () => void (isGoing = true),
    j: () => step(rows, 1),
    k: () => step(rows, -1),
    "/": () => (search ? search.focus() : findAgent()),
    "?": () => one("#shortcuts", HTMLDialogElement).showModal(),
  }[key];
}

export function startKeys() {
  finder().addEventListener("input", narrowRoster);
  document.addEventListener("tm:shown", () => finder().value && narrowRoster());
  document.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.isComposing || within(event, "dialog, tm-terminal")) return;
    const deed = meaning(event);
    if (deed) event.preventDefault();
    deed?.();
  });
}
