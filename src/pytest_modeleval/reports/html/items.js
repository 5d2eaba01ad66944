"use strict";
// Texts reach the page as text nodes only. rows.py lays the data out.
const byId = (id) => document.getElementById(id);
const { kinds, paired, texts, rows } = JSON.parse(byId("data").textContent);
const PAGE = 50;
const OPENED = 3;
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}\u2028\u2029\ufeff]/gu;

const items = rows.map(([suite, id, trial, category, bits, question, findings, reply, baseline]) => (
  { suite, id, trial, category, bits, question, findings, reply, baseline }
));
const bitOf = (kind) => 1 << kinds.indexOf(kind);
const metricKey = (suite, metric) => JSON.stringify([suite, metric]);
const metrics = new Map();
const categories = new Map();
let kind = "all";
let found = [];
let lowered;

function visible(text) {
  return text.replace(UNSEEN, (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0"));
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) {
    if (child) made.append(typeof child === "string" ? visible(child) : child);
  }
  return made;
}

function parts(className, positions) {
  const box = element("div", className);
  for (let at = 0; at < positions.length; at += 2) {
    const label = texts[positions[at]];
    box.append(element("div", "part", label && element("span", "label", label), element("div", "text", texts[positions[at + 1]])));
  }
  return box;
}

function side(title, [said, cutOff], scores) {
  const box = element("div", "side", element("h3", "", title, cutOff && element("span", "tag cut-off", "cut off")), parts("said", said));
  for (const [metric, score] of scores) {
    if (!score) continue;
    const [value, tone, why, extracted] = score.map((position) => texts[position]);
    const reason = why || (extracted && `extracted ${extracted}`);
    const line = element("div", "text", element("span", `tag ${tone}`, `${texts[metric]}: ${value}`), reason);
    if (extracted) line.title = visible(`extracted ${extracted}`);
    box.append(element("div", "score", line));
  }
  return box;
}

function quoted(word) {
  return /^\w[\w.:/@-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function inside(item) {
  const scores = (at) => item.findings.map((finding) => [finding[0], finding[at]]);
  const sides = element("div", "sides", item.baseline && side("Baseline", item.baseline, scores(3)), side("Model", item.reply, scores(2)));
  const command = `modeleval show RUN ${quoted(texts[item.id])} --suite ${quoted(texts[item.suite])}`;
  return element("div", "inside", parts("question", item.question), sides, element("p", "command", command));
}

function card([item, bits], open) {
  const trial = item.trial === null ? "" : ` trial ${item.trial}`;
  const asked = item.question.filter((_, at) => at % 2 && ["prompt", "user"].includes(texts[item.question[at - 1]]));
  const tags = kinds.filter((name) => bits & bitOf(name) && !(name === "wrong" && bits & bitOf("lost")));
  const summary = element(
    "summary", "",
    element("span", "name", `${texts[item.suite]}::${texts[item.id]}${trial}`),
    element("span", "gist", texts[asked.at(-1) ?? 0].slice(0, 200).replace(/\s+/g, " ")),
    categories.size > 1 && element("span", "tag", texts[item.category]),
    ...tags.map((name) => element("span", `tag ${name}`, name.replace("-", " "))),
  );
  const made = element("details", "item", summary);
  const fill = () => made.children.length === 1 && made.append(inside(item));
  made.addEventListener("toggle", fill);
  if (open) {
    fill();
    made.open = true;
  }
  return made;
}

function showMore() {
  const list = byId("list");
  const start = list.children.length;
  list.append(...found.slice(start, start + PAGE).map((each, at) => card(each, start + at < OPENED)));
  byId("more").hidden = list.children.length === found.length;
  byId("count").textContent = found.length ? `${list.children.length} of ${found.length} shown.` : "Nothing matches.";
}

function searcher() {
  const words = byId("search").value.trim().toLowerCase();
  if (!words) return () => true;
  lowered ??= texts.map((text) => visible(text).toLowerCase());
  const hits = lowered.map((text) => text.includes(words));
  const inParts = (positions) => positions?.some((position, at) => at % 2 && hits[position]);
  const inScore = (score) => score && (hits[score[2]] || hits[score[3]]);
  return (item) => hits[item.id] || inParts(item.question) || inParts(item.reply[0]) || inParts(item.baseline?.[0])
    || item.findings.some((finding) => inScore(finding[2]) || inScore(finding[3]));
}

// With no kind given, the first of lost, error and wrong that has any item is shown.
function filter(wanted) {
  const [suite, metric] = metrics.get(byId("metric").value)?.positions ?? [];
  const category = categories.get(byId("category").value)?.positions[0];
  const matches = searcher();
  const inScope = [];
  for (const item of items) {
    if ((suite && item.suite !== suite) || (category && item.category !== category) || !matches(item)) continue;
    inScope.push([item, item.findings.reduce((bits, each) => (!metric || each[0] === metric ? bits | each[1] : bits), item.bits)]);
  }
  const having = (name) => (name === "all" ? inScope : inScope.filter(([, bits]) => bits & bitOf(name)));
  kind = wanted ?? ["lost", "error", "wrong"].find((name) => having(name).length) ?? "all";
  for (const button of byId("kinds").children) {
    button.setAttribute("aria-pressed", button.value === kind);
    button.lastChild.textContent = having(button.value).length;
  }
  found = having(kind);
  byId("list").replaceChildren();
  showMore();
}

for (const item of items) {
  const category = JSON.stringify(texts[item.category]);
  if (!categories.has(category)) categories.set(category, { label: texts[item.category], positions: [item.category] });
  for (const [metric] of item.findings) {
    const names = [texts[item.suite], texts[metric]];
    const key = metricKey(...names);
    if (!metrics.has(key)) metrics.set(key, { label: names.join("::"), positions: [item.suite, metric] });
  }
}
for (const [id, options] of [["metric", metrics], ["category", categories]]) {
  const sorted = [...options].sort(([a], [b]) => (a < b ? -1 : 1));
  for (const [key, { label }] of sorted) byId(id).append(new Option(visible(label), key));
  byId(id).hidden = options.size < 2;
  byId(id).addEventListener("change", () => filter(kind));
}
for (const name of [...kinds, "all"].filter((each) => paired || !["lost", "won"].includes(each))) {
  const button = element("button", "", name.replace("-", " "), element("small", ""));
  button.value = name;
  button.addEventListener("click", () => filter(name));
  byId("kinds").append(button);
}
for (const button of document.querySelectorAll("[data-scope]")) {
  button.addEventListener("click", () => {
    const [suite, metric, category] = JSON.parse(button.dataset.scope);
    byId("metric").value = metricKey(suite, metric);
    byId("category").value = category === null ? "" : JSON.stringify(category);
    byId("search").value = "";
    filter();
    byId("items").scrollIntoView();
  });
}
byId("search").addEventListener("input", () => filter(kind));
byId("more").addEventListener("click", showMore);
filter();
