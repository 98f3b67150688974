/** The fields of a tool's arguments, which nest: reading them as JSON, editing them, and their drafts. */

import { read } from "./attachments.js";
import { all, make, one, within } from "./dom.js";

/** @typedef {import("./attachments.js").Upload} Upload */
/** @typedef {{isGiven: boolean, isPrivate: boolean, text?: string, raw?: string, file?: Upload, items?: State[], fields?: Record<string, State>}} State */

/** @type {WeakMap<HTMLElement, Upload>} */
const uploads = new WeakMap();

/** @param {HTMLElement} field */
const boxOf = (field) => /** @type {HTMLTextAreaElement | undefined} */ (all(":scope > :is(textarea, select).control", field)[0]);
/** @param {HTMLElement} field */
const rawBoxOf = (field) => /** @type {HTMLTextAreaElement | undefined} */ (all(":scope > .raw", field)[0]);
/** @param {HTMLElement} field */
const outerOf = (field) => /** @type {HTMLElement | null | undefined} */ (field.parentElement?.closest(".argument"));
/** @param {HTMLElement} field */
const isGiven = (field) => field.hasAttribute("data-given");
/** @param {HTMLElement} field An object, a list or the form. */
export const innerOf = (field) => all(":scope > .fields > .argument, :scope > .control > .fields > .argument", field);

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * Checked, and returned as it was typed, since JavaScript would round a long number.
 * @param {string} text
 * @param {string} name
 * @param {string} wanted
 */
export function checkedJson(text, name, wanted) {
  if (!isJson(text)) throw new Error(`${name} must be ${wanted}.`);
  return text.trim();
}

/**
 * The fields that were filled in, each as `"name": value`.
 * @param {HTMLElement} field
 * @returns {string[]}
 */
export const members = (field) => innerOf(field).filter(isGiven).map((inner) => `${JSON.stringify(inner.dataset.argument)}: ${asJson(inner)}`);

/**
 * @param {HTMLElement} field
 * @returns {string}
 */
function asJson(field) {
  const { control, path = "" } = field.dataset;
  const [raw, text] = [rawBoxOf(field), uploads.get(field)?.base64 ?? boxOf(field)?.value ?? ""];
  if (raw) return checkedJson(raw.value, path, "JSON");
  if (control === "object") return `{${members(field).join(", ")}}`;
  if (control === "list") return `[${innerOf(field).map(asJson).join(", ")}]`;
  if (control === "string" || control === "file" || (control === "any" && !isJson(text))) return JSON.stringify(text);
  return checkedJson(text, path, { number: "a number", choice: "chosen" }[control ?? ""] ?? "JSON");
}

/**
 * Notes whether a field is sent. What holds it is then sent too, or no longer if it has become empty.
 * @param {HTMLElement} field
 * @param {boolean} isSent
 */
function setGiven(field, isSent) {
  field.toggleAttribute("data-given", isSent);
  const outer = outerOf(field);
  if (outer && (isSent || !(outer.hasAttribute("data-required") || outer.dataset.control === "list" || innerOf(outer).some(isGiven)))) setGiven(outer, isSent);
}

/** @param {HTMLElement} field */
export function noteEdit(field) {
  const box = rawBoxOf(field) ?? boxOf(field);
  // Only a string can be empty and still be there.
  setGiven(field, (box === boxOf(field) && field.dataset.control === "string") || Boolean(box?.value.trim()) || uploads.has(field));
}

/**
 * @param {HTMLElement} field
 * @param {string} [text] Without it, the field gets its own control back.
 */
function setRaw(field, text) {
  rawBoxOf(field)?.remove();
  const caption = one(".caption", HTMLElement, field);
  for (const button of all("[data-edit=raw]", caption)) button.ariaPressed = String(text !== undefined);
  if (text === undefined) return;
  caption.after(Object.assign(make("textarea", "raw mono"), { value: text, rows: 1, spellcheck: false, placeholder: "JSON", ariaLabel: `${field.dataset.path} as JSON` }));
}

/**
 * @param {HTMLElement} field
 * @param {Upload} [file]
 */
function setFile(field, file) {
  const [box, picker] = [boxOf(field), field.querySelector(":scope > [type=file]")];
  if (!box || !(picker instanceof HTMLInputElement)) return;
  field.toggleAttribute("data-uploaded", Boolean(file));
  box.placeholder = file ? `The content of ${file.name}` : "Base64";
  if (file) box.value = "";
  else picker.value = "";
  if (file) uploads.set(field, file);
  else uploads.delete(field);
}

/** @param {HTMLElement} list */
function addItem(list) {
  const blank = one(":scope > .control > template", HTMLTemplateElement, list).content;
  const item = one(".argument", HTMLElement, document.importNode(blank, true));
  return one(".fields", HTMLElement, list).appendChild(item);
}

/**
 * @param {HTMLElement} field
 * @returns {State}
 */
export function stateOf(field) {
  const { control } = field.dataset;
  const [file, raw] = [uploads.get(field), rawBoxOf(field)?.value];
  const box = boxOf(field);
  // JSON that was typed may have a password anywhere in it.
  const isTypedJson = raw !== undefined || (box?.value !== box?.defaultValue && /^\s*[[{]/.test(box?.value ?? "") && control !== "string");
  const state = { isGiven: isGiven(field), isPrivate: field.hasAttribute("data-secret") || isTypedJson || Boolean(file), text: box?.value, raw, file };
  if (control === "list") return { ...state, items: innerOf(field).map(stateOf) };
  return control === "object" ? { ...state, fields: Object.fromEntries(innerOf(field).map((inner) => [inner.dataset.argument, stateOf(inner)])) } : state;
}

/**
 * @param {HTMLElement} field
 * @param {State} [state] Without it, the field is emptied.
 */
export function restore(field, state) {
  const box = boxOf(field);
  if (box) box.value = state?.text ?? "";
  setRaw(field, state?.raw);
  setFile(field, state?.file);
  field.toggleAttribute("data-given", state?.isGiven ?? false);
  if (field.dataset.control === "list") {
    for (const item of innerOf(field)) item.remove();
    for (const item of state?.items ?? []) restore(addItem(field), item);
    return;
  }
  for (const inner of innerOf(field)) restore(inner, state?.fields?.[inner.dataset.argument ?? ""]);
  if (state?.isGiven) field.querySelector(":scope > details")?.toggleAttribute("open", true);
}

/** @param {HTMLElement} field */
const focus = (field) => all("textarea, select, summary, [data-edit=add]", field).find((it) => it.checkVisibility())?.focus();

/** @type {Record<string, (field: HTMLElement) => void>} */
const edits = {
  omit(field) {
    restore(field);
    setGiven(field, false);
    focus(field);
  },
  add(list) {
    const item = addItem(list);
    setGiven(item, true);
    focus(item);
  },
  remove(item) {
    const list = outerOf(item) ?? item;
    item.remove();
    setGiven(list, innerOf(list).length > 0 || list.hasAttribute("data-required"));
    focus(list);
  },
  raw(field) {
    let text = "";
    try {
      if (isGiven(field) && !uploads.has(field)) text = asJson(field);
    } catch {
      // What was typed stays in the field's own control.
    }
    setRaw(field, rawBoxOf(field) ? undefined : text);
    if (rawBoxOf(field) || boxOf(field)) setGiven(field, Boolean((rawBoxOf(field) ?? boxOf(field))?.value) || uploads.has(field));
    else setGiven(field, innerOf(field).some(isGiven));
    focus(field);
  },
};

/**
 * Gives a file's name and type to the fields for them, as `tm import` names those.
 * @param {HTMLElement} field
 * @param {File} file
 */
function describeFile(field, file) {
  const texts = new Map([[`${field.dataset.argument}_filename`, file.name], ["filename", file.name], ["content_type", file.type]]);
  for (const other of all(":scope > [data-control=string]", field.parentElement ?? field)) {
    const [text, box] = [texts.get(other.dataset.argument ?? ""), boxOf(other)];
    if (!text || !box || (box.value && box.value !== box.defaultValue && box.value !== other.dataset.described)) continue;
    box.value = other.dataset.described = text;
    noteEdit(other);
  }
}

/**
 * Carries out what a click or an input means for its field.
 * @param {Event} event
 */
export async function edit(event) {
  const [field, { target }] = [within(event, ".argument"), event];
  if (!field) return;
  if (event.type === "click") return edits[within(event, "[data-edit]")?.dataset.edit ?? ""]?.(field);
  const file = target instanceof HTMLInputElement ? target.files?.[0] : undefined;
  if (file) describeFile(field, file);
  setFile(field, file && (await read(file)));
  noteEdit(field);
}
