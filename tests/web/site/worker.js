/* global postMessage */
import { check } from "./checks.js";

check().then(postMessage, (error) => postMessage({ failure: `${error}` }));
