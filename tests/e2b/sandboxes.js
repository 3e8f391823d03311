// Drives a Mirage server with E2B's SDK. The three variables of docs/e2b.md say where it is.
import assert from "node:assert/strict";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { ALL_TRAFFIC, Sandbox, SandboxNotFoundError } from "e2b";

const site = process.env.MOCK_SITE;

// Names under localhost do not resolve everywhere, so this sends one as the Host.
function visit(host, path) {
  return new Promise((resolve, reject) => {
    const options = { headers: { host }, signal: AbortSignal.timeout(60_000) };
    const request = http.get(process.env.E2B_API_URL + path, options, async (response) => {
      resolve({ status: response.statusCode, text: (await response.toArray()).join("") });
    });
    request.on("error", reject);
  });
}

async function eventually(holds) {
  const deadline = Date.now() + 60_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `this never came true: ${holds}`);
    await sleep(100);
  }
}

async function output(sandbox, line) {
  return (await sandbox.commands.run(line)).stdout.trim();
}

const reachesSite = async (sandbox) => (await output(sandbox, `wget -q -T 20 -O- ${site} || true`)) === "the site";

// With no image called base, that template is Mirage's busybox.
const sandbox = await Sandbox.create({ envs: { GREETING: "a=b c" }, metadata: { "team &": "50% done" } });
assert.equal(await output(sandbox, 'echo "$GREETING"'), "a=b c");
await sandbox.files.write("/www/index.html", "first");

const listed = await Sandbox.list({ query: { metadata: { "team &": "50% done" } } }).nextItems();
assert.deepEqual(listed.map((info) => [info.sandboxId, info.state]), [[sandbox.sandboxId, "running"]]);
assert.equal(await (await fetch(await sandbox.downloadUrl("/www/index.html"))).text(), "first");
await assert.rejects(sandbox.getMetrics(), /does not cover/);

const server = await sandbox.commands.run("httpd -f -p 8000 -h /www", { background: true, timeoutMs: 0 });
await eventually(async () => (await visit(sandbox.getHost(8000), "/")).text === "first");
assert.equal((await visit(sandbox.getHost(8001), "/")).status, 502);

assert.ok(await reachesSite(sandbox));
await sandbox.updateNetwork({ denyOut: [ALL_TRAFFIC], allowOut: ["203.0.113.2"] });
assert.ok(!(await reachesSite(sandbox)));
await sandbox.updateNetwork({ denyOut: [ALL_TRAFFIC], allowOut: [new URL(site).hostname] });
assert.ok(await reachesSite(sandbox));

assert.ok(await sandbox.pause());
assert.ok(!(await sandbox.isRunning()));
await assert.rejects(sandbox.commands.run("true"));
const resumed = await Sandbox.connect(sandbox.sandboxId);
assert.deepEqual((await resumed.commands.list()).map((command) => command.pid), [server.pid]);

// A fork and a snapshot have the running server, and outlive their source.
const [fork] = await resumed.fork();
const snapshot = await resumed.createSnapshot({ name: "serving" });
await fork.files.write("/www/index.html", "forked");
assert.equal((await visit(fork.getHost(8000), "/")).text, "forked");
assert.equal((await visit(resumed.getHost(8000), "/")).text, "first");
assert.ok(await resumed.kill());
await assert.rejects(Sandbox.connect(sandbox.sandboxId), SandboxNotFoundError);
const restored = await Sandbox.create(snapshot.snapshotId);
assert.equal((await visit(restored.getHost(8000), "/")).text, "first");
assert.ok(await Sandbox.deleteSnapshot(snapshot.snapshotId));

await Promise.all([fork.setTimeout(1000), restored.kill()]);
await eventually(async () => !(await fork.isRunning()));

const debian = await Sandbox.create("debian-dev", { allowInternetAccess: false });
for (const part of ["./commands.js", "./files.js"]) {
  await (await import(part)).default(debian);
}
await debian.kill();
