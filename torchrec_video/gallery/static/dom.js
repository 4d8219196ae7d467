// Users' text reaches the page only as text nodes and properties, never as HTML.

const $ = (id) => document.getElementById(id);
const setup = JSON.parse($("setup").textContent);
const isServed = !setup.clips;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child != null));
  return node;
}

function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A sentence that has what to type in backticks.
const sentenceNodes = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Resolves on a media element's event, and rejects on its error.
function nextEvent(media, name) {
  return new Promise((done, fail) => {
    media.addEventListener(name, done, { once: true });
    media.addEventListener("error", fail, { once: true });
  });
}

// Without this a video keeps its connection, and a browser has only six for a server.
function release(video) {
  video.removeAttribute("src");
  video.load();
}

let toastTimer;
function toast(text) {
  setText($("toast"), text);
  $("toast").togglePopover(false);
  $("toast").showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").hidePopover(), 2000 + 60 * text.length);
}

// Runs the action for a key. The browser keeps its own shortcuts.
function onKey(event, actions) {
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  event.preventDefault();
  action(event);
}
