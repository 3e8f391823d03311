// Under a profile that asks before config_set, a person's answer decides each call.
import assert from 'node:assert/strict';
import { connect } from './connect.js';

const questions = [];
const answers = ['accept', 'decline', 'cancel'];
const { call, refused, close } = await connect({
  flags: ['--toolsets', 'all'],
  onQuestion({ message }) {
    questions.push(message);
    return { action: answers.shift(), content: {} };
  },
});

await call('config_set', { key: 'spares.max', value: '5' });
await refused('denied', 'config_set', { key: 'spares.max', value: '5' });
await refused('denied', 'config_set', { key: 'spares.max', value: '6' });

assert.equal(questions.length, 3);
assert.match(questions[2], /config_set {"key":"spares.max","value":"6"}/);
assert.equal((await call('config_get', { key: 'spares.max' })).settings[0].value, '5');
await close();
