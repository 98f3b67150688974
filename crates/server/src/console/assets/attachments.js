/** The files that wait to go with a chat's next message. */

import { make, one, toast, words } from "./dom.js";

/** @typedef {{name: string, base64: string}} Upload */

/**
 * @param {File} file
 * @returns {Promise<Upload>}
 */
export function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: String(reader.result).split(",").at(-1) ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

export class Attachments {
  /** @type {Upload[]} Without a type, since a browser only guesses that from the name. */
  #files = [];
  #form;
  /** Ends when every chosen file has been read. */
  ready = Promise.resolve();

  /**
   * Takes the files that are chosen in the form, pasted into it or dropped on it.
   * @param {HTMLElement} form
   */
  constructor(form) {
    this.#form = form;
    const picker = one("[type=file]", HTMLInputElement, form);
    one("[name=attach]", HTMLElement, form).addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      this.#choose(picker.files);
      picker.value = "";
    });
    form.addEventListener("paste", (event) => {
      // Cells of a spreadsheet come as text and as a picture of it.
      if (!event.clipboardData?.getData("text/plain") && this.#choose(event.clipboardData?.files)) event.preventDefault();
    });
    form.addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    form.addEventListener("drop", (event) => this.#choose(event.dataTransfer?.files) && event.preventDefault());
  }

  get count() {
    return this.#files.length;
  }

  /** Gives the files, and empties the list. */
  take() {
    const files = this.#files;
    this.#show([]);
    return files;
  }

  /** @param {Upload[]} files Those of a message that did not arrive. */
  putBack(files) {
    this.#show([...files, ...this.#files]);
  }

  /**
   * @param {FileList | null | undefined} chosen
   * @returns {boolean} Whether there were any.
   */
  #choose(chosen) {
    const files = [...(chosen ?? [])];
    for (const file of files) {
      this.ready = this.ready.then(() => read(file)).then((upload) => this.#show([...this.#files, upload]), (error) => toast(words(error)));
    }
    return files.length > 0;
  }

  /** @param {Upload[]} files */
  #show(files) {
    this.#files = files;
    const items = files.map((file) => {
      const remove = make("button", "quiet", "×");
      Object.assign(remove, { type: "button", ariaLabel: `Remove ${file.name}` });
      remove.addEventListener("click", () => {
        this.#show(this.#files.filter((other) => other !== file));
        one("textarea", HTMLElement, this.#form).focus();
      });
      return make("li", "attachment", make("span", "name", file.name), remove);
    });
    one(".files", HTMLElement, this.#form).replaceChildren(...items);
  }
}
