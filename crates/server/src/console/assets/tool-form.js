/** Runs a tool with the fields that its example or its user filled in, and no others. */

import { earlierReply, submit, withKey } from "./api.js";
import { checkedJson, edit, innerOf, members, noteEdit, restore, stateOf } from "./arguments.js";
import { all, asServed, make, one, parse, showTimes, toast, words } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { hold, holdBriefly, isDryRun } from "./guards.js";
import { main, renew } from "./navigation.js";

/** @typedef {import("./arguments.js").State} State */
/** @typedef {{key?: string, isDryRun?: boolean, answered?: string}} Attempt With the key of the last run that had a reply. */

const REPEAT = "This is the outcome of your earlier try, which had gone through. Nothing was sent again.";

export class ToolForm extends HTMLElement {
  /** @type {Map<string, State>} Each argument as the server sent it. */
  #served = new Map();
  #name = "";
  /** @type {Attempt} */
  #attempt = {};

  connectedCallback() {
    this.#name = `tool:${location.pathname}${location.search}`;
    const served = asServed(this.#form);
    this.#served = new Map(innerOf(served).map((field) => [field.dataset.argument ?? "", stateOf(field)]));
    const boxes = /** @type {HTMLTextAreaElement[][]} */ ([served, this].map((root) => all(".argument > :is(textarea, select)", root)));
    const typedEarly = boxes[1].filter((box, index) => box.value !== boxes[0][index].value);
    for (const box of typedEarly) noteEdit(box.parentElement ?? box);
    if (typedEarly.length === 0) this.#fill(draft(this.#name));
    for (const type of ["input", "click"]) {
      this.#form.addEventListener(type, (event) => edit(event).then(() => this.#keep(), (error) => toast(words(error))));
    }
    this.querySelector("[name=clear]")?.addEventListener("click", () => this.#fill({ fields: Object.fromEntries(this.#served), others: { text: this.#others?.defaultValue } }));
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      // A quick run has ended before the second press of a double one.
      holdBriefly(one("[name=run]", HTMLElement, this));
      void this.#await(() => this.#run());
    });
    this.#attempt = draft(`${this.#name}:run`) ?? {};
    const key = this.#attempt.key ?? this.#attempt.answered;
    if (key && this.querySelector("[name=run]")) void this.#await(() => this.#showEarlier(key));
  }

  get #form() {
    return one("form", HTMLFormElement, this);
  }

  get #others() {
    return /** @type {HTMLTextAreaElement | null} */ (this.querySelector("[name=others]"));
  }

  get #outcome() {
    return one(".outcome", HTMLElement, this);
  }

  /** @param {{fields: Record<string, State>, others?: {text?: string}} | null} kept */
  #fill(kept) {
    for (const field of innerOf(this.#form)) {
      const name = field.dataset.argument ?? "";
      if (kept && Object.hasOwn(kept.fields, name)) restore(field, kept.fields[name]);
    }
    if (this.#others && kept?.others !== undefined) this.#others.value = kept.others.text ?? "";
  }

  /** Only what was edited is kept, so that the rest follows the tool's file. */
  #keep() {
    const fields = innerOf(this.#form).map((field) => /** @type {const} */ ([field.dataset.argument ?? "", stateOf(field)]));
    const edited = fields.filter(([name, state]) => JSON.stringify(state) !== JSON.stringify(this.#served.get(name)));
    const others = this.#others?.value === this.#others?.defaultValue ? undefined : { text: this.#others?.value, isPrivate: true };
    keepDraft(this.#name, { fields: Object.fromEntries(edited), others });
  }

  #arguments() {
    const text = this.#others?.value.trim() || "{}";
    const object = checkedJson(text.startsWith("{") ? text : "", "Other arguments", "a JSON object");
    return `{${[...members(this.#form), object.slice(1, -1).trim()].filter(Boolean).join(", ")}}`;
  }

  /** @param {() => Promise<void>} work What fills the outcome. */
  async #await(work) {
    if (this.#outcome.ariaBusy) return;
    this.#outcome.ariaBusy = "true";
    await hold(one("[name=run]", HTMLElement, this), work()).catch((error) => this.#show({ error: words(error) }));
    this.#outcome.ariaBusy = null;
  }

  /** @param {import("./api.js").Reply} reply */
  #show({ html, error }) {
    this.#outcome.replaceChildren(html ? parse(html) : make("p", "notice bad", error ?? ""));
    showTimes();
  }

  #showRunning() {
    const state = make("span", "state running", this.#attempt.isDryRun ? "Running as a dry-run" : "Running for real");
    this.#outcome.replaceChildren(make("p", "line", state, make("span", "muted", "It goes on if you leave this page.")));
  }

  /** @param {string} [key] That of the run whose reply has been shown. */
  #noteAnswer(key) {
    // A page that is gone has shown nothing.
    if (this.isConnected) keepDraft(`${this.#name}:run`, (this.#attempt = { answered: key }));
  }

  /** @param {string} key */
  async #showEarlier(key) {
    const before = [...this.#outcome.childNodes];
    if (this.#attempt.key) this.#showRunning();
    const reply = await earlierReply(key).catch(() => null);
    if (!reply?.isRepeat) return this.#outcome.replaceChildren(...before);
    this.#show(reply);
    this.#noteAnswer(reply.html && key);
  }

  async #run() {
    const booking = this.dataset.user ? `, "userId": ${JSON.stringify(this.dataset.user)}` : "";
    const body = `{"args": ${this.#arguments()}, "dryRun": ${isDryRun()}${booking}}`;
    const { key } = withKey(this.#attempt);
    this.#attempt.isDryRun = isDryRun();
    keepDraft(`${this.#name}:run`, this.#attempt);
    this.#showRunning();
    this.#outcome.firstElementChild?.scrollIntoView({ block: "nearest" });
    const reply = await submit(`/console/tools/${encodeURIComponent(this.dataset.tool ?? "")}/runs`, body, { key });
    this.#show(reply);
    this.#noteAnswer(reply.html && key);
    if (reply.isRepeat && reply.html) this.#outcome.prepend(make("p", "notice warn", REPEAT));
    this.#outcome.firstElementChild?.scrollIntoView({ block: "nearest" });
    if (!reply.error) return;
    // The tool may have changed, and this form then makes way for a new one.
    await renew(main()).catch(() => {});
    if (!this.isConnected) toast(reply.error);
  }
}
