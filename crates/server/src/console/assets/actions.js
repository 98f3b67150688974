/** What buttons do. Each says so in its attributes. */

import { seen, send, submit } from "./api.js";
import { confirmed, make, one, parse, toast, unsaved, within, words } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { hold, holdBriefly } from "./guards.js";
import { go, main, mayLeave, renew } from "./navigation.js";

/** @param {string} text */
async function copy(text) {
  if (!navigator.clipboard) throw new Error("A browser copies only over HTTPS or on localhost. Select the text instead.");
  await navigator.clipboard.writeText(text);
  toast("Copied");
}

/**
 * @param {HTMLElement} button
 * @param {string} selector
 */
const inFile = (button, selector) => button.closest(".file")?.querySelector(selector)?.textContent ?? "";

/** @type {Record<string, (button: HTMLElement) => unknown>} */
const deeds = {
  menu: (button) => (button.ariaExpanded = String(button.ariaExpanded !== "true")),
  shortcuts: () => one("#shortcuts", HTMLDialogElement).showModal(),
  theme() {
    const { dataset } = document.documentElement;
    const [usual, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
    // Back at the system's choice, it follows the system again.
    dataset.theme = (dataset.theme || usual) === usual ? other : "";
    localStorage.setItem("theme", dataset.theme);
  },
  async leave() {
    if (!(await mayLeave())) return;
    await send("/console/sign-out", { method: "POST" });
    forgetDrafts();
    unsaved()?.removeAttribute("data-unsaved");
    location.assign("/sign-in");
  },
  "copy-file": (button) => copy(inFile(button, "code")),
  "download-file"(button) {
    const link = make("a", "");
    link.href = URL.createObjectURL(new Blob([inFile(button, "code")]));
    link.download = inFile(button, "h2").split("/").at(-1) ?? "";
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  },
};

/** @type {Map<string, import("./api.js").Attempt>} By route and body, since a button may be replaced before it is tried again. */
const attempts = new Map();

/**
 * `data-send` is a route, and `data-then` an address that may use the reply's fields. A template after the button says what it would do,
 * and its text boxes add to the body.
 * @param {HTMLButtonElement} button
 */
async function change(button) {
  const { send: route = "", body: given = "{}", confirm, then, done } = button.dataset;
  // The page may change behind a question, which was about the page as it was.
  const [page, shown, details] = [main(), seen(), button.nextElementSibling];
  const more = details instanceof HTMLTemplateElement ? details.content.cloneNode(true) : undefined;
  const isWanted = confirm ? await confirmed(confirm, button.textContent ?? "", more) : !then || (await mayLeave());
  if (!isWanted) return;
  const typed = confirm ? [...one("#details", HTMLElement).querySelectorAll("textarea")].map((box) => [box.name, box.value]) : [];
  const body = typed.length ? JSON.stringify({ ...JSON.parse(given), ...Object.fromEntries(typed) }) : given;
  holdBriefly(button);
  const attempt = attempts.get(route + body) ?? {};
  attempts.set(route + body, attempt);
  /** @type {import("./api.js").Reply} */
  const reply = await hold(button, submit(route, body, attempt, shown)).catch((error) => ({ error: words(error) }));
  const notes = reply.error ? [reply.error] : [reply.isRepeat && "Your earlier try had gone through.", done && `${done}.`, ...(reply.warnings ?? [])];
  if (notes.some(Boolean)) toast(notes.filter(Boolean).join(" "));
  // After a failure too the page is renewed, since someone else may have been first.
  if (then && !reply.error && (page.isConnected || (done && !unsaved()))) await go(then.replace(/\{(\w+)\}/, (_, name) => encodeURIComponent(reply[name])));
  else await renew(main()).catch(() => {});
}

/** @param {HTMLElement} details */
async function fill(details) {
  const html = await (await send(details.dataset.load ?? "")).text();
  delete details.dataset.load;
  one(".inside", HTMLElement, details).replaceChildren(parse(html));
}

/** @param {MouseEvent} event */
async function act(event) {
  const unloaded = within(event, "[data-load] > summary")?.parentElement;
  if (unloaded) return fill(unloaded);
  const button = within(event, "button");
  if (!(button instanceof HTMLButtonElement)) return;
  if (button.dataset.send) await change(button);
  else if (button.dataset.copy) await copy(button.dataset.copy);
  else await deeds[button.dataset.do ?? ""]?.(button);
}

export function startActions() {
  document.addEventListener("click", (event) => act(event).catch((error) => toast(words(error))));
}
