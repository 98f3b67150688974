/**
 * Renews the parts whose `data-live` names a kind of thing that has changed.
 *
 * A browser opens only six connections to a host, so one visible tab holds the stream and tells the
 * others. Hidden tabs do nothing, and catch up when they are shown.
 */

import { request } from "./api.js";
import { all, one } from "./dom.js";
import { renew } from "./navigation.js";

/** @typedef {Record<string, number>} Stamps A number for each kind, which differs after a change. */

const NAME = "tm-changes";
const RETRY_MS = 2000;
const channel = new BroadcastChannel(NAME);
/** @type {Stamps | null} Null while the server cannot be reached. */
let latest = null;
let isLeader = false;
let listening = new AbortController();
/** @type {Set<string>} */
const renewing = new Set();

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Leads to the sign-in page, or shows who has signed in from another tab. */
const checkUser = () => void request("/console/user").catch(() => {});

/** @param {HTMLElement} root */
function isBehind(root) {
  // It is about to be replaced.
  if (root.ariaBusy) return false;
  const had = JSON.parse(root.dataset.stamps ?? "{}");
  const kinds = all("[data-live]", root).flatMap((part) => part.dataset.live?.split(" ") ?? []);
  return kinds.some((kind) => latest && latest[kind] !== had[kind]);
}

/** @param {string} selector */
async function catchUp(selector) {
  if (renewing.has(selector)) return;
  renewing.add(selector);
  /** @type {Stamps | null} */
  let seen = null;
  while (latest && seen !== latest && !document.hidden && isBehind(one(selector, HTMLElement))) {
    const started = performance.now();
    /** @type {Stamps} */
    const wanted = latest;
    seen = await renew(one(selector, HTMLElement)).then(() => wanted, () => null);
    // However busy the log is, a tab takes at most a fifth of the server's time.
    await pause(Math.max(seen ? 300 : RETRY_MS, 4 * (performance.now() - started)));
  }
  renewing.delete(selector);
}

/** @param {Stamps | null} stamps */
function receive(stamps) {
  // A stream does not say why it ended, and the end of a sign-in is one reason.
  if (!stamps) checkUser();
  latest = stamps;
  const sign = one("#connection", HTMLElement);
  const [text, look] = stamps ? ["Live", "success"] : ["Reconnecting", "pending"];
  if (sign.textContent !== text) [sign.textContent, sign.className] = [text, `state ${look}`];
  for (const selector of ["#sidebar", "#main"]) void catchUp(selector);
}

/** @param {Stamps | null} stamps */
function announce(stamps) {
  channel.postMessage({ stamps });
  receive(stamps);
}

/** @param {AbortSignal} signal */
async function lead(signal) {
  isLeader = true;
  while (!signal.aborted) {
    const stream = new EventSource("/console/changes");
    stream.onmessage = (event) => announce(JSON.parse(event.data));
    await new Promise((resolve) => (stream.onerror = signal.onabort = resolve));
    stream.close();
    if (signal.aborted) break;
    announce(null);
    await pause(RETRY_MS);
  }
  isLeader = false;
}

function follow() {
  listening.abort();
  if (document.hidden) return;
  const { signal } = (listening = new AbortController());
  channel.postMessage({ isAsking: true });
  // Locks need TLS or localhost. Without them, each visible tab has a stream of its own.
  if (navigator.locks) navigator.locks.request(NAME, { signal }, () => lead(signal)).catch(() => {});
  else void lead(signal);
}

export function startLive() {
  channel.onmessage = ({ data }) => {
    if (!data.isAsking) receive(data.stamps);
    else if (isLeader && latest) channel.postMessage({ stamps: latest });
  };
  document.addEventListener("visibilitychange", follow);
  document.addEventListener("visibilitychange", () => document.hidden || checkUser());
  // A change may have been announced while the page was on its way.
  document.addEventListener("tm:shown", () => void catchUp("#main"));
  follow();
}
