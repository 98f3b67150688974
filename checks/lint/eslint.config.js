import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "srcdoc"].join("|");

export default [
  js.configs.recommended,
  { files: ["crates/script/**/*.js", "crates/replay/**/*.js"], languageOptions: { sourceType: "script" } },
  {
    files: ["**/handlers/*.js"],
    languageOptions: {
      sourceType: "script",
      parserOptions: { ecmaFeatures: { globalReturn: true } },
      globals: { args: "readonly", ctx: "readonly" },
    },
  },
  { files: ["checks/console/*.js"], languageOptions: { globals: { ...globals.browser, ...globals.node } } },
  { files: ["checks/openai/*.js"], languageOptions: { globals: globals.node } },
  { files: ["crates/server/**/*.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["crates/server/**/*.js"],
    ignores: ["**/assets/dom.js"],
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector: `AssignmentExpression[left.property.name=/^(${markup})$/], [callee.property.name=insertAdjacentHTML]`,
          message: "Add text as text. HTML from the server's templates goes through parse().",
        },
      ],
    },
  },
];
