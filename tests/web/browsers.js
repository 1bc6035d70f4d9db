// Starts headless browsers that reach nothing but loopback. CHROMIUM and FIREFOX may name them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

import { root } from "../support.js";

function find(variable, ...names) {
  const onPath = process.env.PATH.split(delimiter).flatMap((folder) =>
    names.map((name) => join(folder, name)),
  );
  const path = process.env[variable] ?? onPath.find(existsSync);
  assert.ok(path, `install ${names[0]}, or name it in ${variable}`);
  return path;
}

export const launchChromium = () =>
  chromium.launch({
    executablePath: find("CHROMIUM", "chromium"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-sync",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });

/** Each opens a page, and gives a function that closes the browser. */
export const BROWSERS = {
  async Chromium(url) {
    const browser = await launchChromium();
    await (await browser.newPage()).goto(url);
    return () => browser.close();
  },

  async Firefox(url) {
    // What Firefox asks of its makers' services goes to a proxy that hangs up.
    const proxy = createServer((socket) => socket.destroy());
    await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
    const preferences = {
      "network.proxy.type": 1,
      "network.proxy.http": "127.0.0.1",
      "network.proxy.http_port": proxy.address().port,
      "network.proxy.ssl": "127.0.0.1",
      "network.proxy.ssl_port": proxy.address().port,
      "network.proxy.allow_bypass": false,
      "network.proxy.failover_direct": false,
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "datareporting.policy.dataSubmissionEnabled": false,
      "browser.newtabpage.enabled": false,
      "browser.preonboarding.enabled": false,
      "dom.ipc.processPrelaunch.enabled": false,
    };
    const profile = mkdtempSync(join(root, "firefox-"));
    const lines = Object.entries(preferences).map(
      (pair) => `user_pref(${JSON.stringify(pair).slice(1, -1)});\n`,
    );
    writeFileSync(join(profile, "user.js"), lines.join(""));
    const flags = ["--headless", "--no-remote", "--profile", profile, url];
    const env = { ...process.env, HOME: profile, MOZ_CRASHREPORTER_DISABLE: "1" };
    const browser = spawn(find("FIREFOX", "firefox-esr", "firefox"), flags, {
      env,
      stdio: "ignore",
    });
    const ended = once(browser, "exit");
    return () => (browser.kill("SIGKILL"), ended);
  },
};
