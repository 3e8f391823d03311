// The page around the screen. Names and logs come from users and guests, so they
// are only ever set as text.
const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ token, ...query })}`;
const about = (vm, what, query) => address(`/vms/${encodeURIComponent(vm.name)}/${what}`, query);
const explain = (problem) => [problem.message, problem.hint].filter(Boolean).join("\n");
const hasScreen = (vm) => Boolean(vm?.display) && ["starting", "running", "paused"].includes(vm.state);

const maxLogLength = 200_000;
const thumbnailAge = 5000;

const rows = new Map();
let vms = [];
let selected = null;
let live = null;
let log = { source: "console", cursor: 0 };
let toastTimer = 0;
// A refusal holds while the page reconnects by itself, and until a person asks for the screen.
let askedFor = true;

async function get(url) {
  const response = await fetch(url).catch(() => {
    throw { message: "The viewer has stopped.", hint: "Run “mirage view” for a new address." };
  });
  const body = await response.json();
  if (!response.ok) throw body;
  return body;
}

function showState(element, state = "") {
  element.textContent = element.dataset.state = state;
}

function showList() {
  const filter = $("filter").value.trim().toLowerCase();
  for (const [name, row] of rows) {
    if (vms.some((vm) => vm.name === name)) continue;
    row.remove();
    rows.delete(name);
  }
  vms.forEach((vm, index) => {
    const row = rows.get(vm.name) ?? newRow(vm);
    if ($("vms").children[index] !== row) $("vms").insertBefore(row, $("vms").children[index] ?? null);
    row.hidden = !vm.name.toLowerCase().includes(filter);
    row.querySelector("a").ariaCurrent = String(vm.name === selected?.name);
    showState(row.querySelector(".state"), vm.state);
    showThumbnail(vm, row);
  });
  $("tally").textContent = `${vms.filter((vm) => vm.state === "running").length} of ${vms.length} running`;
}

function newRow(vm) {
  const row = $("vm").content.firstElementChild.cloneNode(true);
  const image = row.querySelector("img");
  row.querySelector("a").href = `#${vm.name}`;
  row.querySelector("b").textContent = vm.name;
  image.onload = () => (image.hidden = false);
  image.onerror = () => (image.hidden = true);
  rows.set(vm.name, row);
  return row;
}

function showThumbnail(vm, row) {
  const image = row.querySelector("img");
  if (!hasScreen(vm)) {
    image.hidden = true;
    return;
  }
  const { top, bottom } = row.getBoundingClientRect();
  const url = about(vm, "thumbnail", { t: Math.floor(Date.now() / thumbnailAge) });
  if (bottom > 0 && top < innerHeight && image.complete && image.getAttribute("src") !== url) image.src = url;
}

function select() {
  const wanted = location.hash.slice(1);
  const vm = (wanted ? vms.find(({ name }) => name === wanted) : (vms.find(hasScreen) ?? vms[0])) ?? null;
  const changed = vm?.name !== selected?.name || vm?.id !== selected?.id;
  selected = vm;
  if (changed) {
    if (vm) history.replaceState(null, "", `#${vm.name}`);
    disconnect();
    $("placeholder").textContent = "Connecting…";
    $("ask-again").hidden = true;
    $("snapshots").replaceChildren();
    chooseLog(log.source);
  }
  document.title = vm ? `${vm.name} · Mirage` : "Mirage";
  $("name").textContent = vm?.name ?? "";
  $("facts").textContent = vm ? describe(vm) : "";
  showState($("state"), vm?.state);
  showList();
  showScreen();
}

function describe({ source, arch, cpus, memory_mb: memory, display }) {
  return [
    source,
    arch,
    cpus && (cpus === 1 ? "1 CPU" : `${cpus} CPUs`),
    memory && (memory % 1024 ? `${memory} MiB` : `${memory / 1024} GiB`),
    display && `${display.width} × ${display.height}`,
  ].filter(Boolean).join("  ·  ");
}

function whyNoScreen(vm) {
  if (!vm) return vms.length ? "Pick a VM from the list." : "There are no VMs yet.\nMake one with “mirage create desk --display 1280x800 --start”.";
  if (!vm.display) return `${vm.name} has no display.\nGive it one with “mirage set ${vm.name} --display 1280x800”, then restart it.`;
  return `${vm.name} is ${vm.state}.\nStart it with “mirage start ${vm.name}”.`;
}

// A hidden tab lets go of the screen, so that the VM can count as idle.
function showScreen() {
  if (!hasScreen(selected) || document.hidden) {
    disconnect();
    $("ask-again").hidden = true;
    $("placeholder").textContent = hasScreen(selected) ? "" : whyNoScreen(selected);
    return;
  }
  if (live) return;
  live = new LiveScreen($("screen"), `ws://${location.host}${about(selected, "screen", askedFor ? { ask: 1 } : {})}`, {
    picture: () => setLive(true),
    control: setControl,
    error: (problem) => ($("screen").hidden ? showRefusal(problem) : toast(explain(problem))),
    close: disconnect,
  });
  askedFor = false;
}

function showRefusal(problem) {
  $("placeholder").textContent = explain(problem);
  $("ask-again").hidden = problem.code !== "denied";
}

function askAgain() {
  askedFor = true;
  $("ask-again").hidden = true;
  disconnect();
  showScreen();
}

function disconnect() {
  live?.close();
  live = null;
  setLive(false);
  setControl(false);
}

function setLive(isLive) {
  document.body.classList.toggle("live", isLive);
  $("screen").hidden = !isLive;
  $("placeholder").hidden = isLive;
  if (isLive) $("ask-again").hidden = true;
}

function setControl(held) {
  document.body.classList.toggle("controlling", held);
  $("take-over").ariaPressed = String(held);
  $("take-over").textContent = held ? "Hand back" : "Take over";
  if (held) $("screen").focus();
}

function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 6000);
}

function chooseLog(source) {
  log = { source, cursor: 0 };
  $("log").textContent = "";
  for (const tab of $("sources").children) tab.ariaSelected = String(tab.value === source);
}

async function followLog(vm) {
  const asked = log, { cursor } = log, pane = $("log");
  try {
    const page = await get(about(vm, `logs/${log.source}`, { cursor }));
    if (log !== asked || log.cursor !== cursor || !page.text) return;
    const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 20;
    const text = log.source === "console" ? page.text : page.text.replace(/^\{.*\}$/gm, readable);
    pane.textContent = ((cursor ? pane.textContent : "") + text).slice(-maxLogLength);
    log.cursor = page.cursor;
    if (atEnd) pane.scrollTop = pane.scrollHeight;
  } catch (problem) {
    if (log === asked && !cursor) pane.textContent = explain(problem);
  }
}

// readable turns a line of JSON into the time, the message and the other fields.
function readable(line) {
  try {
    const { ts: time, level, msg, ...fields } = JSON.parse(line);
    const details = Object.entries(fields).map(([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`);
    return [new Date(time).toLocaleTimeString("en-GB"), level === "info" ? "" : level, msg, ...details].filter(Boolean).join("  ");
  } catch {
    return line;
  }
}

async function showSnapshots(vm) {
  const item = (title, detail) => {
    const element = Object.assign(document.createElement("li"), { textContent: title });
    element.append(Object.assign(document.createElement("small"), { textContent: detail }));
    return element;
  };
  const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const items = await get(about(vm, "snapshots")).then(
    (snapshots) => (snapshots ?? []).reverse().map((s) => item(s.name, `${when(s.created)} · ${s.memory ? "with memory" : "disk only"}`)),
    (problem) => [item("", problem.message)],
  );
  const unchanged = items.map((element) => element.textContent).join("") === $("snapshots").textContent;
  if (vm.name === selected?.name && !unchanged) $("snapshots").replaceChildren(...items);
}

async function refresh() {
  try {
    vms = (await get(address("/vms"))) ?? [];
  } catch (problem) {
    disconnect();
    $("placeholder").textContent = explain(problem);
    return;
  }
  if (document.hidden) return;
  select();
  if (selected) await Promise.all([followLog(selected), showSnapshots(selected)]);
}

function sendAndFocus(request) {
  live?.send(request);
  $("screen").focus();
}

$("ask-again").onclick = askAgain;
$("filter").oninput = showList;
$("take-over").onclick = () => live?.send({ take_over: $("take-over").ariaPressed !== "true" });
$("three-keys").onclick = () => sendAndFocus({ keys: "ctrl+alt+delete" });
$("enlarge").onclick = () => $("stage").requestFullscreen().then(() => $("screen").focus());
$("type").onclick = () => {
  $("typing").returnValue = "";
  $("typing").showModal();
};
$("typing").onclose = () => {
  if ($("typing").returnValue && $("text").value) sendAndFocus({ text: $("text").value });
  $("text").value = "";
};
for (const tab of $("sources").children) {
  tab.onclick = () => {
    chooseLog(tab.value);
    refresh();
  };
}
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", showScreen);

chooseLog(log.source);
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
