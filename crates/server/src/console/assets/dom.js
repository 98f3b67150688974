/** Finding and making elements. Text is only ever added as text. */

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 * @returns {T}
 */
export function one(selector, type, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`The page lacks ${selector}.`);
  return found;
}

/**
 * @param {string} selector
 * @param {ParentNode} root
 */
export function all(selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
}

/**
 * The event's target, or its nearest ancestor, that matches.
 * @param {Event} event
 * @param {string} selector
 */
export function within(event, selector) {
  const found = event.target instanceof Element ? event.target.closest(selector) : null;
  return found instanceof HTMLElement ? found : null;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * Only for what the server's templates rendered.
 * @param {string} html
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * A copy with the values that the server sent. A form takes input before its script has loaded.
 * @param {HTMLFormElement} form
 */
export function asServed(form) {
  const copy = /** @type {HTMLFormElement} */ (form.cloneNode(true));
  copy.reset();
  return copy;
}

/** What leaving the page would lose. */
export const unsaved = () => all("[data-unsaved]").at(0);

/** @param {unknown} error */
export const words = (error) => (error instanceof Error ? error.message : String(error));

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const box = one("#toast", HTMLElement);
  box.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), 2000 + 60 * text.length);
}

/**
 * @param {string} question
 * @param {string} verb
 * @param {Node} [details]
 * @returns {Promise<boolean>}
 */
export function confirmed(question, verb, details) {
  const dialog = one("#confirm", HTMLDialogElement);
  one("#question", HTMLElement).textContent = question;
  one("#details", HTMLElement).replaceChildren(details ?? "");
  one("#details", HTMLElement).hidden = !details;
  one(".primary", HTMLElement, dialog).textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

const exact = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "long" });
const brief = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @param {Date} time */
function relative(time) {
  const minutes = (Date.now() - time.getTime()) / 60_000;
  const size = Math.floor(Math.abs(minutes));
  if (size < 1) return minutes > -0.1 ? "just now" : "in a moment";
  if (size >= 12 * 60) return brief.format(time);
  const span = size < 60 ? `${size} min` : `${Math.floor(size / 60)} h`;
  return minutes > 0 ? `${span} ago` : `in ${span}`;
}

/** Puts every time in the reader's zone. */
export function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    if (Number.isNaN(time.getTime())) continue;
    const text = relative(time);
    if (element.textContent !== text) element.textContent = text;
    element.title ||= exact.format(time);
  }
}
