/** What was typed and not sent, kept for as long as the tab is. */

import { user } from "./api.js";

/** @type {Map<string, unknown>} */
const drafts = new Map();

/** One person's drafts are not for the next who signs in here. */
function checkOwner() {
  if (sessionStorage.getItem("user") !== user) forgetDrafts();
  sessionStorage.setItem("user", user);
}
checkOwner();
document.addEventListener("tm:user", checkOwner);

/**
 * @param {string} name
 * @returns {any}
 */
export const draft = (name) => drafts.get(name) ?? JSON.parse(sessionStorage.getItem(name) ?? "null");

/**
 * A part with `isPrivate`, such as a password or a file, is empty once the page is loaded anew.
 * @param {string} name
 * @param {unknown} value
 */
export function keepDraft(name, value) {
  drafts.set(name, value);
  try {
    sessionStorage.setItem(name, JSON.stringify(value, (_, part) => (part?.isPrivate ? { isGiven: false } : part)));
  } catch {
    // It is too large, and an older state must not come back in its place.
    sessionStorage.removeItem(name);
  }
}

export function forgetDrafts() {
  drafts.clear();
  sessionStorage.clear();
}
