/** Sends what was changed in an agent's form to `agents_save`. */

import { rest } from "./api.js";
import { all, make, one, words } from "./dom.js";
import { go } from "./navigation.js";

/** @param {string} text */
const lines = (text) => text.split("\n").filter((line) => line.trim());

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
    case "answerer":
      return Object.fromEntries([split(text, ":")]);
    case "toolNames":
      return { toolNames: text.split(/[\s,]+/).filter(Boolean) };
    case "cliOptions":
      return { cliOptions: lines(text) };
    case "envVars":
      return { envVars: Object.fromEntries(lines(text).map((line) => split(line, "="))) };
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

/** @param {Record<string, any>} reply */
function reportSaved({ agent, changed, created, droppedOverrides, warnings }) {
  /** @type {{field: string, value: unknown, reason: string}[]} */
  const dropped = droppedOverrides;
  const notes = [...dropped.map((it) => `Dropped ${it.field} ${JSON.stringify(it.value)}: ${it.reason}`), ...warnings];
  const saved = created ? `Created ${agent.key}.` : `Saved as version ${agent.version}: ${changed.join(", ")}.`;
  const heading = make("b", "", changed.length ? saved : "Nothing changed.");
  report(notes.length ? "warn" : "good", heading, ...notes.map((note) => make("p", "", note)));
}

export class AgentForm extends HTMLElement {
  /** @type {Map<string, string | boolean>} */
  #loaded = new Map();

  connectedCallback() {
    this.#loaded = this.#values();
    const [picker, color] = [one("[type=color]", HTMLInputElement, this), this.#input("customColor")];
    const answerer = one("[name=answerer]", HTMLSelectElement, this);
    this.addEventListener("input", ({ target }) => {
      if (target === picker) color.value = picker.value;
      if (target === color && /^#[0-9a-f]{6}$/i.test(color.value)) picker.value = color.value;
      // A model belongs to its provider.
      if (target === answerer) this.#input("model").value = "";
      this.toggleAttribute("data-unsaved", this.#edited().length > 0);
    });
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#save(Number(this.dataset.version));
    });
  }

  /** @param {string} name */
  #input(name) {
    return one(`[name=${name}]`, HTMLInputElement, this);
  }

  #values() {
    const controls = /** @type {HTMLInputElement[]} */ (all("fieldset [name]", this));
    return new Map(controls.map((it) => [it.name, it.type === "checkbox" ? it.checked : it.value]));
  }

  #edited() {
    return [...this.#values()].filter(([name, value]) => value !== this.#loaded.get(name));
  }

  /** @param {number} expectedVersion */
  async #save(expectedVersion) {
    const agentId = this.dataset.agent;
    const fields = agentId ? this.#edited() : [...this.#values()].filter(([, value]) => value);
    const args = Object.assign({}, ...fields.map(([name, value]) => asArguments(name, value)));
    if (args.provider) args.model = this.#input("model").value;
    Object.assign(args, { reason: this.#input("reason").value }, agentId && { agentId, expectedVersion });
    const button = one("[name=save]", HTMLButtonElement, this);
    button.disabled = true;
    try {
      const reply = await rest("POST /agents", JSON.stringify(args));
      if (reply.error) throw new Error(reply.error);
      this.removeAttribute("data-unsaved");
      const top = this.closest("main")?.scrollTop ?? 0;
      await go(`/agents/${reply.agent.key}/settings`);
      one("main", HTMLElement).scrollTop = top;
      reportSaved(reply);
    } catch (error) {
      const current = agentId && (await rest(`GET /agents/${agentId}`).catch(() => null))?.agent;
      if (current?.version > expectedVersion) await this.#reportStale(current.version);
      else report("bad", words(error));
    }
    button.disabled = false;
  }

  /** @param {number} version */
  async #reportStale(version) {
    const path = `/agents/${this.dataset.agent}`;
    /** @type {{changes?: {field: string}[]}} */
    const { changes = [] } = await rest(`GET ${path}/diff?from=${this.dataset.version}`).catch(() => ({}));
    const link = Object.assign(make("a", "", "See their changes"), { href: `${path}/history`, target: "_blank" });
    const again = Object.assign(make("button", "", `Apply mine to version ${version}`), { type: "button" });
    again.addEventListener("click", () => this.#save(version));
    report(
      "warn",
      make("b", "", "Not saved: this agent changed while you were editing."),
      make("p", "", `Changed since: ${changes.map((it) => it.field).join(", ") || "no field"}. What you typed is still here, and only the fields that you edited would be replaced.`),
      make("div", "line", again, link),
    );
  }
}
