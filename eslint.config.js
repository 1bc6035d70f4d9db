import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["crates/package/js/*", "tests/page.js"], languageOptions: { globals: globals.nodeBuiltin } },
  {
    files: ["crates/package/js/*.js"],
    languageOptions: { globals: { ...globals["shared-node-browser"], setImmediate: "readonly" } },
  },
  { files: ["tests/page.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/webgpu/{case,page}.js"], languageOptions: { globals: globals.browser } },
];
