// Shows the state that the server sends. The user's text only ever becomes text nodes.
"use strict";

const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
const $ = (selector) => document.querySelector(selector);
let state = null;
let chosen = []; // for each concept on show: a position, null for "cannot tell", or undefined
let busy = false;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function exchange(address, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(address, options).catch(() => {
    throw new Error("longway teach has stopped. Your earlier answers are saved.");
  });
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.error || "That failed. The terminal may say why.");
  return content;
}

async function send(action, more = {}) {
  if (busy) return;
  busy = true;
  document.body.classList.add("busy");
  const slow = setTimeout(() => ($("#working").hidden = false), 3000);
  $("#error").hidden = true;
  try {
    state = await exchange(action || "state", action && { turn: state.turn, ...more });
  } catch (error) {
    Object.assign($("#error"), { textContent: error.message, hidden: false });
    state = await exchange("state").catch(() => state);
  }
  clearTimeout(slow);
  $("#working").hidden = true;
  chosen = [];
  if (state) render();
  document.body.classList.remove("busy");
  busy = false;
}

// Values that are single characters, such as digits, are their own keys.
function keysOf(values) {
  const own = values.map((value) => value.toLowerCase());
  const usable = own.every((key) => key.length === 1 && KEYS.includes(key));
  return usable && new Set(own).size === own.length ? own : [...KEYS].slice(0, values.length);
}

function currentConcept() {
  return state.question.concepts.findIndex((_, index) => chosen[index] === undefined);
}

function choose(index, position) {
  if (busy) return;
  chosen[index] = position;
  renderChoices();
  if (currentConcept() < 0) send("answer", { positions: chosen });
}

function undo() {
  if (busy) return;
  if (chosen.length) {
    do chosen.pop();
    while (chosen.length && chosen.at(-1) === undefined);
    renderChoices();
  } else if (state.can_undo) {
    send("undo");
  }
}

function small(input) {
  if (input.medium === "words") {
    return element("span", { title: input.caption }, input.text || input.caption);
  }
  const media = { src: input.address, title: input.caption };
  if (input.medium === "picture") return element("img", { ...media, alt: input.caption });
  return element("audio", { ...media, controls: true, preload: "none", ariaLabel: input.caption });
}

function large(input) {
  if (input.medium === "picture") return small(input);
  if (input.medium === "sound") return Object.assign(small(input), { autoplay: true });
  if (!input.features) return element("blockquote", { dir: "auto" }, input.text ?? "");
  const row = (cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  return element("div", { className: "features" }, element("table", {}, ...input.features.map(row)));
}

function choices(concept, index) {
  const keys = keysOf(concept.values);
  const button = (text, key, position) => {
    const hint = key && key !== text ? [" ", element("kbd", { ariaHidden: "true" }, key)] : [];
    const properties = {
      onclick: () => choose(index, position),
      ariaPressed: String(chosen[index] === position),
    };
    return element("button", properties, text, ...hint);
  };
  const name = concept.type ? `${concept.type} (${concept.name})` : concept.name;
  const again = `You said ${concept.earlier}, which goes against the rest. Please look again.`;
  return element(
    "fieldset",
    { className: index === currentConcept() ? "current" : "" },
    element("legend", {}, name),
    ...(concept.earlier === null ? [] : [element("p", { className: "again" }, again)]),
    ...concept.values.map((value, position) => button(value, keys[position], position)),
    button("cannot tell", "?", null),
  );
}

function renderChoices() {
  const purpose = state.confirming ? "To make sure: what" : "What";
  const title = element("h2", {}, `${purpose} does this input show?`);
  $("#choices").replaceChildren(title, ...state.question.concepts.map(choices));
  $("fieldset.current")?.scrollIntoView({ block: "nearest" });
  $("#undo").disabled = !state.can_undo && !chosen.length;
}

function renderQuestion({ input, look_alikes }) {
  const hint = input.medium === "sound" ? [". Play again: ", element("kbd", {}, "Space")] : [];
  $("#shown").replaceChildren(large(input), element("figcaption", {}, input.caption, ...hint));
  $("#alike").hidden = !look_alikes.length;
  $("#alike .inputs").replaceChildren(...look_alikes.map(small));
  renderChoices();
}

function renderEnding() {
  $("#findings").className = state.verified ? "verified" : "";
  $("#findings h2").textContent = state.more ? "Some questions are still open" : "No question is open";
  $("#sentences").replaceChildren(
    ...state.sentences.map((text) => element("p", {}, text)),
    ...state.warnings.map((text) => element("p", { className: "warning" }, text)),
  );
  $("#check").textContent = `Spot check ${state.check_size} random inputs`;
  $("#resume").hidden = !state.more;
  $("#folder").textContent = state.folder;
  const shelves = state.gallery.flatMap(({ concept, value, inputs }, index) => {
    const first = state.gallery[index - 1]?.concept !== concept;
    const shown = inputs.length ? inputs.map(small) : ["none"];
    const line = [element("strong", {}, value), element("div", { className: "inputs" }, ...shown)];
    const shelf = element("div", { className: "shelf" }, ...line);
    return first ? [element("h3", {}, concept), shelf] : [shelf];
  });
  $("#gallery").replaceChildren(...shelves);
}

function render() {
  $("#progress").textContent = state.check
    ? `Spot check: input ${state.check.number} of ${state.check.of}`
    : `Readings left: ${state.readings} · Inputs answered: ${state.answered}`;
  $("#undo").disabled = !state.can_undo;
  $("#finish").hidden = $("#question").hidden = !state.question;
  $("#ending").hidden = Boolean(state.question);
  if (state.question) renderQuestion(state.question);
  else renderEnding();
}

document.addEventListener("keydown", (event) => {
  if (!state || busy || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Backspace") return undo();
  if (!state.question) return;
  const sound = $("#shown audio");
  if (event.key === " " && sound && event.target === document.body) {
    event.preventDefault();
    sound.currentTime = 0;
    return sound.play();
  }
  const index = currentConcept();
  const position = keysOf(state.question.concepts[index].values).indexOf(event.key.toLowerCase());
  if (event.key === "?" || position >= 0) {
    event.preventDefault();
    choose(index, position >= 0 ? position : null);
  }
});
$("#undo").onclick = undo;
for (const action of ["finish", "resume", "check"]) $(`#${action}`).onclick = () => send(action);
send();
