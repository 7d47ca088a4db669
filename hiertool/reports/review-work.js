// The reviewer's work: a decision for each card, kept in the browser's storage, with undo; and corrections.csv.
// A decision is {path, alone}: the label's names, or null to skip; and whether it leaves the burst's other frames out.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const cards = data.cards;
const ROOT = 0;
const STORE = `hiertool-review-${data.id}`;

const paths = [[]];
const children = data.names.map(() => []);
for (let node = 1; node < data.names.length; node++) {
  paths.push([...paths[data.parents[node]], data.names[node]]);
  children[data.parents[node]].push(node);
}
const pathText = (path) => path.join(" › ");
const pathKey = (path) => path.join("\n"); // no name holds a line break
const keyToNode = new Map(paths.map((path, node) => [pathKey(path), node]));

const work = { decisions: {}, undo: [], redo: [], unsaved: false, stored: true };
const decisionOf = (card) => work.decisions[card.key];

function loadWork() {
  try {
    const kept = JSON.parse(localStorage.getItem(STORE));
    if (kept) Object.assign(work, { decisions: kept.decisions, unsaved: kept.unsaved });
  } catch {
    work.stored = false;
  }
}

function storeWork() {
  try {
    localStorage.setItem(STORE, JSON.stringify({ decisions: work.decisions, unsaved: work.unsaved }));
    work.stored = true;
  } catch {
    work.stored = false;
  }
}

// Changes are pairs of a card and its new decision, or undefined for none. Returns the changes that take them back.
function applyChanges(changes) {
  const inverse = changes.map(([card]) => [card, decisionOf(card)]);
  for (const [card, decision] of changes) work.decisions[card.key] = decision;
  work.unsaved = true;
  storeWork();
  return inverse;
}

function record(changes) {
  work.undo.push(applyChanges(changes));
  work.redo = [];
}

// The classes and groups that the reviewer has named. One lasts as long as a decision uses it.
function newPaths() {
  const keyToPath = new Map();
  for (const decision of Object.values(work.decisions)) {
    for (let depth = 1; depth <= (decision?.path?.length ?? 0); depth++) {
      const path = decision.path.slice(0, depth);
      if (!keyToNode.has(pathKey(path))) keyToPath.set(pathKey(path), path);
    }
  }
  return [...keyToPath.values()];
}

// A whole path as a manifest holds it. A leading ">" says "from the top": without it, a lone name could mean a deeper
// node, and a new group would be taken for a typing mistake.
function labelText(path) {
  const text = path.map((name) => name.replaceAll(">", "\\>")).join(" > ");
  return path.length === 1 || !keyToNode.has(path[0]) ? `> ${text}` : text;
}

function csvCell(text) {
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text; // never a formula in a spreadsheet
  return /[",;\t|]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function correctionRows() {
  const rows = [];
  for (const card of cards.filter(decisionOf)) {
    const { path, alone } = decisionOf(card);
    for (const file of alone ? card.files.slice(0, 1) : card.files) {
      rows.push([data.folder + file, path ? labelText(path) : "", path ? "" : "skip"]);
    }
  }
  return rows;
}

function saveCorrections() {
  const lines = [["path", "label", "split"], ...correctionRows()].map((row) => row.map(csvCell).join(",") + "\n");
  // With a byte-order mark, Excel too reads the names as UTF-8.
  const url = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href: url, download: "corrections.csv" }).click();
  work.unsaved = false;
  storeWork();
}
