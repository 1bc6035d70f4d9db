// For workerd, which compiles WebAssembly only when it starts. files.js imports the packages' files as modules.

import { check, unaided } from "./checks.js";
import { files } from "./files.js";

const atStart = await check(files);

export default {
  fetch: async () => Response.json({ atStart, inRequest: await check(files), unaided: await unaided() }),
};
