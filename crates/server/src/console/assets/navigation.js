/** Moves between pages, and renews parts of them, while the sidebar stays as it is. */

import { request, seen } from "./api.js";
import { all, confirmed, one, parse, showTimes, toast, unsaved, within, words } from "./dom.js";
import { definitionChanged, isDryRun } from "./guards.js";
import { swap } from "./swap.js";

/** @type {WeakMap<Element, string>} What the server last sent for each live part. */
const sources = new WeakMap();
let underWay = new AbortController();
/** The address of what `#main` shows. */
let shown = location.href;

export const main = () => one("#main", HTMLElement);

/** @param {ParentNode} root */
function remember(root) {
  for (const part of all("[data-live]", root)) sources.set(part, part.outerHTML);
}

function settle() {
  showTimes();
  const here = `${location.pathname}/`;
  const links = all("#sidebar nav a").filter((link) => here.startsWith(`${link.getAttribute("href")}/`));
  for (const link of all("#sidebar [aria-current]")) link.removeAttribute("aria-current");
  links.at(-1)?.setAttribute("aria-current", "page");
  document.dispatchEvent(new Event("tm:shown"));
}

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function load(url, signal) {
  const response = await request(url, { headers: { "x-tm-only-main": "1" }, signal });
  const root = parse(await response.text()).querySelector("#main, #sidebar");
  if (response.status >= 500 || !(root instanceof HTMLElement)) {
    throw new Error(root?.querySelector("p")?.textContent ?? `The server answered with status ${response.status}.`);
  }
  remember(root);
  return root;
}

/**
 * Changes the address of what is shown, without a step in the history.
 * @param {string} url
 */
export function rename(url) {
  history.replaceState(history.state, "", url);
  shown = location.href;
}

/**
 * @param {string} url
 * @param {{isBack?: boolean}} how
 */
export async function go(url, { isBack = false } = {}) {
  underWay.abort();
  const { signal } = (underWay = new AbortController());
  main().ariaBusy = "true";
  try {
    const page = await load(url, signal);
    if (!isBack && new URL(url, location.href).href !== location.href) {
      history.replaceState({ top: main().scrollTop }, "");
      history.pushState(null, "", url);
    }
    shown = location.href;
    main().replaceWith(page);
    document.title = page.dataset.title ?? "";
    (all("[autofocus]", page)[0] ?? page).focus({ preventScroll: true });
    if (isBack) page.scrollTop = history.state?.top ?? 0;
    one("[data-do=menu]", HTMLElement).ariaExpanded = "false";
    settle();
  } catch (error) {
    if (signal.aborted) return;
    main().ariaBusy = null;
    toast(words(error));
  }
}

/**
 * Replaces the live parts of `root` that differ from the server's.
 * @param {HTMLElement} root `#main` or `#sidebar`.
 */
export async function renew(root) {
  const url = root.id === "main" ? shown : "/console/sidebar";
  const fresh = await load(url);
  if (!root.isConnected || (root.id === "main" && url !== shown)) return;
  const [before, wasDryRun] = [seen(), isDryRun()];
  root.dataset.stamps = fresh.dataset.stamps;
  if (fresh.dataset.view === root.dataset.view) {
    for (const part of all("[data-live]", fresh)) {
      const old = document.getElementById(part.id);
      if (old && sources.get(old) !== sources.get(part)) swap(old, part);
    }
  } else if (!root.querySelector("[data-unsaved]")) {
    // Such as the page of an agent that was deleted.
    root.replaceWith(fresh);
  }
  if (seen() !== before) definitionChanged(wasDryRun);
  settle();
}

export const mayLeave = async () => !unsaved() || confirmed("Leave, and lose the changes that you have not saved?", "Leave");

let filterTimer = 0;

/** @param {HTMLFormElement} form */
function filter(form) {
  const given = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const query = new URLSearchParams(given.filter(([, value]) => value)).toString();
  if (!form.isConnected) return;
  rename(location.pathname + (query && `?${query}`));
  renew(main()).catch((error) => toast(words(error)));
}

export function startNavigation() {
  remember(document);
  settle();
  document.addEventListener("click", async (event) => {
    const link = within(event, "a[href^='/']:not([download], [target])");
    if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (await mayLeave()) await go(link.getAttribute("href") ?? "");
  });
  addEventListener("popstate", async () => {
    if (location.href.split("#")[0] === shown.split("#")[0]) return;
    if (await mayLeave()) await go(location.href, { isBack: true });
    else history.pushState(null, "", shown);
  });
  document.addEventListener("tm:user", () => renew(one("#sidebar", HTMLElement)).catch(() => {}));
  // A link in an answer must not take the console's place.
  document.addEventListener("click", (event) => within(event, ".markdown a")?.setAttribute("target", "_blank"));
  addEventListener("beforeunload", (event) => {
    if (unsaved()) event.preventDefault();
  });
  for (const type of ["input", "submit"]) {
    document.addEventListener(type, (event) => {
      const form = within(event, "form[data-filter]");
      if (!(form instanceof HTMLFormElement)) return;
      event.preventDefault();
      clearTimeout(filterTimer);
      filterTimer = setTimeout(filter, within(event, "[type=search]") ? 150 : 0, form);
    });
  }
}
