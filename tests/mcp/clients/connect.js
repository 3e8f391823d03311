// One face for the two generations of the official client. Both validate a
// result against the tool's output schema once they have listed the tools.
import assert from 'node:assert/strict';

const identity = { name: 'mirage-tests', version: '1' };

// Each generation gives a client, its transports, and the places where they differ.
const generations = {
  async '1.x'(capabilities) {
    const [{ Client }, { StdioClientTransport }, { StreamableHTTPClientTransport }, { ElicitRequestSchema, ListRootsRequestSchema }] = await Promise.all(
      ['client/index.js', 'client/stdio.js', 'client/streamableHttp.js', 'types.js'].map((path) => import(`@modelcontextprotocol/sdk/${path}`)),
    );
    const client = new Client(identity, { capabilities });
    return {
      client, StdioClientTransport, StreamableHTTPClientTransport,
      elicitation: ElicitRequestSchema,
      listRoots: ListRootsRequestSchema,
      callTool: (params, options) => client.callTool(params, undefined, options),
    };
  },
  async '2.x'(capabilities) {
    const { Client, StreamableHTTPClientTransport } = await import('@modelcontextprotocol/client');
    const { StdioClientTransport } = await import('@modelcontextprotocol/client/stdio');
    const client = new Client(identity, { capabilities, versionNegotiation: { mode: { pin: '2026-07-28' } } });
    return {
      client, StdioClientTransport, StreamableHTTPClientTransport,
      elicitation: 'elicitation/create',
      listRoots: 'roots/list',
      callTool: (params, options) => client.callTool(params, options),
    };
  },
};

// connect reaches the server at MCP_URL, or starts MIRAGE with the given flags in cwd.
export async function connect({ flags = [], cwd, onQuestion, roots } = {}) {
  const { env } = process;
  const capabilities = {};
  if (onQuestion) capabilities.elicitation = { form: {} };
  if (roots) capabilities.roots = {};
  const sdk = await generations[env.CLIENT](capabilities);
  const { client } = sdk;
  if (onQuestion) client.setRequestHandler(sdk.elicitation, (request) => onQuestion(request.params));
  if (roots) client.setRequestHandler(sdk.listRoots, () => ({ roots }));
  await client.connect(env.MCP_URL
    ? new sdk.StreamableHTTPClientTransport(new URL(env.MCP_URL), { requestInit: { headers: { Authorization: `Bearer ${env.MCP_TOKEN}` } } })
    : new sdk.StdioClientTransport({ command: env.MIRAGE, args: ['mcp', ...flags], env, cwd }));
  const faults = [];
  client.onerror = (error) => faults.push(error);
  const { tools } = await client.listTools();
  const untried = new Set(tools.map((tool) => tool.name));
  const steps = [];

  const attempt = (name, args) => sdk.callTool({ name, arguments: args }, { timeout: 300_000, onprogress: ({ message }) => steps.push(message) });

  // call returns the result of a call that must succeed, and waits if it became a job.
  async function call(name, args = {}) {
    const reply = await attempt(name, args);
    assert.ok(!reply.isError, `${name}: ${reply.content[0].text}`);
    untried.delete(name);
    const result = JSON.parse(reply.content[0].text);
    const image = reply.content.find((content) => content.type === 'image');
    if (image) return { ...result, image };
    if (tools.find((tool) => tool.name === name).outputSchema) assert.deepEqual(reply.structuredContent, result);
    if (!result.running || args.background || name.startsWith('job_')) return result;
    const job = await finish(result);
    return { ...job.result, stdout: job.stdout, stderr: job.stderr };
  }

  async function finish({ job }) {
    for (;;) {
      const state = await call('job_get', { job, wait_s: 45 });
      assert.notEqual(state.state, 'failed', state.error);
      if (!state.running) return state;
    }
  }

  async function refused(code, name, args) {
    const reply = await attempt(name, args);
    assert.ok(reply.isError && reply.content[0].text.startsWith(`${code}: `), `${name}: ${reply.content[0].text}`);
    if (code === 'unsupported') untried.delete(name);
  }

  async function workspace() {
    const { contents } = await client.readResource({ uri: 'mirage://workspace' });
    return JSON.parse(contents[0].text);
  }

  async function close() {
    // The protocol lets progress arrive just after its result.
    const real = faults.filter((fault) => !/progress notification for an unknown token/.test(fault.message));
    await client.close();
    assert.deepEqual(real, []);
  }

  return { call, finish, refused, workspace, close, untried, steps };
}
