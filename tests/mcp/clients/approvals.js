// Under a profile that asks before config_set, a person's answer decides each call.
import assert from 'node:assert/strict';
import { connect } from './connect.js';

const questions = [];
const answers = [
  { action: 'accept', content: { allow: true } },
  { action: 'decline' },
  { action: 'cancel' },
  { action: 'accept', content: { allow: false } },
  // This is what a client sends when it accepts without asking anyone.
  { action: 'accept', content: {} },
];
const { call, refused, close } = await connect({
  flags: ['--toolsets', 'all'],
  onQuestion({ message, requestedSchema }) {
    assert.deepEqual(requestedSchema.required, ['allow']);
    questions.push(message);
    return answers.shift();
  },
});

await call('config_set', { key: 'spares.max', value: '5' });
await refused('denied', 'config_set', { key: 'spares.max', value: '5' });
await refused('denied', 'config_set', { key: 'spares.max', value: '6' });
await refused('denied', 'config_set', { key: 'spares.max', value: '7' });
await refused('approval_required', 'config_set', { key: 'spares.max', value: '8' });

assert.equal(questions.length, 5);
assert.match(questions[2], /config_set {"key":"spares.max","value":"6"}/);
assert.equal((await call('config_get', { key: 'spares.max' })).settings[0].value, '5');
await close();
