/** Puts a new state of a part of the page in the place of the old one, without surprising its reader. */

import { all, make } from "./dom.js";
import { holdBriefly } from "./guards.js";

/**
 * Keeps each item of a queue where it is. One that has gone stays, with its outcome for its buttons.
 * @param {HTMLElement} old
 * @param {HTMLElement} part
 */
function keepPlaces(old, part) {
  const [before, queue] = [old, part].map((root) => root.querySelector("[data-keeps-places]"));
  if (!before || !queue) return;
  const fresh = new Map([...queue.children].map((item) => [item.id, item]));
  const kept = [...before.children].map((item) => {
    const same = fresh.get(item.id);
    if (same) return same;
    const copy = /** @type {HTMLElement} */ (item.cloneNode(true));
    const outcome = part.querySelector(`#end-of-${item.id}`);
    if (!copy.hasAttribute("data-ended")) {
      copy.querySelector(":scope > .buttons")?.replaceChildren(outcome instanceof HTMLTemplateElement ? outcome.content : make("span", "muted", "It waits no longer."));
    }
    copy.toggleAttribute("data-ended", true);
    return copy;
  });
  queue.prepend(...kept);
}

/**
 * A button that does the same stays the same element, so it is still held while its request is under way.
 * @param {HTMLElement} old
 * @param {HTMLElement} part
 */
function keepButtons(old, part) {
  /** @param {HTMLElement} button */
  const meaning = (button) => JSON.stringify(button.dataset);
  const before = new Map(all("[data-send]", old).map((button) => [meaning(button), button]));
  for (const button of all("[data-send]", part)) {
    const same = before.get(meaning(button));
    if (same) button.replaceWith(same);
    else holdBriefly(button);
  }
}

/**
 * Keeps what the reader had opened, scrolled to and focused.
 * @param {HTMLElement} old
 * @param {HTMLElement} part
 */
export function swap(old, part) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  keepPlaces(old, part);
  keepButtons(old, part);
  const twin = focused && all(focused.localName, part).find((it) => it.cloneNode().isEqualNode(focused.cloneNode()));
  for (const details of part.querySelectorAll("details")) {
    const before = details.id && document.getElementById(details.id);
    if (before instanceof HTMLDetailsElement) details.open = before.open;
  }
  const top = old.scrollTop;
  old.replaceWith(part);
  part.scrollTop = top;
  twin?.focus({ preventScroll: true });
}
