/* exported withState */

/**
 * @typedef {object} StateNative What the worker's Rust side lends to this file. See state.rs.
 * @property {(question: string) => string} read
 * @property {(source: string, json: string) => void} draw
 * @property {() => string} randomUUID
 *
 * @typedef {(...inputs: unknown[]) => () => Promise<unknown>} Script
 * @typedef {{keys?: string[], items: unknown[], partial?: boolean}} Changes
 * @typedef {{value: unknown, changes: () => Changes | null}} Branch
 * @typedef {{index: number, value: unknown, text?: string, changes?: Branch["changes"]}} Part
 */

/**
 * Gives a script `state` as its last input, and makes it return its result with its changes.
 * Its clock stands still and its random numbers follow from `seed`, so every run goes alike.
 *
 * @param {StateNative} native
 * @param {(json: string) => unknown[]} read Parses a list, and keeps the digits of large integers.
 * @param {Script} script
 * @param {number} seed
 * @returns {Script}
 */
function withState(native, read, script, seed) {
  "use strict";
  const { parse, stringify } = JSON;

  // The constants are those of the 32-bit finaliser of MurmurHash3.
  let draws = Math.imul(seed + 1, 0x632be5ab);
  const random = () => {
    let bits = (draws = (draws + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
  const stoppedAt = Date.UTC(2026, 0, 1);
  Date.now = () => stoppedAt;
  Math.random = random;
  native.randomUUID = () => "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => Math.floor(random() * 16).toString(16));
  native.draw = () => {};

  /** What stands in a branch for an item that nothing has looked at. */
  class Unread {
    /** @param {number} index */
    constructor(index) {
      this.index = index;
    }
  }

  /**
   * The object or the list at `path`, whose items are fetched when they are first looked at. An object's
   * keys are too, so that a look-up does not cost more in a larger one.
   * @param {number[]} path
   * @param {number} [listLength] Absent for an object.
   * @returns {Branch}
   */
  function open(path, listLength) {
    const ask = (/** @type {object} */ question) => native.read(stringify({ path, ...question }));
    /** @type {Record<PropertyKey, unknown>} */
    const held = Object(listLength === undefined ? {} : Array.from({ length: listLength }, (_, index) => new Unread(index)));
    /** How many items it had, once `held` has a place for each. */
    let length = listLength;

    /** @type {(key: string, value: unknown) => void} */
    const put = (key, value) => Object.defineProperty(held, key, { value, enumerable: true, writable: true, configurable: true });

    /** @param {string | symbol} key */
    const lookUp = (key) => {
      if (length !== undefined || typeof key === "symbol" || Object.hasOwn(held, key)) return;
      const index = parse(ask({ key }));
      if (index !== null) put(key, new Unread(index));
    };

    /** Gives `held` all the keys, in their order, and then those that the script has added. */
    const complete = () => {
      if (length !== undefined) return;
      /** @type {string[]} */
      const keys = parse(ask({}));
      const known = Object.entries(held);
      for (const [key] of known) delete held[key];
      keys.forEach((key, index) => put(key, new Unread(index)));
      for (const [key, value] of known) put(key, value);
      length = keys.length;
    };

    /** @type {Map<PropertyKey, Part>} */
    const parts = new Map();
    let first = 0;
    /** @type {string[]} */
    let page = [];

    /** @type {(index: number) => Part} */
    const fetchPart = (index) => {
      if (page[index - first] === undefined) {
        const scan = index === first + page.length;
        first = index;
        page = ask({ from: index, scan }).split("\t");
      }
      const text = page[index - first];
      if (text[0] === "#") return { index, text: text.slice(1), value: read(`[${text.slice(1)}]`)[0] };
      if (text[0] !== "@") return { index, text, value: parse(text) };
      return { index, ...open([...path, index], text === "@" ? undefined : Number(text.slice(1))) };
    };

    /** @param {string} key */
    const describe = (key) => {
      const value = held[key];
      if (value instanceof Unread) return value.index;
      const part = parts.get(key);
      if (part?.changes && part.value === value) {
        const inner = part.changes();
        return inner ? [part.index, inner] : part.index;
      }
      const text = stringify(value) ?? "null";
      // JavaScript spells some numbers and orders some keys in its own way, which is no change.
      const isSame = part?.text && (text === part.text || `[${text}]` === stringify(read(`[${part.text}]`)));
      return isSame ? part.index : text;
    };

    const value = new Proxy(held, {
      has: (_, key) => (lookUp(key), key in held),
      getOwnPropertyDescriptor: (_, key) => (lookUp(key), Reflect.getOwnPropertyDescriptor(held, key)),
      defineProperty: (_, key, descriptor) => (lookUp(key), Reflect.defineProperty(held, key, descriptor)),
      set: (_, key, item) => (lookUp(key), Reflect.set(held, key, item)),
      deleteProperty: (_, key) => (complete(), Reflect.deleteProperty(held, key)),
      ownKeys: () => (complete(), Reflect.ownKeys(held)),
      get(_, key) {
        lookUp(key);
        const item = held[key];
        if (!(item instanceof Unread)) return item;
        const part = fetchPart(item.index);
        parts.set(key, part);
        return (held[key] = part.value);
      },
    });

    const changes = () => {
      if (length === undefined && Object.values(held).includes(undefined)) complete();
      const names = Array.isArray(held) ? Array.from(held.keys(), String) : Object.keys(held).filter((key) => held[key] !== undefined);
      const items = names.map(describe);
      const isNew = items.map((item) => typeof item !== "number");
      if (!isNew.includes(true) && items.length === (length ?? items.length)) return null;
      if (length !== undefined) return { keys: listLength === undefined ? names : undefined, items };
      return { keys: names.filter((_, at) => isNew[at]), items: items.filter((_, at) => isNew[at]), partial: true };
    };
    return { value, changes };
  }

  return (...inputs) =>
    async () => {
      const { log, crypto } = Object(inputs.pop());
      const state = open([]);
      const result = await script(...inputs, state.value, { log, crypto })();
      return { result, changes: state.changes() };
    };
}
