/** Sends what was changed in an agent's form to `agents_save`. */

import { submit } from "./api.js";
import { fill, join } from "./conflicts.js";
import { all, asServed, make, one, toast, words } from "./dom.js";
import { hold, holdBriefly } from "./guards.js";
import { go, load } from "./navigation.js";

/** A report has only the start of such a text, so if it is dropped it stays in the form. */
const LONG_FIELDS = ["customSystemPrompt", "cliOptions", "envVars"];

/** @param {string} text */
const lines = (text) => text.split("\n").filter((line) => line.trim());

/**
 * An option or a variable is written as a JSON string if it is empty or has several lines.
 * @param {string} text
 */
function unquoted(text) {
  try {
    return text.startsWith('"') ? String(JSON.parse(text)) : text;
  } catch {
    return text;
  }
}

/**
 * A field's value as the operation's arguments.
 * @param {string} name
 * @param {string | boolean} value
 * @returns {Record<string, unknown>}
 */
function asArguments(name, value) {
  const text = String(value);
  /** @type {(text: string, mark: string) => [string, string]} */
  const split = (text, mark) => [text.split(mark)[0].trim(), text.split(mark).slice(1).join(mark)];
  switch (name) {
    case "answerer": {
      const [kind, key] = split(text, ":");
      return { [kind === "preset" ? "modelPresetKey" : "provider"]: key };
    }
    case "toolNames":
      return { toolNames: text.split(/[\s,]+/).filter(Boolean) };
    case "cliOptions":
      return { cliOptions: lines(text).map(unquoted) };
    case "envVars":
      if (lines(text).some((line) => !line.includes("="))) throw new Error("A line of Variables has no =. Write each as NAME=value.");
      return { envVars: Object.fromEntries(lines(text).map((line) => split(line, "=")).map(([key, given]) => [key, unquoted(given)])) };
    default:
      return { [name]: value };
  }
}

/**
 * @param {string} look
 * @param {...(Node | string)} children
 */
function report(look, ...children) {
  all(".report")[0]?.replaceChildren(make("div", `notice ${look}`, ...children));
}

/**
 * @param {Record<string, any>} reply
 * @param {Record<string, unknown>} args
 */
function reportSaved({ agent, changed, created, dropped, warnings, isRepeat }, args) {
  const notes = [...dropped.map((/** @type {{field: string, value: unknown, reason: string}} */ it) => `Dropped ${it.field}${it.value === null ? "" : ` ${JSON.stringify(it.value)}`}: ${it.reason}`), ...warnings];
  if (args.model === "" && agent.model) notes.push(`The model is still ${agent.model}. Name another, or choose a preset.`);
  if (isRepeat) notes.push("Your earlier try had gone through. What you have typed since is still here, and not saved.");
  const saved = created ? `Created ${agent.key}.` : `Saved as version ${agent.version}: ${changed.join(", ")}.`;
  const heading = make("b", "", changed.length ? saved : "Nothing changed.");
  report(notes.length ? "warn" : "good", heading, ...notes.map((note) => make("p", "", note)));
}

export class AgentForm extends HTMLElement {
  /** @type {Map<string, string | boolean>} */
  #loaded = new Map();
  /** @type {import("./api.js").Attempt} */
  #attempt = {};

  connectedCallback() {
    this.#loaded = this.#values(asServed(one("form", HTMLFormElement, this)));
    const [picker, color] = [one("[type=color]", HTMLInputElement, this), this.#input("customColor")];
    const answerer = one("[name=answerer]", HTMLSelectElement, this);
    const early = new Map(this.#edited());
    if (picker.value !== picker.defaultValue.toLowerCase() && !early.has("customColor")) color.value = picker.value;
    if (early.has("answerer") && !early.has("model")) this.#input("model").value = "";
    this.#markEdits();
    this.addEventListener("input", ({ target }) => {
      if (target === picker) color.value = picker.value;
      if (target === color && /^#[0-9a-f]{6}$/i.test(color.value)) picker.value = color.value;
      // A model belongs to its provider.
      if (target === answerer) this.#input("model").value = "";
      this.#markEdits();
    });
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      const buttons = all("button:not([type=button])", this);
      if (this.querySelector("[name=save][aria-disabled]")) return;
      const saving = this.#save();
      for (const button of buttons) void hold(button, saving);
    });
  }

  /** @param {string} name */
  #input(name) {
    return one(`[name=${name}]`, HTMLInputElement, this);
  }

  /** @param {HTMLElement} root */
  #values(root = this) {
    const controls = /** @type {HTMLInputElement[]} */ (all("fieldset [name]", root));
    return new Map(controls.map((it) => [it.name, it.type === "checkbox" ? it.checked : it.value]));
  }

  #edited() {
    return [...this.#values()].filter(([name, value]) => value !== this.#loaded.get(name));
  }

  #markEdits() {
    this.toggleAttribute("data-unsaved", this.#edited().length > 0);
  }

  /** @returns {Record<string, unknown>} */
  #arguments() {
    const values = this.#values();
    const fields = this.dataset.agent ? this.#edited() : [...values].filter(([, value]) => value);
    const args = Object.assign({}, ...fields.map(([name, value]) => asArguments(name, value)));
    // Only naming a preset clears the model.
    if (args.model === "") Object.assign(args, asArguments("answerer", String(values.get("answerer")).replace(/:$/, ":default")));
    // For the same reason the model goes with every change of preset, even if it reads as before.
    if ("provider" in args || "modelPresetKey" in args) args.model = values.get("model");
    return { ...args, reason: this.#input("reason").value };
  }

  /**
   * Puts into the page's new form what was typed here and is not saved.
   * @param {Map<string, string | boolean>} sent The values as they were when saving began.
   * @param {{field: string}[]} dropped
   */
  #handOver(sent, dropped) {
    for (const [name, value] of this.#values()) {
      const wasDropped = LONG_FIELDS.includes(name) && dropped.some((it) => it.field === name);
      const control = all(`tm-agent-form [name=${name}]`)[0];
      if (!control || (value === sent.get(name) && !wasDropped)) continue;
      fill(/** @type {HTMLInputElement} */ (control), value);
    }
    all("tm-agent-form form")[0]?.dispatchEvent(new Event("input", { bubbles: true }));
  }

  async #save() {
    const [agentId, sent] = [this.dataset.agent, this.#values()];
    try {
      const args = { ...this.#arguments(), ...(agentId && { agentId, expectedVersion: Number(this.dataset.version) }) };
      const reply = await submit("/console/agents", JSON.stringify(args), this.#attempt);
      if (reply.error && agentId && this.isConnected && (await this.#catchUp())) return;
      if (reply.error) throw new Error(reply.error);
      if (!this.isConnected) return toast(`Saved ${reply.agent.name}`);
      this.removeAttribute("data-unsaved");
      const top = this.closest("main")?.scrollTop ?? 0;
      const focused = document.activeElement?.getAttribute("name");
      const settings = `/agents/${reply.agent.key}/settings`;
      await go(settings);
      // The reader may have turned to another page meanwhile.
      if (location.pathname === settings) {
        one("main", HTMLElement).scrollTop = top;
        all(`tm-agent-form [name=${focused}]`)[0]?.focus({ preventScroll: true });
        // An earlier try may have had other values.
        this.#handOver(reply.isRepeat ? this.#loaded : sent, reply.dropped);
      }
      reportSaved(reply, args);
    } catch (error) {
      if (this.isConnected) report("bad", words(error));
      else toast(`Not saved. ${words(error)}`);
    }
  }

  /** If someone else has saved the agent, makes way for a form of that version with both people's edits. */
  async #catchUp() {
    const fresh = (await load(`/agents/${this.dataset.agent}/settings`)).querySelector("tm-agent-form");
    if (!(fresh instanceof HTMLElement) || !fresh.querySelector("[name=save]") || fresh.dataset.version === this.dataset.version) return false;
    const controls = /** @type {HTMLInputElement[]} */ (all("fieldset [name]", fresh));
    // Nothing is typed meanwhile, since the new form would lack it.
    this.inert = true;
    const apply = await join(controls, { base: this.#loaded, mine: this.#values(), theirs: this.#values(fresh) }).finally(() => (this.inert = false));
    if (!this.isConnected) return false;
    this.replaceWith(fresh);
    one("[name=reason]", HTMLInputElement, fresh).value = this.#input("reason").value;
    const again = make("button", "", `Apply mine to version ${fresh.dataset.version}`);
    holdBriefly(again);
    report(
      "warn",
      make("b", "", "Not saved: this agent changed while you were editing."),
      make("p", "", "The form now has their changes as well as yours."),
      ...apply(),
      again,
    );
    one("form", HTMLElement, fresh).dispatchEvent(new Event("input", { bubbles: true }));
    return true;
  }
}
