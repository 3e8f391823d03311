// A program that uses Mirage through a generated client. It must both compile and run.
import createClient from "openapi-fetch";
import type { components, paths } from "./mirage.js";

declare const process: { argv: string[] };
const [baseUrl, token] = process.argv.slice(2);
const mirage = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

function expect<T>(what: string, got: T, want: T) {
  if (got !== want) throw new Error(`${what}: got ${got}, want ${want}`);
}

function succeeded<T>(answer: { data?: T; error?: components["schemas"]["Error"] }): T {
  if (answer.data === undefined) throw new Error(`the call failed: ${answer.error?.message}`);
  return answer.data;
}

// Arguments that have a default, such as timeout_s, can be left out.
const name = "dev";
succeeded(await mirage.POST("/v1/vm_create", { body: { name, start: true } }));
const done = succeeded(await mirage.POST("/v1/vm_exec", { body: { name, command: "uname; exit 3" } }));
// @ts-expect-error The answer may be a job, which has no exit code yet.
done.exit_code;
if ("running" in done) throw new Error("a quick command became a job");
const exitCode: number = done.exit_code;
expect("the exit code", exitCode, 3);
expect("the output", done.stdout, "Linux\n");

// @ts-expect-error The name is required.
const refused = await mirage.POST("/v1/vm_exec", { body: { command: "true" } });
expect("the error", refused.error?.code, "invalid_argument");
expect("its status", refused.response.status, 400);

// Files travel as plain bytes.
const params = { path: { name }, query: { path: "/tmp/bytes" } };
const bytes = Uint8Array.from({ length: 300_000 }, (_, i) => i % 251);
const written = await mirage.PUT("/v1/vms/{name}/files", { params, body: bytes, bodySerializer: (body) => body });
expect("the size", succeeded(written).size, bytes.length);
const read = succeeded(await mirage.GET("/v1/vms/{name}/files", { params, parseAs: "arrayBuffer" }));
expect("the content", new Uint8Array(read).join(), bytes.join());

// A job is followed as a stream, whose first output comes while the command still waits.
const command = "echo ready; read word; echo $word";
const started = await mirage.POST("/v1/vm_exec", { body: { name, command, background: true } });
expect("the status of a job", started.response.status, 202);
const pending = succeeded(started);
if (!("running" in pending)) throw new Error("a background command is no job");
const job: string = pending.job;

const stream = succeeded(
  await mirage.POST("/v1/{tool}", {
    params: { path: { tool: "job_get" } },
    headers: { Accept: "application/x-ndjson" },
    body: { job },
    parseAs: "stream",
  }),
);
let stdout = "";
let last: components["schemas"]["StreamOutput"] = {};
for await (last of lines(stream!)) {
  if (!last.stdout) continue;
  stdout += atob(last.stdout);
  if (stdout === "ready\n") succeeded(await mirage.POST("/v1/job_input", { body: { job, stdin: "go\n" } }));
}
expect("the streamed output", stdout, "ready\ngo\n");
expect("the job's exit code", last.result?.exit_code, 0);

succeeded(await mirage.POST("/v1/vm_delete", { body: { name, confirm: true, force: true } }));
const listed = succeeded(await mirage.POST("/v1/vm_list"));
expect("the VMs", "vms" in listed && listed.vms.length, 0);
// Every toolset has routes, and the token's profile decides.
expect("a tool outside the sandbox", (await mirage.POST("/v1/host_prune")).error?.code, "denied");
console.log("all is well");

async function* lines(body: ReadableStream<Uint8Array>): AsyncGenerator<components["schemas"]["StreamOutput"]> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const piece of body) {
    const whole = (rest + decoder.decode(piece, { stream: true })).split("\n");
    rest = whole.pop()!;
    yield* whole.map((line) => JSON.parse(line));
  }
}
