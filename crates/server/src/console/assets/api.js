/** Requests to the server. */

import { unsaved } from "./dom.js";

/**
 * A failure to connect becomes a sentence, and an ended sign-in leads to a new one, unless that would lose an edit.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  const response = await fetch(url, options).catch((/** @type {unknown} */ cause) => {
    throw options?.signal?.aborted ? cause : new Error("The server cannot be reached. Try again.", { cause });
  });
  if (response.status === 401 || response.redirected) {
    if (unsaved()) throw new Error("You were signed out. Sign in from another tab, and then try again here.");
    location.assign(`/sign-in?next=${encodeURIComponent(location.pathname + location.search)}`);
    throw new Error("You were signed out.");
  }
  return response;
}

/**
 * Throws the server's own words for a refusal. A run that failed is an answer like any other.
 * @param {string} method
 * @param {string} url
 * @param {string} [body] JSON, as text so that long numbers keep their digits.
 * @param {AbortSignal} [signal]
 */
export async function send(method, url, body, signal) {
  const response = await request(url, { method, body, signal, headers: { "content-type": "application/json" } });
  if (response.ok || response.status === 422) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error ?? `The server answered with status ${response.status}.`);
}

/**
 * @param {string} route Such as `POST /agents`.
 * @param {string} [body]
 * @returns {Promise<Record<string, any>>}
 */
export async function rest(route, body) {
  const [method, path] = route.split(" ");
  return (await send(method, `/api/v1${path}`, body)).json();
}
