/** Requests to the server. */

import { all, one, unsaved } from "./dom.js";

/** @typedef {{key?: string}} Attempt The key of a request that has had no reply yet. */
/** @typedef {Record<string, any> & {error?: string, isRepeat?: boolean}} Reply */

const USER = "x-tm-user";
const LOST = "The reply was lost. Try again: if the first try went through, nothing is done twice.";

/** Who the page says is signed in. */
export let user = one("#main", HTMLElement).dataset.user ?? "";

/**
 * Makes the page show the person who has signed in from another tab.
 * @param {string} current
 * @returns {never}
 */
function followUser(current) {
  if (unsaved()) {
    user = current;
    document.dispatchEvent(new Event("tm:user"));
  } else {
    location.reload();
  }
  throw new Error("Someone else has signed in from another tab, so nothing was done. From now on this page acts as them.");
}

/**
 * A failure to connect becomes a sentence, and an ended sign-in leads to a new one, unless that would lose an edit.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  const shown = user;
  const response = await fetch(url, { ...options, headers: { ...options?.headers, [USER]: shown } }).catch((/** @type {unknown} */ cause) => {
    throw options?.signal?.aborted ? cause : new Error("The server cannot be reached. Try again.", { cause });
  });
  if (response.status === 401 || response.redirected) {
    if (unsaved()) throw new Error("You were signed out. Sign in from another tab, and then try again here.");
    location.assign(`/sign-in?next=${encodeURIComponent(location.pathname + location.search)}`);
    throw new Error("You were signed out.");
  }
  const current = response.headers.get(USER) ?? shown;
  return current === shown ? response : followUser(current);
}

/**
 * Throws the server's own words for a refusal.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function send(url, options) {
  const response = await request(url, options);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  // Without the server's words it is a proxy's answer, which says nothing of what was done.
  throw error ? new Error(error) : new Error(`The server answered with status ${response.status}.`, { cause: response });
}

/** The mark of the definition that the page shows. */
export const seen = () => all("#main [data-seen]")[0]?.dataset.seen ?? "";

/** @param {Attempt} attempt */
export function withKey(attempt) {
  // `randomUUID` needs TLS or localhost.
  attempt.key ??= Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(16).padStart(8, "0")).join("");
  return attempt;
}

/**
 * Starts a request that changes something. The server does it once for each key, and only on the definition that was shown.
 * @param {string} url
 * @param {string} body JSON, as text so that long numbers keep their digits.
 * @param {Attempt} attempt
 * @param {{shown?: string, signal?: AbortSignal}} [how]
 */
export function begin(url, body, attempt, { shown = seen(), signal } = {}) {
  const headers = { "content-type": "application/json", "idempotency-key": withKey(attempt).key ?? "", "x-tm-seen": shown };
  return send(url, { method: "POST", body, headers, signal }).catch((error) => {
    throw error.cause ? new Error(LOST, { cause: error }) : error;
  });
}

/**
 * As `begin`, up to the reply. Only a reply ends the attempt, so after a failure the next try has the same key.
 * @param {string} url
 * @param {string} body
 * @param {Attempt} attempt
 * @param {string} [shown]
 * @returns {Promise<Reply>}
 */
export async function submit(url, body, attempt, shown) {
  const response = await begin(url, body, attempt, { shown });
  const reply = await response.json().catch((cause) => Promise.reject(new Error(LOST, { cause })));
  delete attempt.key;
  return reply;
}

/**
 * The reply to a request that an earlier page sent. It lacks `isRepeat` if the server never had that.
 * @param {string} key
 * @returns {Promise<Reply>}
 */
export const earlierReply = async (key) => (await send(`/console/submissions/${key}`)).json();
