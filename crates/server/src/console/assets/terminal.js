/** Draws the cells that the server sends, and sends it keys. */

import { user } from "./api.js";
import { make, one, toast } from "./dom.js";

/** @typedef {[text: string, foreground: string | null, background: string | null, classes: string[]]} Span */
/** @typedef {{state: string, rows: number, columns: number, changed: [number, Span[]][], applicationCursor: boolean, bracketedPaste: boolean, error?: string}} Frame */

/** @type {Record<string, string>} */
const LETTERED = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F", F1: "P", F2: "Q", F3: "R", F4: "S" };
/** @type {Record<string, number>} */
const NUMBERED = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21 };
/** @type {Record<string, string>} */
const PLAIN = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };

/**
 * What xterm sends for a key. Nothing for one that the browser handles, or turns into text.
 * @param {KeyboardEvent} event
 * @param {boolean} applicationCursor
 */
function sequence({ key, shiftKey, altKey, ctrlKey, metaKey }, applicationCursor) {
  // Control with Alt is how Windows reports AltGr.
  if (metaKey || (ctrlKey && altKey) || (key === "Insert" && shiftKey)) return "";
  const modifiers = 1 + Number(shiftKey) + 2 * Number(altKey) + 4 * Number(ctrlKey);
  if (key in LETTERED) {
    if (modifiers > 1) return `\x1b[1;${modifiers}${LETTERED[key]}`;
    return `\x1b${applicationCursor || key.startsWith("F") ? "O" : "["}${LETTERED[key]}`;
  }
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (key in PLAIN) return (altKey ? "\x1b" : "") + PLAIN[key];
  if (ctrlKey && !shiftKey && key !== "v" && /^[a-z[\\ ]$/.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  return altKey && /^[a-z.]$/.test(key) ? `\x1b${key}` : "";
}

/** @param {Span} span */
function draw([text, foreground, background, classes]) {
  const span = make("span", classes.join(" "), text);
  if (foreground) span.style.setProperty("--fore", foreground);
  if (background) span.style.setProperty("--back", background);
  return span;
}

export class Terminal extends HTMLElement {
  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {Frame | null} */
  #frame = null;
  /** The size that this viewer gave the screen last. */
  #size = "";
  #resizing = new ResizeObserver(() => this.#fit(false));

  connectedCallback() {
    const input = one("textarea", HTMLTextAreaElement, this);
    const flush = () => {
      this.#type(input.value);
      input.value = "";
    };
    this.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.ctrlKey && event.key === "]") return one("#main", HTMLElement).focus();
      // After selecting, the screen has the focus. Copying and tabbing on stay the browser's, and all else is typed.
      if (event.target !== input) {
        const isCopy = (event.ctrlKey || event.metaKey) && ["c", "C", "Insert"].includes(event.key);
        if (isCopy || ["Tab", "Control", "Meta", "Shift", "Alt"].includes(event.key)) return;
        input.focus();
      }
      const keys = sequence(event, this.#frame?.applicationCursor ?? false);
      if (keys) event.preventDefault();
      this.#type(keys);
    });
    input.addEventListener("input", (event) => event.isComposing || flush());
    input.addEventListener("compositionend", flush);
    this.addEventListener("paste", (event) => {
      event.preventDefault();
      // An escape in it could end the paste early, and have the rest taken for keys.
      const text = (event.clipboardData?.getData("text") ?? "").replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
      const [start, end] = this.#frame?.bracketedPaste ? ["\x1b[200~", "\x1b[201~"] : ["", ""];
      // One input has a limit on its length.
      const pieces = text.match(/[^]{1,50000}/gu) ?? [];
      pieces.forEach((piece, index) => this.#type((index === 0 ? start : "") + piece + (index === pieces.length - 1 ? end : "")));
    });
    this.addEventListener("click", () => {
      if (!getSelection()?.isCollapsed) return;
      input.focus();
      this.#fit(true);
    });
    this.#resizing.observe(this);
    this.#connect();
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    // Closing one that is still opening is reported as an error.
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.close();
  }

  get #screen() {
    return one(".screen", HTMLElement, this);
  }

  /** @param {string} text */
  #tell(text) {
    const status = one(".status", HTMLElement, this);
    if (status.textContent !== text) status.textContent = text;
  }

  #connect() {
    if (!this.isConnected) return;
    const url = `${location.origin.replace("http", "ws")}/console/sessions/${this.dataset.session}/terminal?user=${user}`;
    const socket = (this.#socket = new WebSocket(url));
    socket.onmessage = ({ data }) => (this.isConnected ? this.#show(JSON.parse(data)) : socket.close());
    socket.onclose = () => {
      if (this.#frame?.state === "exited") return;
      this.#tell("The connection broke, and keys are not sent. Reconnecting…");
      setTimeout(() => this.#connect(), 2000);
    };
  }

  /** @param {Frame} frame */
  #show(frame) {
    if (frame.error) return toast(frame.error);
    const [screen, isFirst] = [this.#screen, !this.#frame];
    this.#frame = frame;
    while (screen.children.length < frame.rows) screen.append(make("div", ""));
    while (screen.children.length > frame.rows) screen.lastElementChild?.remove();
    for (const [row, spans] of frame.changed) screen.children[row].replaceChildren(...spans.map(draw));
    if (frame.state !== "running") return this.#tell("The session has ended.");
    this.#tell("Connected. Keys go to the session; Ctrl ] leaves the terminal.");
    if (!isFirst) return;
    one("textarea", HTMLElement, this).focus();
    this.#fit(false);
  }

  /** @param {object} args Those of `send_session_input`. */
  #send(args) {
    const isOpen = this.#socket?.readyState === WebSocket.OPEN && this.#frame?.state === "running";
    if (isOpen) this.#socket?.send(JSON.stringify(args));
    return isOpen;
  }

  /** @param {string} keys */
  #type(keys) {
    if (!keys) return;
    this.#fit(true);
    this.#send({ keys });
  }

  /**
   * The screen has the size of whoever used it last. Someone who only watches may enlarge it, and never shrinks it.
   * @param {boolean} isInUse
   */
  #fit(isInUse) {
    if (!this.#frame) return;
    const probe = this.#screen.appendChild(make("span", "", "0".repeat(100)));
    const [hundred, room] = [probe.getBoundingClientRect(), this.#screen.getBoundingClientRect()];
    probe.remove();
    const size = { rows: Math.floor(room.height / hundred.height), columns: Math.floor((100 * room.width) / hundred.width) };
    const name = JSON.stringify(size);
    const { rows, columns } = this.#frame;
    const current = JSON.stringify({ rows, columns });
    const mayResize = isInUse || current === this.#size || (size.rows >= rows && size.columns >= columns);
    if (size.rows > 0 && size.columns > 0 && mayResize && name !== current && this.#send(size)) this.#size = name;
  }
}
