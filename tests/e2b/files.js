// Checks files and watching through E2B's SDK, in a Debian sandbox whose default user is root.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { FileNotFoundError, InvalidArgumentError } from 'e2b'

const top = '/srv/files'

export default async function (sandbox) {
  assert.equal(await sandbox.files.makeDir(top), true)
  assert.equal(await sandbox.files.makeDir(top), false)

  await writesAndReads(sandbox.files)
  await describes(sandbox)
  await movesAndRemoves(sandbox.files)
  await actsAsAUser(sandbox.files)
  await signsURLs(sandbox)
  await watches(sandbox.files)
}

async function writesAndReads(files) {
  const path = `${top}/made/for/it.txt`
  const written = await files.write(path, 'héllo')
  assert.deepEqual([written.name, written.path, written.type], ['it.txt', path, 'file'])
  assert.equal(await files.read(path), 'héllo')

  await files.write([
    { path: `${top}/several/empty`, data: '' },
    { path: `${top}/several/sub/b c`, data: 'second' },
  ])
  assert.equal(await files.read(`${top}/several/empty`), '')
  assert.equal(await files.read(`${top}/several/sub/b c`), 'second')

  const bytes = randomBytes(300_000)
  await files.write(`${top}/bytes`, new Blob([bytes]).stream(), { gzip: true })
  assert.ok(bytes.equals(await files.read(`${top}/bytes`, { format: 'bytes' })))

  await assert.rejects(files.read(`${top}/missing`), FileNotFoundError)
  await assert.rejects(files.read(top), InvalidArgumentError)
}

async function describes({ files, commands }) {
  await files.write(`${top}/tagged`, '1234', { metadata: { author: 'ann' } })
  const { modifiedTime, ...info } = await files.getInfo(`${top}/tagged`)
  assert.ok(modifiedTime.getUTCFullYear() > 2020)
  assert.deepEqual(info, {
    name: 'tagged',
    path: `${top}/tagged`,
    type: 'file',
    size: 4,
    mode: 0o644,
    permissions: '-rw-r--r--',
    owner: 'root',
    group: 'root',
    symlinkTarget: undefined,
    metadata: { author: 'ann' },
  })

  await commands.run(`ln -s several ${top}/link`)
  const link = await files.getInfo(`${top}/link`)
  assert.deepEqual([link.type, link.symlinkTarget], ['dir', `${top}/several`])

  const names = async (options) => (await files.list(`${top}/several`, options)).map((entry) => entry.name)
  assert.deepEqual(await names(), ['empty', 'sub'])
  assert.deepEqual(await names({ depth: 2 }), ['empty', 'sub', 'b c'])
}

async function movesAndRemoves(files) {
  // This folder is on another file system.
  const moved = await files.rename(`${top}/several`, '/dev/shm/several')
  assert.deepEqual([moved.path, moved.type], ['/dev/shm/several', 'dir'])
  assert.equal(await files.read('/dev/shm/several/sub/b c'), 'second')
  await assert.rejects(files.rename(`${top}/several`, `${top}/other`), FileNotFoundError)

  await files.remove('/dev/shm/several')
  assert.equal(await files.exists('/dev/shm/several'), false)
  await files.remove('/dev/shm/several')
}

async function actsAsAUser(files) {
  const user = 'www-data'
  const { path } = await files.write('site/index.html', 'hi', { user })
  assert.equal(path, '/var/www/site/index.html')
  for (const made of [path, '/var/www/site']) {
    const { owner, group } = await files.getInfo(made)
    assert.deepEqual([owner, group], [user, user])
  }
  await assert.rejects(files.exists('/', { user: 'nobody-here' }), /has no user/)
}

async function signsURLs(sandbox) {
  const form = new FormData()
  form.append('file', '<script></script>')
  const upload = await fetch(await sandbox.uploadUrl(`${top}/page.html`), { method: 'POST', body: form })
  assert.deepEqual(await upload.json(), [{ name: 'page.html', path: `${top}/page.html`, type: 'file' }])

  const download = await fetch(await sandbox.downloadUrl(`${top}/page.html`))
  assert.equal(download.headers.get('content-type'), 'application/octet-stream')
  assert.equal(await download.text(), '<script></script>')
}

async function watches(files) {
  const folder = `${top}/made`
  const seen = []
  let onEvent, onExit
  const removed = new Promise((resolve, reject) => {
    onEvent = (event) => {
      seen.push(event)
      if (event.type === 'remove') resolve()
    }
    onExit = reject
  })
  const watch = await files.watchDir(folder, onEvent, { recursive: true, includeEntry: true, onExit })
  await files.write(`${folder}/for/it.txt`, 'new')
  await files.makeDir(`${folder}/sub`)
  await files.rename(`${folder}/for/it.txt`, `${folder}/it.txt`)
  await files.remove(`${folder}/it.txt`)
  await removed
  await watch.stop()

  assert.deepEqual(
    seen.map((event) => `${event.type} ${event.name}`),
    ['write for/it.txt', 'create sub', 'rename for/it.txt', 'create it.txt', 'remove it.txt'],
  )
  assert.equal(seen[1].entry.path, `${folder}/sub`)
  await assert.rejects(files.watchDir(`${top}/missing`, () => {}), FileNotFoundError)
}
