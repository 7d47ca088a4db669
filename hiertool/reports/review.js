// What the keys and the mouse do.
const main = document.querySelector("main");
let lastPath = null;

function say(text) {
  for (const status of document.querySelectorAll(".status")) status.textContent = text;
}

function goTo(card) {
  view.current = card ?? view.current;
  view.current?.box.scrollIntoView({ block: "nearest" });
  draw();
}

function selectRange(card) {
  if (!view.selected.size || !view.shown.includes(view.anchor)) view.anchor = view.current;
  const ends = [view.shown.indexOf(view.anchor), view.shown.indexOf(card)];
  view.selected = new Set(view.shown.slice(Math.min(...ends), Math.max(...ends) + 1));
}

function toggle(card) {
  if (card && !view.selected.delete(card)) view.selected.add(card);
  view.anchor = card;
}

function move(steps, selecting = false) {
  const place = Math.max(0, Math.min(view.shown.length - 1, view.shown.indexOf(view.current) + steps));
  if (selecting && view.current) selectRange(view.shown[place]);
  goTo(view.shown[place]);
}

// Give each target the path that `pathOf` names for it, or null to skip it, and go on to the next open card.
function decide(pathOf, chosen = targets()) {
  if (!chosen.length) return;
  record(chosen.map((card) => [card, { path: pathOf(card), alone: isAlone(card) }]));
  const path = pathOf(chosen[0]), files = chosen.reduce((sum, card) => sum + (isAlone(card) ? 1 : card.files.length), 0);
  const isOneLabel = path && chosen.every((card) => pathKey(pathOf(card)) === pathKey(path));
  if (isOneLabel) lastPath = path;
  say(`${counted(files, "picture")} ${path ? "labelled" : "skipped"}${isOneLabel ? ` ${pathText(path)}` : ""}`);
  const last = Math.max(...chosen.map((card) => view.shown.indexOf(card)));
  view.current = view.shown.slice(last + 1).find((card) => !decisionOf(card)) ?? view.shown[last];
  view.selected.clear();
  applyFilters();
  goTo();
}

// Undo or redo: take a step from one stack, and put its inverse on the other.
function replay(from, to, word) {
  const changes = from.pop();
  if (!changes) return;
  to.push(applyChanges(changes));
  say(`${word} for ${counted(changes.length, "picture")}`);
  view.current = changes[0][0];
  applyFilters();
  goTo();
}

const likelyPaths = () => [lastPath, ...choicesOf(targets()[0]).map(([node]) => paths[node])].filter(Boolean);
const label = (path) => decide(() => path);

const actions = {
  accept() {
    const answered = targets().filter((card) => card.node);
    if (answered.length) decide((card) => paths[card.node], answered);
    else actions.pick();
  },
  keep: () => data.audit && decide((card) => paths[card.label]),
  pick: () => targets().length && pickLabel(`Label ${counted(targets().length, "picture")}`, likelyPaths(), label),
  create: () => targets().length && pickNewClass(likelyPaths(), label),
  repeat: () => lastPath && label(lastPath),
  skip: () => decide(() => null),
  choose(index) {
    const choice = byId("viewer").open && choicesOf(view.current)[index];
    if (choice) label(paths[choice[0]]);
  },
  clear() {
    const decided = targets().filter(decisionOf);
    if (!decided.length) return;
    record(decided.map((card) => [card, undefined]));
    say(`Cleared for ${counted(decided.length, "picture")}`);
    applyFilters();
  },
  undo: () => replay(work.undo, work.redo, "Undone"),
  redo: () => replay(work.redo, work.undo, "Redone"),
  save() {
    if (!cards.some(decisionOf)) return say("There is nothing to save yet");
    saveCorrections();
    say(`Saved corrections.csv, with ${counted(correctionRows().length, "row")}`);
    drawBars();
  },
  all: () => select(view.selected.size ? [] : view.shown),
  enlarge() {
    if (byId("viewer").open || !view.current) return byId("viewer").close();
    byId("viewer").showModal();
    byId("viewer").focus();
    draw();
  },
  previous: () => move(-1),
  next: () => move(1),
  close: (button) => button.closest("dialog").close(),
  filters: () => document.querySelector("aside").classList.toggle("open"),
  help: () => byId("help").showModal(),
};

function select(chosen) {
  view.selected = new Set(chosen);
  draw();
}

function actionOfKey(event) {
  const key = event.key.toLowerCase(), enlarged = byId("viewer").open;
  const undo = event.shiftKey ? actions.redo : actions.undo;
  if (event.ctrlKey || event.metaKey) return { a: () => select(view.shown), s: actions.save, z: undo, y: actions.redo }[key];
  // A control that has the focus keeps the keys that work it.
  const isArrow = key.startsWith("arrow"), control = event.target;
  if (event.altKey || control.matches("select") || (isArrow && control.matches("[type=range]"))) return;
  if ((key === "enter" || key === " ") && control.matches("button, input")) return;
  if (isArrow) {
    const columns = enlarged ? 1 : getComputedStyle(byId("grid")).gridTemplateColumns.split(" ").length;
    const steps = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
    return () => move(steps, event.shiftKey && !enlarged);
  }
  if (/^[1-9]$/.test(key)) return () => actions.choose(key - 1);
  if (key === "escape") return enlarged ? undefined : () => select([]);
  return {
    enter: actions.accept, a: actions.accept, k: actions.keep, l: actions.pick, "/": actions.pick, n: actions.create,
    r: actions.repeat, s: actions.skip, delete: actions.clear, backspace: actions.clear, z: undo, " ": actions.enlarge,
    "?": actions.help, home: () => move(-Infinity), end: () => move(Infinity),
    x() {
      toggle(view.current);
      draw();
    },
  }[key];
}

function returnFocus() {
  if (!byId("picker").open && !byId("help").open) (byId("viewer").open ? byId("viewer") : main).focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || byId("picker").open || byId("help").open) return;
  const action = actionOfKey(event);
  if (!action) return;
  event.preventDefault();
  action();
  returnFocus();
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.dataset.do) actions[button.dataset.do](button);
  if (button?.dataset.choice) actions.choose(button.dataset.choice);
  // After a click with the mouse, Enter and Space are for the pictures again, and not for that control.
  if (event.detail && !event.target.matches("select, option")) returnFocus();
});

byId("grid").addEventListener("click", (event) => {
  const card = boxToCard.get(event.target.closest(".card"));
  if (!card) return;
  if (event.target.matches("button")) return decide(() => paths[card.node], [card]);
  const isSelecting = event.target.matches("input") || event.ctrlKey || event.metaKey || view.selected.size > 0;
  if (event.shiftKey) selectRange(card);
  else if (isSelecting) toggle(card);
  goTo(card);
  if (!event.shiftKey && !isSelecting && event.target.matches("img")) actions.enlarge();
});

byId("whole").addEventListener("change", (event) => {
  const card = view.current, alone = !event.target.checked;
  if (alone) view.alone.add(card);
  else view.alone.delete(card);
  if (decisionOf(card)) record([[card, { ...decisionOf(card), alone }]]);
  draw();
});

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", drawBars);
  dialog.addEventListener("mousedown", (event) => {
    const box = dialog.getBoundingClientRect();
    const isInside = box.left <= event.x && event.x <= box.right && box.top <= event.y && event.y <= box.bottom;
    if (!isInside) dialog.close();
  });
}
for (const id of ["show", "low", "high"]) byId(id).addEventListener("input", refilter);
byId("show").addEventListener("change", (event) => event.target.matches(":hover") && returnFocus());

// Another tab with a page of the same run has decided something.
addEventListener("storage", (event) => {
  if (event.key !== STORE) return;
  loadWork();
  applyFilters();
});
addEventListener("beforeunload", (event) => {
  if (work.unsaved && !work.stored) event.preventDefault();
});

const boxToCard = new Map();
const watcher = new IntersectionObserver((changes) => {
  for (const change of changes) {
    const card = boxToCard.get(change.target);
    card.near = change.isIntersecting;
    drawCard(card);
  }
}, { root: main, rootMargin: "100% 0px" });
for (const card of cards) {
  card.box = add(byId("grid"), "figure", "card");
  boxToCard.set(card.box, card);
  watcher.observe(card.box);
}
loadWork();
drawTree();
applyFilters();
returnFocus();
