// Runs the packages that crates/tensmith/tests/webgpu sends, a line of JSON for each.

import { createInterface } from "node:readline";

import { inPage, launch, serve } from "./browser.js";

/** A page keeps every module that it has imported. */
const CASES_PER_PAGE = 50;

const folders = {};
const [browser, server] = await Promise.all([launch(), serve(folders)]);
const page = await browser.newPage();
let count = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const { folder, calls } = JSON.parse(line);
  if (count % CASES_PER_PAGE === 0) await page.goto(server.origin);
  folders[++count] = folder;
  const outcomes = inPage(page, "case.js", "runCase", `/${count}/model.js`, JSON.stringify(calls));
  console.log(await outcomes.catch((error) => JSON.stringify(error.message)));
}
server.close();
await browser.close();
