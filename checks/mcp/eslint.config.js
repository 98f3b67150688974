import js from "@eslint/js";

export default [js.configs.recommended, { files: ["prelude.js"], languageOptions: { sourceType: "script" } }];
