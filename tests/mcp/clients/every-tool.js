// Calls every tool on real VMs, and fails when one is left out. It runs in an
// empty folder, with an empty registry at REGISTRY.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from './connect.js';

const { call, finish, refused, close, untried, steps } = await connect({ flags: ['--toolsets', 'all'] });
const name = 'web';
const expectState = async (state, tool, args) => assert.equal((await call(tool, { name, ...args })).state, state, tool);
const sh = async (command, vm = name) => (await call('vm_exec', { name: vm, command })).stdout;

async function lifeOfAVM() {
  const run = await call('vm_run', { command: 'uname -s; exit 7' });
  assert.deepEqual([run.stdout, run.exit_code], ['Linux\n', 7]);
  await expectState('stopped', 'vm_create');
  await expectState('running', 'vm_start');
  await sh('echo kept > /note');
  assert.notEqual((await call('vm_logs', { name })).text, '');
  await expectState('running', 'vm_info', { exec: 'test -e /note' });
  assert.ok((await call('vm_stats', { names: [name] })).vms[0].memory_used_bytes > 0);
  await expectState('stopped', 'vm_stop');
  await call('vm_clone', { source: name, name: 'copy', start: true });
  assert.equal(await sh('cat /note', 'copy'), 'kept\n');
  await call('vm_delete', { name: 'copy', confirm: true, force: true });
  assert.deepEqual((await call('vm_list')).vms.map((vm) => vm.name), [name]);
}

async function matrix() {
  const { runs } = await call('vm_matrix', { images: ['default', 'absent:1'], command: 'true' });
  assert.equal(runs[0].result.exit_code, 0);
  assert.match(runs[1].error, /^not_found/);
}

async function trash() {
  await call('vm_recover', { name: 'copy' });
  await call('vm_delete', { name: 'copy', confirm: true });
  assert.equal((await call('vm_purge', { confirm: true })).vms.length, 1);
}

async function withoutAMac() {
  await call('vm_prep', { name });
  await refused('unsupported', 'vm_autologin', { name });
}

async function power() {
  await call('vm_configure', { name, display: '800x600' });
  await expectState('running', 'vm_restart');
  await expectState('paused', 'vm_pause');
  await expectState('running', 'vm_resume');
  assert.ok((await call('vm_forward', { name, guest_port: 80 })).host_port > 0);
  assert.equal((await call('vm_info', { name })).forwards.length, 1);
}

async function jobs() {
  const echo = await call('vm_exec', { name, command: 'cat', background: true });
  await call('job_input', { job: echo.job, stdin: 'hello', eof: true });
  assert.equal((await finish(echo)).stdout, 'hello');
  const endless = await call('vm_exec', { name, command: 'sleep 1000', background: true });
  assert.equal((await call('job_list', { running: true })).jobs[0].job, endless.job);
  assert.equal((await call('job_cancel', { job: endless.job })).state, 'cancelled');
}

async function files() {
  const path = '/work/a.txt';
  await call('file_write', { name, path, content: 'one\ntwo\n' });
  await call('file_edit', { name, path, old_text: 'two', new_text: 'three' });
  assert.equal((await call('file_read', { name, path })).content, 'one\nthree\n');
  assert.match(JSON.stringify(await call('file_list', { name, path: '/work' })), /a\.txt/);
  assert.match(JSON.stringify(await call('file_search', { name, path: '/work', pattern: 'thr' })), /three/);
  await call('file_copy', { name, direction: 'out', guest_path: path, host_path: 'a.txt' });
  assert.equal(readFileSync('a.txt', 'utf8'), 'one\nthree\n');
  await call('file_delete', { name, path });
}

async function desktop() {
  assert.match((await call('vm_screenshot', { name })).image.mimeType, /^image\//);
  assert.ok((await call('vm_input', { name, actions: [{ type: 'click', x: 10, y: 10 }], screenshot: true, settle_ms: 0 })).image);
  assert.match((await call('vm_view', { name })).url, /^http:/);
  await call('vm_view', { stop: true });
}

async function snapshots() {
  await call('vm_snapshot', { name, snapshot: 'first' });
  await sh('rm /note');
  await call('snapshot_rename', { name, snapshot: 'first', new_name: 'good' });
  assert.equal((await call('snapshot_list', { name })).snapshots[0].snapshot, 'good');
  await call('vm_revert', { name });
  assert.equal(await sh('cat /note'), 'kept\n');
  await call('snapshot_delete', { name, snapshot: 'good' });
  await expectState('suspended', 'vm_suspend');
}

async function images() {
  const reference = `${process.env.REGISTRY}/tiny:1`;
  writeFileSync('hello', 'hello');
  execFileSync('tar', ['-cf', 'root.tar', 'hello']);
  await call('image_import', { image: 'tiny', path: 'root.tar' });
  await call('image_push', { image: 'tiny', reference });
  await call('image_pull', { reference });
  await call('image_commit', { name, image: 'committed' });
  assert.equal((await call('image_list')).images.length, 4);
  await call('image_tag', { image: 'committed', new_image: 'committed:1' });
  assert.deepEqual((await call('image_inspect', { image: 'committed' })).other_names, ['committed:1']);
  await call('image_delete', { image: 'tiny', confirm: true });
  assert.equal((await call('image_prune', { dry_run: true })).images.length, 1);
  const built = await call('image_build', { image: 'built', dockerfile_text: 'FROM committed\nENV A=b' });
  assert.equal(built.steps.length, 2);
  await call('volume_create', { volume: 'data', size_mb: 256 });
  assert.equal((await call('volume_list')).volumes[0].size_mb, 256);
  await call('volume_delete', { volume: 'data', purge: true });
  await call('vm_export', { name, path: 'web.mirage' });
  await expectState('stopped', 'vm_import', { name: 'imported', path: 'web.mirage' });
}

async function workspace() {
  mkdirSync('project');
  writeFileSync('project/a', 'old\n');
  await call('vm_create', { name: 'task', image: name, workspace: 'project', start: true });
  await sh('echo new > a', 'task');
  assert.match((await call('vm_diff', { name: 'task' })).patch, /^\+new$/m);
  await call('vm_apply', { name: 'task' });
  assert.equal(readFileSync('project/a', 'utf8'), 'new\n');
  writeFileSync('project/b', 'later\n');
  assert.equal((await call('vm_sync', { name: 'task' })).files[0].path, 'b');
  await call('vm_delete', { name: 'task', confirm: true, force: true, purge: true });
}

async function host() {
  assert.equal((await call('host_info')).accelerator, process.env.MIRAGE_ACCEL === 'tcg' ? 'tcg' : 'kvm');
  assert.ok((await call('host_usage')).total_bytes > 0);
  await call('host_prune', { all: true });
  await call('config_set', { key: 'trash_retention', value: '240h' });
  assert.equal((await call('config_get', { key: 'trash_retention' })).settings[0].value, '10d');
}

const parts = [lifeOfAVM, matrix, trash, withoutAMac, power, jobs, files, workspace, desktop, snapshots, images, host];
for (const part of parts) {
  await part();
}
assert.deepEqual([...untried], [], 'every tool needs a call in this file');
assert.ok(steps.length > 0, 'no progress was reported');
await close();
