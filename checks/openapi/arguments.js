// Arguments made from a tool's schema alone, which is all that a model sees.
import RandExp from "randexp";

/** @typedef {Record<string, any>} Schema */

/** @type {Record<string, string>} */
const FORMATS = {
  date: "2026-01-02",
  "date-time": "2026-01-02T03:04:05Z",
  email: "ada@example.com",
  uri: "https://example.com/a?b=c",
  url: "https://example.com/a?b=c",
  uuid: "3fa85f64-5717-4562-b3fc-2c963f66afa6",
};
/** Each of these characters breaks a request that does not escape it. */
const AWKWARD = "a&b=c/d +e";

/**
 * @param {Schema} schema
 * @param {number} levels How many levels of objects get their optional fields too.
 * @returns {unknown}
 */
function generate(schema, levels) {
  const listed = schema.enum ?? schema.examples;
  if (listed) return listed.find((/** @type {unknown} */ it) => it !== null && it !== "") ?? listed[0];
  if (schema.anyOf) {
    const { anyOf, ...shared } = schema;
    return generate({ ...shared, ...anyOf[0] }, levels);
  }
  switch ([schema.type].flat()[0]) {
    case "object":
      return object(schema, levels);
    case "array": {
      const length = Math.min(Math.max(schema.minItems ?? 1, 1), schema.maxItems ?? Infinity);
      const items = Array.from({ length }, () => generate(schema.items ?? {}, levels));
      if (schema.uniqueItems && length > 1) return items.map((it, index) => `${it}`.replace(/.$/, `${index + 1}`));
      // A second item shows the separator. It must differ, since a list may want unique items.
      const hasRoom = items[0] === AWKWARD && length < (schema.maxItems ?? Infinity);
      return hasRoom ? [...items, AWKWARD.toUpperCase()] : items;
    }
    case "integer":
    case "number":
      return Math.min(schema.minimum ?? (schema.exclusiveMinimum ?? 1) + 1, schema.maximum ?? Infinity);
    case "boolean":
      return true;
    case "null":
      return null;
    default:
      return text(schema);
  }
}

/**
 * @param {Schema} schema
 * @param {number} levels
 * @param {boolean} isWhole Whether it is all the arguments, and not one of them.
 */
export function object(schema, levels, isWhole = false) {
  const properties = schema.properties ?? {};
  const names = [...(schema.required ?? []), ...(levels > 0 ? Object.keys(properties) : [])];
  // A form has no way to spell an empty object.
  if (names.length === 0 && !isWhole) names.push(...Object.keys(properties).slice(0, 1));
  // A `=` in a file's name crashes Prism.
  const field = (/** @type {string} */ name) =>
    name.endsWith("_filename") && properties[name].type === "string" ? "scan.txt" : generate(properties[name] ?? {}, levels - 1);
  const fields = names.map((name) => [name, field(name)]);
  if (fields.length === 0 && schema.additionalProperties) {
    fields.push(["key", generate(schema.additionalProperties, levels - 1)]);
  }
  return Object.fromEntries(fields);
}

/** @param {Schema} schema */
function text(schema) {
  if (schema.contentEncoding === "base64") return "aGVsbG8=";
  if (schema.pattern) {
    const generator = new RandExp(schema.pattern);
    generator.randInt = (from, to) => Math.min(from + 1, to);
    return generator.gen();
  }
  return FORMATS[schema.format] ?? AWKWARD.padEnd(schema.minLength ?? 0, "x").slice(0, schema.maxLength);
}
