// The conformance runner imports fs.globSync, which came with Node 22, and uses it
// only for commands that these tests do not run. This lets it load on Node 20.
import fs from 'node:fs';
import { register } from 'node:module';
import { isMainThread } from 'node:worker_threads';

if (isMainThread && !fs.globSync) register(import.meta.url);

const withGlob = 'data:text/javascript,export * from "node:fs"; export { default } from "node:fs"; export const globSync = undefined;';

export function resolve(specifier, context, next) {
  return specifier === 'fs' && context.parentURL?.includes('/conformance/') ? { url: withGlob, shortCircuit: true } : next(specifier, context);
}
