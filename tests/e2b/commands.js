// Checks commands and terminals on a sandbox that has Debian's bash, and leaves none running.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { CommandExitError, TimeoutError } from "e2b";

export default async function (sandbox) {
  await Promise.all([foreground, input, background, timeout, terminal].map((check) => check(sandbox)));
  await eventually(async () => (await sandbox.commands.list()).length === 0);
}

async function eventually(holds) {
  while (!(await holds())) {
    await sleep(20);
  }
}

async function foreground({ commands }) {
  const options = { envs: { WORD: "a=b é" }, cwd: "/tmp", user: "nobody" };
  const result = await commands.run('cat; echo "$0 $WORD $PWD $(id -un)"', options);
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, "/bin/bash a=b é /tmp nobody\n", ""]);

  const failure = await commands.run("echo oops >&2; exit 3").catch((error) => error);
  assert.ok(failure instanceof CommandExitError, failure);
  assert.deepEqual([failure.exitCode, failure.error, failure.stderr], [3, "exit status 3", "oops\n"]);

  await assert.rejects(commands.run("true", { cwd: "/nowhere" }), /does not exist/);
}

async function input({ commands }) {
  const dump = await commands.run("od -An -tx1", { background: true, stdin: true });
  await dump.sendStdin(new Uint8Array([0, 255]));
  await dump.sendStdin("a\n");
  await dump.closeStdin();
  assert.equal((await dump.wait()).stdout, " 00 ff 61 0a\n");
}

async function background({ commands }) {
  const line = "read word; echo $$ $word; sleep 600";
  const first = await commands.run(line, { background: true, stdin: true, timeoutMs: 0, envs: { A: "1" } });
  await first.disconnect();
  const listed = (await commands.list()).find((process) => process.pid === first.pid);
  assert.deepEqual([listed.cmd, listed.args, listed.envs], ["/bin/bash", ["-l", "-c", line], { A: "1" }]);

  const second = await commands.connect(first.pid);
  await second.sendStdin("again\n");
  await eventually(() => second.stdout.endsWith("\n"));
  assert.equal(second.stdout, `${first.pid} again\n`);

  assert.equal(await second.kill(), true);
  await assert.rejects(second.wait(), /signal: killed/);
  await assert.rejects(commands.run(`kill -0 ${first.pid}`), CommandExitError);
  assert.equal(await commands.kill(first.pid), false);
  await assert.rejects(commands.connect(first.pid), /no process/);
}

// The empty list at the end shows that the command is killed too.
async function timeout({ commands }) {
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 1000 }), TimeoutError);
}

async function terminal({ pty }) {
  let screen = "";
  const decoder = new TextDecoder();
  const onData = (data) => (screen += decoder.decode(data, { stream: true }));
  const shell = await pty.create({ cols: 90, rows: 30, onData });
  const type = (text) => pty.sendInput(shell.pid, new TextEncoder().encode(text));

  await type("echo size $(stty size) pid $$ $TERM\n");
  await eventually(() => /size \d.*\n/.test(screen));
  assert.ok(screen.includes(`size 30 90 pid ${shell.pid} xterm-256color`), screen);

  await shell.disconnect();
  screen = "";
  const again = await pty.connect(shell.pid, { onData });
  await pty.resize(shell.pid, { cols: 120, rows: 40 });
  await type("echo size $(stty size); exit\n");
  assert.equal((await again.wait()).exitCode, 0);
  assert.ok(screen.includes("size 40 120"), screen);
}
