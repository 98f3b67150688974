import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "srcdoc"].join("|");

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["assets/*.js"],
    ignores: ["assets/dom.js"],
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
