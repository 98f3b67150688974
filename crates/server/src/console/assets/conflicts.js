/** Joins a form's edits with those that someone else saved, and asks where the two disagree. */

import { send } from "./api.js";
import { all, make, parse } from "./dom.js";

/** @typedef {Map<string, string | boolean>} Values */
/** @typedef {{mine: string, theirs: string}} Conflict */
/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

const LISTS_OF_NAMES = ["toolNames", "skillIds"];

/** @param {Control} control */
const unitOf = (control) => (LISTS_OF_NAMES.includes(control.name) ? "names" : control.localName === "textarea" ? "lines" : "whole");

/** @param {Control} control */
const labelOf = (control) => [...(control.labels?.[0]?.querySelector("span") ?? control.labels?.[0] ?? control).childNodes].find((node) => node instanceof Text)?.textContent?.trim() ?? control.name;

/**
 * A value as its control shows it.
 * @param {Control} control
 * @param {string} value
 */
const shownAs = (control, value) => ("options" in control && [...control.options].find((option) => option.value === value)?.text) || value;

/**
 * @param {Control} control
 * @param {string | boolean} value
 */
export function fill(control, value) {
  Object.assign(control, control.type === "checkbox" ? { checked: String(value) === "true" } : { value });
}

/**
 * Fills a control with the joined text, and gives a choice for each conflict in it.
 * @param {Control} control
 * @param {(string | Conflict)[]} parts
 */
function choices(control, parts) {
  const isLines = unitOf(control) === "lines";
  const texts = parts.map((part) => (typeof part === "string" ? part : part.mine));
  const write = () => fill(control, isLines ? texts.join("").replace(/\n$/, "") : texts.join(""));
  write();
  const groups = parts.flatMap((part, index) => {
    if (typeof part === "string") return [];
    const offered = [["Mine", part.mine], ["Theirs", part.theirs], ...(isLines ? [["Both", part.theirs + part.mine]] : [])];
    const labels = offered.map(([name, text]) => {
      const radio = Object.assign(make("input", ""), { type: "radio", name: `conflict-${control.name}-${index}`, required: true, ariaLabel: name });
      radio.addEventListener("input", () => {
        texts[index] = text;
        write();
        control.inert = groups.some((group) => !group.querySelector(":checked"));
      });
      return make("label", "", radio, make("b", "", name), make("span", "prose mono", shownAs(control, text).trimEnd() || "(nothing)"));
    });
    return [Object.assign(make("div", "conflict", ...labels), { role: "radiogroup", ariaLabel: `Conflict in ${labelOf(control)}` })];
  });
  // A choice rewrites the whole text, so it is typed in only after the last, and then there is no more choosing.
  control.inert = groups.length > 0;
  control.addEventListener("input", () => groups.flatMap((group) => all("input", group)).forEach((radio) => radio.toggleAttribute("disabled", true)));
  return groups;
}

/**
 * Gives a function that fills in the new form, and returns what there is to say about each field that they changed.
 * @param {Control[]} controls Those of the new form, which holds their values.
 * @param {{base: Values, mine: Values, theirs: Values}} values
 * @returns {Promise<() => HTMLElement[]>}
 */
export async function join(controls, values) {
  const changed = controls.filter(({ name }) => values.theirs.get(name) !== values.base.get(name));
  const fields = changed.map((control) => {
    const [base, mine, theirs] = [values.base, values.mine, values.theirs].map((own) => String(own.get(control.name)));
    return { unit: unitOf(control), base, mine, theirs, shown: [base, theirs].map((value) => shownAs(control, value)) };
  });
  /** @type {{fields: {parts: (string | Conflict)[], diff: string}[]}} */
  const joined = await (await send("/console/merge", { method: "POST", body: JSON.stringify({ fields }) })).json();
  return () => {
    for (const control of controls) fill(control, values.mine.get(control.name) ?? "");
    return changed.map((control, index) => {
      const { parts, diff } = joined.fields[index];
      const groups = choices(control, parts);
      const question = groups.length ? [make("p", "hint", "You changed the same place. Choose what to keep:")] : [];
      return make("section", "file", make("header", "", make("h3", "", `Their change to: ${labelOf(control)}`)), parse(diff), ...question, ...groups);
    });
  };
}
