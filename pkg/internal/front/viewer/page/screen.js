// LiveScreen shows one VM's screen on a canvas and, once it has been handed
// control, passes on the keyboard and the pointer.
class LiveScreen {
  #canvas;
  #socket;
  #listeners = new AbortController();
  #painting = Promise.resolve();
  #inControl = false;
  #loneModifier = "";
  #wheel = 0;

  // on has the callbacks picture(), control(held), error(problem) and close().
  constructor(canvas, address, on) {
    this.#canvas = canvas;
    this.#socket = new WebSocket(address);
    this.#socket.binaryType = "arraybuffer";
    this.#listen(this.#socket, "close", () => on.close());
    this.#listen(this.#socket, "message", ({ data }) => {
      if (typeof data !== "string") {
        this.#painting = this.#painting.then(() => this.#paint(data, on));
        return;
      }
      const notice = JSON.parse(data);
      this.#inControl = notice.in_control;
      on.control(notice.in_control);
      if (notice.error) on.error(notice.error);
    });

    this.#capture("keydown", (event) => this.#keyDown(event));
    this.#capture("keyup", (event) => this.#keyUp(event));
    this.#capture("wheel", (event) => this.#scroll(event));
    this.#capture("contextmenu", () => {});
    this.#capture("pointerdown", (event) => {
      canvas.focus();
      canvas.setPointerCapture(event.pointerId);
      this.#loneModifier = "";
    });
    for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
      // Browsers number the right button 2 and the middle one 4; VNC the other way.
      this.#capture(type, (event) => this.#point(event, (event.buttons & 1) | ((event.buttons & 4) >> 1) | ((event.buttons & 2) << 1)));
    }
  }

  send(request) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(request));
  }

  close() {
    this.#listeners.abort();
    this.#socket.close();
  }

  #listen(target, type, listener) {
    target.addEventListener(type, listener, { signal: this.#listeners.signal, passive: false });
  }

  #capture(type, listener) {
    this.#listen(this.#canvas, type, (event) => {
      if (!this.#inControl) return;
      event.preventDefault();
      listener(event);
    });
  }

  async #paint(patch, on) {
    const header = new DataView(patch);
    const [width, height, x, y] = [0, 2, 4, 6].map((offset) => header.getUint16(offset));
    const picture = await createImageBitmap(new Blob([new Uint8Array(patch, 8)]));
    if (!this.#listeners.signal.aborted) {
      if (this.#canvas.width !== width || this.#canvas.height !== height) Object.assign(this.#canvas, { width, height });
      this.#canvas.getContext("2d").drawImage(picture, x, y);
      on.picture();
    }
    picture.close();
  }

  // Characters are sent as such, so any layout here suits the guest's US one.
  #keyDown(event) {
    const { key, code } = event;
    if (["Control", "Alt", "Meta", "Shift"].includes(key)) {
      this.#loneModifier = heldKeys(event).length === 1 ? key : "";
      return;
    }
    this.#loneModifier = "";
    if (["AltGraph", "CapsLock", "NumLock", "Dead", "Process", "Unidentified"].includes(key)) return;
    const isShortcut = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (key.length === 1 && !isShortcut) {
      this.send({ text: key });
      return;
    }
    // With Option, or in another script, only the key's place says which letter is meant.
    const name = key === " " ? "space" : /^[!-~]+$/.test(key) ? key : code.replace(/^(Key|Digit)/, "");
    this.send({ keys: [...heldKeys(event), name].join("+") });
  }

  #keyUp({ key }) {
    if (key === this.#loneModifier) this.send({ keys: key });
    this.#loneModifier = "";
  }

  #point(event, buttons) {
    const box = this.#canvas.getBoundingClientRect();
    const pixel = (offset, shown, size) => Math.min(size - 1, Math.max(0, Math.floor((offset * size) / shown)));
    const x = pixel(event.clientX - box.left, box.width, this.#canvas.width);
    const y = pixel(event.clientY - box.top, box.height, this.#canvas.height);
    this.send({ pointer: { x, y, buttons, keys: heldKeys(event).join("+") } });
  }

  #scroll(event) {
    const notch = 50, wheelUp = 8, wheelDown = 16;
    this.#wheel += event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * notch;
    if (Math.abs(this.#wheel) < notch) return;
    this.#point(event, this.#wheel < 0 ? wheelUp : wheelDown);
    this.#point(event, 0);
    this.#wheel = 0;
  }
}

function heldKeys(event) {
  return ["ctrl", "alt", "meta", "shift"].filter((name) => event[`${name}Key`]);
}

