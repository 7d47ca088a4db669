// Drawing: the cards, the enlarged picture, the tree of filters and the bars. Names are only ever set as text.
const UNKNOWN = -1; // the filter for cards with no answer
const view = { shown: [], current: null, anchor: null, selected: new Set(), scope: ROOT, alone: new Set() };
const pictures = [...byId("pictures").children];
const share = (value) => `${Math.round(100 * value)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const nameOf = (node) => data.names[node] || "unknown";
const filedUnder = (card) => (data.audit ? card.label : card.node);
const targets = () => (view.selected.size && !byId("viewer").open ? [...view.selected] : [view.current].filter(Boolean));
const isAlone = (card) => decisionOf(card)?.alone ?? view.alone.has(card);

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

const pictureUrl = (picture) => `data:image/webp;base64,${pictures[picture].textContent}`;

const fileUrl = (path) => `file://${path.replace(/[%#?]/g, encodeURIComponent)}`;

function addPicture(parent, picture, alt = "") {
  return Object.assign(add(parent, "img"), { src: pictureUrl(picture), alt, decoding: "async", draggable: false });
}

function addPath(parent, path) {
  if (path.length > 1) add(parent, "span", "note", `${pathText(path.slice(0, -1))} › `);
  add(parent, "b", "", path.at(-1));
}

// Up to four training pictures of a node. A group takes them from its children in turn.
const nodeToExamples = new Map();
function examplesOf(node) {
  if (!nodeToExamples.has(node)) {
    const lists = [data.examples[node] ?? [], ...children[node].map(examplesOf)];
    const inTurn = [0, 1, 2, 3].flatMap((turn) => lists.flatMap((list) => list.slice(turn, turn + 1)));
    nodeToExamples.set(node, inTurn.slice(0, 4));
  }
  return nodeToExamples.get(node);
}

function decisionText(card) {
  const decision = decisionOf(card);
  return decision.path ? `✓ ${decision.path.at(-1)}` : "Skipped";
}

// The line under a card's name: what else the reviewer should know at a glance.
function secondLine(card) {
  const path = decisionOf(card)?.path, before = filedUnder(card);
  if (path) return pathKey(path) === pathKey(paths[before]) ? pathText(path.slice(0, -1)) : `was ${nameOf(before)}`;
  if (data.audit) return `labelled ${nameOf(card.label)}`;
  const [best, probability] = card.guesses[0];
  if (best !== card.node) return `perhaps ${nameOf(best)}, ${share(probability)}`;
  const [second, itsProbability] = card.guesses[1] ?? [ROOT, 0];
  return itsProbability >= 0.05 ? `or ${nameOf(second)}, ${share(itsProbability)}` : pathText(paths[best].slice(0, -1));
}

// A card is an empty box until it comes near the screen, so that thousands of them open and scroll quickly.
function drawCard(card) {
  const box = card.box, decision = decisionOf(card);
  if (!card.near) return box.replaceChildren();
  box.className = decision ? (decision.path ? "card labelled" : "card skipped") : "card";
  box.classList.toggle("current", card === view.current);
  box.classList.toggle("selected", view.selected.has(card));
  if (!box.firstChild) {
    addPicture(box, card.picture, card.files[0]).title = card.files[0];
    Object.assign(add(box, "input"), { type: "checkbox", tabIndex: -1, ariaLabel: "Select" });
    add(box, "div", "badges");
    add(box, "figcaption");
    Object.assign(add(box, "button", "", "✓"), { tabIndex: -1, title: `Accept ${nameOf(card.node)}` });
  }
  const [, checkbox, badges, caption, accept] = box.children;
  accept.hidden = Boolean(decision) || !card.node;
  checkbox.checked = view.selected.has(card);
  badges.replaceChildren();
  if (card.unusual) add(badges, "span", "", data.audit ? "like nothing else" : "unfamiliar");
  if (card.files.length > 1) add(badges, "span", "", `${isAlone(card) ? "1 of " : ""}${card.files.length} frames`);
  caption.replaceChildren();
  caption.title = pathText(decision?.path ?? paths[card.node]);
  const verdict = add(caption, "div", "verdict");
  add(verdict, "b", "", decision ? decisionText(card) : nameOf(card.node) + (data.audit && card.node ? "?" : ""));
  if (!decision && card.node) add(verdict, "span", "note", share(card.confidence));
  add(caption, "div", data.audit && !decision ? "small bad" : "small note", secondLine(card));
}

// What can be chosen beside an enlarged picture: its label, the proposal and the best guesses, each once.
function choicesOf(card) {
  const nodeToNote = new Map();
  const note = (node, text) => nodeToNote.set(node, [nodeToNote.get(node), text].filter(Boolean).join(", "));
  if (card.node) note(card.node, `${data.audit ? "suggested" : "answer"}, ${share(card.confidence)}`);
  if (data.audit) note(card.label, "its label");
  card.guesses.forEach(([node, probability], place) => {
    if (node !== card.node && (place === 0 || probability >= 0.005)) note(node, share(probability));
  });
  return [...nodeToNote];
}

function drawViewer() {
  const card = view.current, decision = decisionOf(card);
  byId("large").src = pictureUrl(card.picture);
  Object.assign(byId("file"), { textContent: card.files[0], href: fileUrl(data.folder + card.files[0]) });
  byId("place").textContent = [view.shown.indexOf(card) + 1, view.shown.length].map((n) => n.toLocaleString("en")).join(" of ");
  byId("decision").textContent = decision ? decisionText(card) : "";
  byId("burst").hidden = card.files.length === 1;
  byId("whole").checked = !isAlone(card);
  byId("whole-text").textContent = `Decide for all ${card.files.length} frames of this burst`;
  byId("frames").replaceChildren();
  for (const picture of card.frames) addPicture(byId("frames"), picture, "Another frame");
  byId("choices").replaceChildren();
  choicesOf(card).forEach(([node, note], index) => {
    const button = add(byId("choices"), "button", "choice"), verdict = add(button, "span", "verdict");
    const title = add(verdict, "span"), examples = add(button, "span", "examples");
    button.classList.toggle("chosen", Boolean(decision?.path) && pathKey(decision.path) === pathKey(paths[node]));
    button.dataset.choice = index;
    add(title, "kbd", "", index + 1).after(" ");
    addPath(title, paths[node]);
    add(verdict, "span", "note", note);
    for (const picture of examplesOf(node)) addPicture(examples, picture, "A training example");
  });
}

function drawBars() {
  const decided = cards.filter(decisionOf).length, chosen = targets(), selected = view.selected.size;
  const parts = [`${decided.toLocaleString("en")} of ${counted(cards.length, "picture")} decided`];
  if (view.shown.length < cards.length) parts.push(`${view.shown.length.toLocaleString("en")} shown`);
  if (decided) parts.push(work.unsaved ? "not saved yet" : "saved");
  byId("progress").textContent = parts.join(" · ");
  byId("all").textContent = selected ? `Deselect ${selected.toLocaleString("en")}` : "Select all";
  byId("nothing").hidden = view.shown.length > 0;
  byId("no-storage").hidden = work.stored;
  const usable = {
    accept: chosen.some((card) => card.node), clear: chosen.some(decisionOf),
    keep: chosen.length, pick: chosen.length, create: chosen.length, skip: chosen.length,
    undo: work.undo.length, redo: work.redo.length, save: decided,
  };
  for (const [action, isUsable] of Object.entries(usable)) {
    for (const button of document.querySelectorAll(`[data-do=${action}]`)) button.disabled = !isUsable;
  }
}

function draw() {
  for (const card of cards) if (card.near) drawCard(card);
  if (byId("viewer").open && !view.current) byId("viewer").close();
  if (byId("viewer").open) drawViewer();
  drawBars();
}

function isUnder(node, above) {
  while (node > above) node = data.parents[node]; // a parent's number is below its children's
  return node === above;
}

function applyFilters() {
  const [low, high] = [byId("low"), byId("high")].map((slider) => {
    slider.nextElementSibling.value = `${slider.value}%`;
    return Number(slider.value);
  });
  const kind = {
    all: () => true,
    open: (card) => !decisionOf(card),
    decided: decisionOf,
    group: (card) => card.node !== ROOT && children[card.node].length > 0,
    unusual: (card) => card.unusual,
  }[byId("show").value];
  view.shown = cards.filter((card) => {
    const inScope = view.scope === UNKNOWN ? filedUnder(card) === ROOT : isUnder(filedUnder(card), view.scope);
    const percent = Math.round(100 * card.confidence);
    return inScope && kind(card) && low <= percent && percent <= high;
  });
  const shown = new Set(view.shown);
  for (const card of cards) card.box.hidden = !shown.has(card);
  // A decision never reaches a card that a filter hides.
  view.selected = new Set([...view.selected].filter((card) => shown.has(card)));
  if (!shown.has(view.current)) view.current = view.shown[0] ?? null;
  draw();
}

// The tree holds the nodes that have cards. A node's rows are made when it is first opened.
function drawTree() {
  const counts = data.names.map(() => 0);
  for (const card of cards) for (let node = filedUnder(card); node >= 0; node = data.parents[node]) counts[node]++;

  function addRow(parent, node, name, count) {
    const row = add(parent, "div", "branch"), below = add(parent, "div", "below");
    const inside = node > ROOT ? children[node].filter((child) => counts[child]) : [];
    const fold = add(row, inside.length ? "button" : "span", "fold", inside.length ? "▸" : ""), button = add(row, "button", "node");
    add(button, "span", "", name);
    add(button, "span", "note", count);
    button.ariaPressed = node === view.scope;
    below.hidden = true;
    const open = (isOpen) => {
      if (!inside.length) return;
      if (!below.firstChild) for (const child of inside) addRow(below, child, data.names[child], counts[child]);
      below.hidden = !isOpen;
      Object.assign(fold, { textContent: isOpen ? "▾" : "▸", ariaExpanded: isOpen });
    };
    fold.onclick = () => open(below.hidden);
    button.onclick = () => {
      for (const other of byId("tree").querySelectorAll(".node")) other.ariaPressed = other === button;
      view.scope = node;
      open(true);
      refilter();
    };
  }

  const unknown = cards.filter((card) => filedUnder(card) === ROOT).length;
  addRow(byId("tree"), ROOT, "Everything", cards.length);
  if (unknown) addRow(byId("tree"), UNKNOWN, "No answer", unknown);
  for (const node of children[ROOT]) if (counts[node]) addRow(byId("tree"), node, data.names[node], counts[node]);
}

function refilter() {
  view.current = null;
  applyFilters();
  document.querySelector("main").scrollTop = 0;
}
