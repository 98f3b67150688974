/** Keeps a click or a key from doing what its user did not mean. */

import { all, toast, within } from "./dom.js";

/** The buttons that send something. */
const ACTING = "button:is([data-send], .primary, [name=stop])";
/** How long a button that has just appeared, or has a new meaning, takes no click. */
const TIME_TO_LOOK_MS = 700;

/** @type {WeakMap<HTMLElement, number>} How many reasons each button has to take no click. */
const holds = new WeakMap();

/**
 * Makes a button take no click until `work` has ended. Unlike `disabled`, that leaves it the focus.
 * @template T
 * @param {HTMLElement} button
 * @param {Promise<T>} work
 */
export function hold(button, work) {
  /** @param {number} by */
  const count = (by) => {
    holds.set(button, (holds.get(button) ?? 0) + by);
    button.ariaDisabled = holds.get(button) ? "true" : null;
  };
  count(1);
  return work.finally(() => count(-1));
}

/** @param {HTMLElement} button */
export const holdBriefly = (button) => void hold(button, new Promise((resolve) => setTimeout(resolve, TIME_TO_LOOK_MS)));

const dryRunSwitch = () => /** @type {HTMLInputElement | undefined} */ (all("[name=dryRun]")[0]);

export const isDryRun = () => dryRunSwitch()?.checked ?? false;

/**
 * Consent to real writes was for the definition as it was, so it ends when that changes.
 * @param {boolean} wasDryRun
 */
export function definitionChanged(wasDryRun) {
  // Saving checks the version itself, and stopping is right whatever has changed.
  all(`#main ${ACTING}:not([name=save], [name=stop])`).forEach(holdBriefly);
  const control = dryRunSwitch();
  if (!control) return;
  // Also for a tool that says it only reads, since its hooks may have come to write.
  control.checked = true;
  if (!wasDryRun) toast("Definitions have changed, so dry-run is on.");
}

export function startGuards() {
  /** @type {(type: string, isUnmeant: (event: any) => unknown) => void} */
  const swallow = (type, isUnmeant) => {
    addEventListener(type, (event) => isUnmeant(event) && (event.preventDefault(), event.stopImmediatePropagation()), { capture: true });
  };
  // The second click of a double one lands on whatever is there by then.
  swallow("click", (event) => within(event, "[aria-disabled]") || (event.detail > 1 && within(event, ACTING)));
  swallow("keydown", (event) => event.repeat && event.key === "Enter" && !within(event, "tm-terminal") && (event.ctrlKey || event.metaKey || !within(event, "textarea")));
  // A browser may bring a page back as it was left.
  addEventListener("pageshow", (event) => {
    const control = dryRunSwitch();
    if (event.persisted && control?.defaultChecked) control.checked = true;
  });
}
