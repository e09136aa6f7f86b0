"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const comparing = data.methods.length > 1;
const pageSize = comparing ? 1 : 20;
const keptOfAGap = 120; // characters at each end
const shownMethods = new Set(data.methods.keys());
let matching = data.examples;
let page = 0;
let phraseRows = null; // the documents of the phrase that was clicked

// Users' text enters the page through textContent only.
function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// The two ends of a long stretch, cut at spaces.
function shortened(text) {
  if (text.length <= 3 * keptOfAGap) return text;
  return `${text.slice(0, keptOfAGap).replace(/\s+\S*$/, "")} […] ${text.slice(-keptOfAGap).replace(/^\S*\s+/, "")}`;
}

function marksOf(example, answer) {
  const unread = [[0, answer.window[0]], [answer.window[1], example.length]];
  return { selected: answer.selected, against: answer.against, gold: example.gold, unread };
}

function markedText(example, answer, inBrief) {
  const characters = Array.from(data.texts[example.text]); // offsets count code points
  const kinds = Object.entries(marksOf(example, answer));
  const edges = [...new Set(kinds.flatMap(([, spans]) => spans.flat()))].sort((a, b) => a - b);
  const text = element("div", "text");
  text.dir = "auto";
  edges.slice(0, -1).forEach((start, index) => {
    const marks = kinds.filter(([, spans]) => spans.some(([a, b]) => a <= start && start < b));
    const names = marks.map(([name]) => name).join(" ");
    const stretch = characters.slice(start, edges[index + 1]).join("");
    const isGap = marks.every(([name]) => name === "unread" || name === "gold");
    text.append(element("span", names, inBrief && isGap ? shortened(stretch) : stretch));
  });
  return text;
}

// One with a caption is shown in brief.
function article(example, caption) {
  const node = element("article", "");
  node.append(element("h3", "", [caption, example.id, `label: ${example.label}`].filter(Boolean).join(" · ")));
  if (example.query) node.append(element("p", "query", `Query: ${example.query}`));
  const answers = element("div", "answers");
  example.answers.forEach((answer, method) => {
    if (!shownMethods.has(method)) return;
    const verdict = `${data.methods[method] || "Predicted"}: ${answer.label}${answer.wrong ? ` ✗ ${data.wrong}` : ""}`;
    const column = element("section", "");
    column.append(element("p", answer.wrong ? "answer wrong" : "answer", verdict));
    column.append(markedText(example, answer, Boolean(caption)));
    if (answer.objection) column.append(element("p", "objection", answer.objection));
    answers.append(column);
  });
  node.append(answers);
  return node;
}

function draw() {
  const first = page * pageSize;
  const shown = matching.slice(first, first + pageSize);
  byId("examples").replaceChildren(...shown.map((example) => article(example)));
  const range = shown.length > 1 ? `${first + 1} to ${first + shown.length}` : first + 1;
  byId("count").textContent = shown.length ? `${range} of ${matching.length}` : "No document matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + pageSize >= matching.length;
}

function filter() {
  const [outcome, label, wanted] = [byId("outcome").value, byId("label").value, byId("search").value.toLowerCase()];
  const found = (text) => !wanted || text.toLowerCase().includes(wanted);
  const textFound = data.texts.map(found);
  matching = data.examples.filter((example, row) => {
    const answers = example.answers.filter((_, method) => shownMethods.has(method));
    const wrong = answers.some((answer) => answer.wrong);
    return { all: true, wrong, right: !wrong, contested: answers.some((answer) => answer.contested) }[outcome]
      && (!phraseRows || phraseRows.has(row))
      && (!label || example.classes.includes(data.labels.indexOf(label)))
      && (textFound[example.text] || found(example.id) || found(example.query));
  });
  page = 0;
  draw();
}

function turn(pages) {
  page += pages;
  draw();
  byId("documents").scrollIntoView();
}

function showPhrase(text, rows) {
  phraseRows = rows;
  Object.assign(byId("phrase"), { hidden: !rows, textContent: `Selected: “${text}” ✕` });
  if (rows) [byId("outcome").value, byId("label").value, byId("search").value] = ["all", "", ""];
  filter();
}

for (const key of document.querySelectorAll(".legend span")) {
  const isUsed = (example) => example.answers.some((answer) => marksOf(example, answer)[key.className].some(([a, b]) => a < b));
  key.hidden = !data.examples.some(isUsed);
}
for (const place of document.querySelectorAll("#featured > div")) {
  place.append(article(data.examples[place.dataset.row], place.dataset.caption));
}
for (const link of document.querySelectorAll("a[data-rows]")) {
  link.addEventListener("click", () => showPhrase(link.textContent, new Set(JSON.parse(link.dataset.rows))));
}
byId("phrase").addEventListener("click", () => showPhrase("", null));
for (const label of data.labels) byId("label").append(new Option(label, label));
byId("label").parentElement.hidden = data.labels.length === 0;
if (comparing) {
  data.methods.forEach((name, method) => {
    const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
    box.addEventListener("change", () => {
      if (box.checked) shownMethods.add(method);
      else shownMethods.delete(method);
      if (byId("outcome").value === "all") draw();
      else filter();
    });
    const choice = element("label", "", ` ${name}`);
    choice.prepend(box);
    byId("methods").append(choice);
  });
}
for (const id of ["outcome", "label", "search"]) byId(id).addEventListener("input", filter);
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
draw();
