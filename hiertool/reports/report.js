// The folding tree and the confusion matrix. Rows are made when their parent opens, so large trees stay quick.
const byId = (id) => document.getElementById(id);
const share = (value) => (value === null ? "–" : (100 * value).toFixed(1) + "%");
const pathOf = (node) => (data.parents[node] > 0 ? pathOf(data.parents[node]) + " > " : "") + data.names[node];
const totals = data.leaves.map((node) => data.scores[node][0]);
const canvas = byId("matrix");
let scope = 0;

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function addChildren(container, parent, depth) {
  for (const node of data.children[parent]) {
    const details = data.children[node].length ? add(container, "details", "") : null;
    const row = details ? add(details, "summary", "row") : add(container, "div", "row");
    const [images, precision, recall] = data.scores[node];
    add(row, "span", "name", data.names[node]).style.paddingLeft = depth + "rem";
    add(row, "span", "score", data.trained[node]);
    add(row, "span", images ? "score" : "score weak", images);
    for (const value of [precision, recall]) add(row, "span", value !== null && value < 0.5 ? "score weak" : "score", share(value));
    details?.addEventListener("toggle", () => {
      if (details.children.length === 1) addChildren(details, node, depth + 1);
      draw(details.open ? node : parent);
    });
  }
}

function draw(node) {
  scope = node;
  const first = data.first[node], count = data.counts[node], side = canvas.width, cell = side / count;
  const pen = canvas.getContext("2d"), dot = Math.max(cell, 3);
  pen.clearRect(0, 0, side, side);
  pen.font = `${Math.min(cell / 3, 28)}px system-ui`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  for (const [truth, said, images] of data.confusions) {
    const x = (said - first) * cell, y = (truth - first) * cell, strength = 0.15 + 0.85 * Math.sqrt(images / totals[truth]);
    pen.fillStyle = `rgba(${truth === said ? "31,97,141" : "192,57,43"},${strength})`;
    pen.fillRect(x, y, dot, dot);
    pen.fillStyle = strength > 0.6 ? "white" : "black";
    if (count <= 25) pen.fillText(images, x + cell / 2, y + cell / 2);
  }
  pen.strokeStyle = "#555";
  for (const child of data.children[node]) {
    const at = (data.first[child] - first) * cell, size = data.counts[child] * cell;
    if (data.counts[child] > 1) pen.strokeRect(at, at, size, size);
  }
  // Rows are named by leaf when they are few, and otherwise by those groups that are tall enough.
  const named = count <= 25 ? data.leaves.slice(first, first + count) : data.children[node], rows = byId("rows");
  rows.replaceChildren();
  rows.style.gridTemplateRows = named.map((one) => `minmax(0, ${data.counts[one]}fr)`).join(" ");
  for (const one of named) add(rows, "span", "", 30 * data.counts[one] >= count ? data.names[one] : "");
  byId("scope").textContent = node ? pathOf(node) : "all classes";
  byId("up").disabled = !node;
}

function leavesAt(event) {
  const box = canvas.getBoundingClientRect(), count = data.counts[scope];
  const leaf = (part) => data.first[scope] + Math.max(0, Math.min(count - 1, Math.floor(part * count)));
  return [leaf((event.clientY - box.top) / box.height), leaf((event.clientX - box.left) / box.width)];
}

canvas.addEventListener("mousemove", (event) => {
  const [truth, said] = leavesAt(event);
  const images = data.confusions.find((pair) => pair[0] === truth && pair[1] === said)?.[2] ?? 0;
  byId("cell").textContent = `${images} of ${totals[truth]} “${pathOf(data.leaves[truth])}” answered as “${pathOf(data.leaves[said])}”`;
});
canvas.addEventListener("click", (event) => {
  const [truth] = leavesAt(event), child = data.children[scope].findLast((node) => data.first[node] <= truth);
  if (data.counts[child] > 1) draw(child);
});
byId("up").addEventListener("click", () => draw(data.parents[scope]));
addChildren(byId("tree"), 0, 0);
draw(0);
