// The dialog that finds a node by typing, or names a new class and its parent.
const MOST_MATCHES = 50;
const picker = { options: [], active: 0, search: null };

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();
const entryOf = (path) => ({ path, name: plain(path.at(-1)), whole: plain(path.join(" ")) });
let treeEntries = null;
const entries = () => [...newPaths().map(entryOf), ...(treeEntries ??= paths.slice(1).map(entryOf))];

// The paths that hold every typed word, the closest names first. With nothing typed, `likely` paths lead.
function matches(candidates, typed, likely) {
  const wanted = plain(typed.replace(/[>›]/g, " ")), words = wanted.split(" "), likelyKeys = likely.map(pathKey);
  const tiers = [[], [], [], [], []];
  for (const { path, name, whole } of candidates) {
    if (!words.every((word) => whole.includes(word))) continue;
    const tests = [name === wanted || whole === wanted, name.startsWith(wanted), name.includes(words.at(-1)), true];
    tiers[!wanted && likelyKeys.includes(pathKey(path)) ? 0 : 1 + tests.indexOf(true)].push(path);
  }
  tiers[0].sort((a, b) => likelyKeys.indexOf(pathKey(a)) - likelyKeys.indexOf(pathKey(b)));
  return tiers.flat().slice(0, MOST_MATCHES);
}

// `search` turns the typed text into options, each {path or text, choose}.
function ask(question, hint, search, typed = "") {
  picker.search = search;
  byId("question").textContent = question;
  Object.assign(byId("typed"), { value: typed, placeholder: hint });
  if (!byId("picker").open) byId("picker").showModal();
  byId("typed").focus();
  showMatches();
}

function showMatches() {
  picker.options = picker.search(byId("typed").value);
  byId("refusal").textContent = "";
  byId("matches").replaceChildren();
  picker.options.forEach((option, index) => {
    const row = Object.assign(add(byId("matches"), "div"), { id: `match-${index}`, role: "option", onclick: option.choose });
    if (option.path) {
      const node = keyToNode.get(pathKey(option.path));
      addPath(add(row, "span", "grow"), option.path);
      if (node === undefined) add(row, "span", "note", "new");
      else for (const picture of examplesOf(node).slice(0, 3)) addPicture(row, picture);
    } else {
      add(row, "i", "", option.text);
    }
  });
  activate(0);
}

function activate(index) {
  const rows = [...byId("matches").children];
  picker.active = (index + rows.length) % rows.length;
  rows.forEach((row, place) => (row.ariaSelected = place === picker.active));
  rows[picker.active]?.scrollIntoView({ block: "nearest" });
  byId("typed").setAttribute("aria-activedescendant", `match-${picker.active}`);
}

function finish(path, done) {
  byId("picker").close();
  done(path);
}

// Names as typed: "Genus > species" makes two, and "\>" is a ">" inside a name.
function typedNames(typed) {
  const names = typed.normalize("NFC").replace(/[\p{Cc}\u2028\u2029]/gu, " ").split(/(?<!\\)>/);
  return names.map((name) => name.replaceAll("\\>", ">").trim()).filter(Boolean);
}

function newClassOptions(typed, likely, done) {
  const names = typedNames(typed);
  return names.length ? [{ text: `New class “${pathText(names)}”`, choose: () => pickParent(names, likely, done) }] : [];
}

function pickLabel(question, likely, done) {
  const candidates = entries();
  ask(question, "Type a class or group", (typed) => [
    ...matches(candidates, typed, likely).map((path) => ({ path, choose: () => finish(path, done) })),
    ...newClassOptions(typed, likely, done),
  ]);
}

function pickNewClass(likely, done) {
  ask("Name the new class", "Its name, or: new group > name", (typed) => newClassOptions(typed, likely, done));
}

// A class of the run cannot be a parent: its images would then belong to no class.
const isClass = (path) => children[keyToNode.get(pathKey(path))]?.length === 0;

function pickParent(names, likely, done) {
  const known = entries(), groups = known.filter(({ path }) => !isClass(path));
  const keyToPath = new Map(known.map(({ path }) => [pathKey(path).toLowerCase(), path]));
  const create = (parent) => {
    let path = parent;
    for (const name of names) {
      if (isClass(path)) {
        byId("refusal").textContent = `“${pathText(path)}” is a class, and cannot hold another. Choose a group.`;
        return;
      }
      // A name that is there already, perhaps in another case, is that node.
      path = keyToPath.get(pathKey([...path, name]).toLowerCase()) ?? [...path, name];
    }
    finish(path, done);
  };
  if (!groups.length) return create([]);
  const above = likely.flatMap((path) => path.map((_, depth) => path.slice(0, path.length - depth)));
  ask(`Where does “${pathText(names)}” belong?`, "Type a group", (typed) => {
    const options = matches(groups, typed, above).map((path) => ({ path, choose: () => create(path) }));
    const top = { text: "At the top of the tree", choose: () => create([]) };
    if (!typed.trim()) return [top, ...options];
    return top.text.toLowerCase().includes(plain(typed)) ? [...options, top] : options;
  });
}

byId("typed").addEventListener("input", showMatches);
byId("typed").addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "ArrowDown") activate(picker.active + 1);
  else if (event.key === "ArrowUp") activate(picker.active - 1);
  else if (event.key === "Enter") picker.options[picker.active]?.choose();
  else return;
  event.preventDefault();
});
