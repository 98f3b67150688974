/* exported withState */

/**
 * @typedef {object} StateNative What the worker's Rust side lends to this file. See state.rs.
 * @property {(question: string) => string} read
 * @property {(source: string, json: string) => void} draw
 * @property {() => string} randomUUID
 *
 * @typedef {(...inputs: unknown[]) => () => Promise<unknown>} Script
 * @typedef {{keys?: string[], items: unknown[]}} Changes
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
   * The object or the list at `path`, whose items are fetched when they are first looked at.
   * @param {number[]} path
   * @returns {Branch}
   */
  function open(path) {
    /** @type {{keys: string[] | null, length: number}} */
    const { keys, length } = parse(native.read(stringify({ path })));
    /** @type {Record<PropertyKey, unknown>} */
    const held = Object(
      keys ? Object.fromEntries(keys.map((key, index) => [key, new Unread(index)])) : Array.from({ length }, (_, index) => new Unread(index)),
    );
    /** @type {Map<PropertyKey, Part>} */
    const parts = new Map();
    let first = 0;
    /** @type {string[]} */
    let page = [];

    /** @type {(index: number) => Part} */
    const fetchPart = (index) => {
      if (page[index - first] === undefined) {
        first = index;
        page = native.read(stringify({ path, from: index })).split("\t");
      }
      const text = page[index - first];
      return text === "@" ? { index, ...open([...path, index]) } : { index, text, value: read(`[${text}]`)[0] };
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
      get(_, key) {
        const item = held[key];
        if (!(item instanceof Unread)) return item;
        const part = fetchPart(item.index);
        parts.set(key, part);
        return (held[key] = part.value);
      },
    });

    const changes = () => {
      const names = Array.isArray(held) ? Array.from(held.keys(), String) : Object.keys(held).filter((key) => held[key] !== undefined);
      const items = names.map(describe);
      const isSame = items.length === length && items.every((item) => typeof item === "number");
      return isSame ? null : { keys: keys ? names : undefined, items };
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
