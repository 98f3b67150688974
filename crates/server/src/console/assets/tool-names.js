/** Suggests tools for the name that is being typed into a list of them. */

import { send } from "./api.js";
import { all, make, one, within } from "./dom.js";

export class ToolNames extends HTMLElement {
  #asking = new AbortController();

  connectedCallback() {
    this.#box.addEventListener("input", (event) => event.isTrusted && this.#suggest().catch(() => {}));
    this.#box.addEventListener("blur", () => this.#close());
    this.#box.addEventListener("keydown", (event) => this.#steer(event));
    this.#list.addEventListener("mousedown", (event) => {
      // The box keeps the focus.
      event.preventDefault();
      this.#take(within(event, "li"));
    });
  }

  get #box() {
    return one("textarea", HTMLTextAreaElement, this);
  }

  get #list() {
    return one("ul", HTMLElement, this);
  }

  /** What stands between the last comma and the caret. It may be several words of a search. */
  #typed() {
    return this.#box.value.slice(0, this.#box.selectionStart).split(/[,\n]/).at(-1)?.trimStart() ?? "";
  }

  #close() {
    this.#asking.abort();
    this.#list.hidden = true;
    this.#box.removeAttribute("aria-activedescendant");
  }

  async #suggest() {
    this.#asking.abort();
    const search = this.#typed().trim();
    if (!search || search.includes("*")) return this.#close();
    const { signal } = (this.#asking = new AbortController());
    /** @type {{tools: [string, string][]}} */
    const { tools } = await (await send(`/console/tool-names?${new URLSearchParams({ search })}`, { signal })).json();
    const options = tools.map(([name, description], index) => {
      const option = make("li", "", make("b", "mono", name), make("span", "gist", description));
      return Object.assign(option, { id: `suggestion-${index}`, role: "option" });
    });
    this.#list.replaceChildren(...options);
    this.#list.hidden = options.length === 0;
    this.#choose(0);
  }

  /** @param {number} index */
  #choose(index) {
    const options = all("li", this.#list);
    const chosen = options.at(index % options.length);
    for (const option of options) option.ariaSelected = String(option === chosen);
    if (chosen) this.#box.setAttribute("aria-activedescendant", chosen.id);
  }

  /** @param {HTMLElement | null | undefined} option */
  #take(option) {
    const name = option?.querySelector("b")?.textContent;
    if (!name) return;
    const { value, selectionStart: caret } = this.#box;
    const rest = /^[^,\s]*,?[ ]*/.exec(value.slice(caret))?.[0] ?? "";
    this.#box.setRangeText(`${name}, `, caret - this.#typed().length, caret + rest.length, "end");
    this.#box.dispatchEvent(new Event("input", { bubbles: true }));
    this.#close();
  }

  /** @param {KeyboardEvent} event */
  #steer(event) {
    if (this.#list.hidden || event.isComposing || event.ctrlKey || event.metaKey) return;
    const options = all("li", this.#list);
    const at = options.findIndex((option) => option.ariaSelected === "true");
    const deed = {
      ArrowDown: () => this.#choose(at + 1),
      ArrowUp: () => this.#choose(at - 1),
      Enter: () => this.#take(options[at]),
      Escape: () => this.#close(),
    }[event.key];
    if (deed) event.preventDefault();
    deed?.();
  }
}
