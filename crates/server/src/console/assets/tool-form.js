/** Runs a tool with the fields that its fixture or its user filled in, and no others. */

import { send } from "./api.js";
import { all, asServed, make, one, parse, within, words } from "./dom.js";

/** @param {Element} field */
const controlOf = (field) => /** @type {HTMLTextAreaElement} */ (one("textarea, select", HTMLElement, field));

/**
 * Checked, and returned as it was typed, since JavaScript would round a long number.
 * @param {string} text
 * @param {string} name
 * @param {string} wanted
 */
function checkedJson(text, name, wanted) {
  try {
    JSON.parse(text);
    return text;
  } catch (cause) {
    throw new Error(`${name} must be ${wanted}.`, { cause });
  }
}

/** @param {HTMLElement | null} field */
function noteEdit(field) {
  // Only a string can be empty and still be there.
  field?.toggleAttribute("data-given", field.dataset.control === "string" || controlOf(field).value.trim() !== "");
}

export class ToolForm extends HTMLElement {
  connectedCallback() {
    const served = all("[data-argument]", asServed(one("form", HTMLFormElement, this)));
    for (const [index, field] of all("[data-argument]", this).entries()) {
      if (controlOf(field).value !== controlOf(served[index]).value) noteEdit(field);
    }
    this.addEventListener("input", (event) => noteEdit(within(event, "[data-argument]")));
    this.addEventListener("click", (event) => {
      const field = within(event, ".omit")?.parentElement;
      if (!field) return;
      field.removeAttribute("data-given");
      controlOf(field).value = "";
      controlOf(field).focus();
    });
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#run();
    });
  }

  #arguments() {
    const members = all("[data-given]", this).map((field) => {
      const { argument = "", control } = field.dataset;
      const text = controlOf(field).value;
      const json = control === "string" ? JSON.stringify(text) : checkedJson(text, argument, control === "number" ? "a number" : "JSON");
      return `${JSON.stringify(argument)}: ${json}`;
    });
    const others = this.querySelector("[name=others]");
    const text = (others instanceof HTMLTextAreaElement && others.value.trim()) || "{}";
    const object = checkedJson(text.startsWith("{") ? text : "", "Other arguments", "a JSON object");
    return `{${[...members, object.slice(1, -1).trim()].filter(Boolean).join(", ")}}`;
  }

  async #run() {
    const [outcome, button] = [one(".outcome", HTMLElement, this), one("[name=run]", HTMLButtonElement, this)];
    if (outcome.ariaBusy) return;
    outcome.ariaBusy = button.ariaDisabled = "true";
    try {
      const dryRun = one("[name=dryRun]", HTMLInputElement, this).checked;
      const url = `/console/tools/${encodeURIComponent(this.dataset.tool ?? "")}/runs`;
      const response = await send("POST", url, `{"args": ${this.#arguments()}, "dryRun": ${dryRun}}`);
      outcome.replaceChildren(parse(await response.text()));
    } catch (error) {
      outcome.replaceChildren(make("p", "notice bad", words(error)));
    }
    outcome.ariaBusy = button.ariaDisabled = null;
    outcome.firstElementChild?.scrollIntoView({ block: "nearest" });
  }
}
