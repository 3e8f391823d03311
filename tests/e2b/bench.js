// For each template that it reads on a line, prints the milliseconds from Sandbox.create to the
// end of a first command.
import { createInterface } from "node:readline";
import { Sandbox } from "e2b";

for await (const template of createInterface({ input: process.stdin })) {
  const began = performance.now();
  const sandbox = await Sandbox.create(template, { allowInternetAccess: false });
  await sandbox.commands.run("true");
  const took = performance.now() - began;
  await sandbox.kill();
  console.log(took);
}
