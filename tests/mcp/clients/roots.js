// A client's roots give the default profile a folder only on stdio, and only if it has none.
import assert from 'node:assert/strict';
import { mkdirSync, realpathSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { connect } from './connect.js';

const home = realpathSync(process.env.HOME);
const [app, other] = [`${home}/my app`, `${home}/other`];
mkdirSync(app);
mkdirSync(other);

// writableWith returns the host folders of a client that offers these roots.
async function writableWith(folders, options) {
  const { call, refused, workspace, close } = await connect({
    ...options,
    roots: folders.map((folder) => ({ uri: pathToFileURL(folder).href })),
    onQuestion: () => ({ action: 'accept', content: { allow: true } }),
  });
  // The profile asks about this tool, so one call has both questions.
  await call('vm_list');
  const writable = (await workspace()).profile.host_folders_writable;
  // The archive is missing, but only a caller who may read the folder learns that.
  await refused(writable.includes(app) ? 'not_found' : 'denied', 'vm_import', { path: `${app}/absent.mirage` });
  await close();
  return writable;
}

const flags = ['--toolsets', 'all'];
if (process.env.MCP_URL) {
  assert.deepEqual(await writableWith([app]), []);
} else {
  assert.deepEqual(await writableWith([home, app, other], { flags, cwd: '/' }), [app]);
  assert.deepEqual(await writableWith([home, '/'], { flags, cwd: home }), []);
  assert.deepEqual(await writableWith([app], { flags, cwd: other }), [other]);
  assert.deepEqual(await writableWith([app], { flags: [...flags, '--dir', '~/other'], cwd: '/' }), [other]);
}
