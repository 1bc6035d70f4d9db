// The entry for webpack.

import { check } from "./checks.js";
import { report } from "./report.js";

report(check);
