// Draws one reply beside the baseline's. rows.py lays the data out.
const byId = (id) => document.getElementById(id);
const { kinds, paired, opensOn, advisory, pools, texts, rows } = JSON.parse(byId("data").textContent);
const REASONING = {
  reasoning: "reasoning, which is not scored as the answer",
  "unfinished reasoning": "reasoning that never ended, and is not scored as an answer",
};
const items = rows.map(([suite, id, trial, groups, bits, question, findings, reply, baseline], row) => {
  const name = `${texts[suite]}::${texts[id]}`;
  return { row, suite, id, name, title: trial === null ? name : `${name} trial ${trial}`, groups, bits, question, findings, reply, baseline };
});
const categorised = items.some(({ groups }) => groups[1] !== items[0].groups[1]);
const bitOf = (kind) => 1 << kinds.indexOf(kind);

function partsOf(positions) {
  return positions.flatMap((position, at) => (at % 2 ? [{ label: texts[positions[at - 1]], text: texts[position] }] : []));
}

// Compares each part of one reply with the other's next part of that label.
function compare(before, after) {
  const unpaired = before.filter(({ label }) => !Object.hasOwn(REASONING, label));
  for (const part of after) {
    const at = unpaired.findIndex(({ label }) => label === part.label);
    if (at < 0) continue;
    const [earlier] = unpaired.splice(at, 1);
    [earlier.stretches, part.stretches] = differences(earlier.text, part.text) ?? [];
  }
}

function partBox({ label, text, stretches = [[text, false]] }, patterns, tag) {
  const pieces = stretches.flatMap(([piece, lacked]) => (lacked ? element(tag, "", marked(piece, patterns)) : marked(piece, patterns)));
  const body = element("div", "text", pieces);
  if (!Object.hasOwn(REASONING, label)) return element("div", "part", label && element("span", "label", label), body);
  const box = element("details", "reasoning", element("summary", "", REASONING[label]), body);
  box.open = body.querySelector("mark") !== null;
  return box;
}

function scoreBox(metric, score, patterns) {
  const [value, tone, why, extracted] = score.map((position) => texts[position]);
  const reason = why || (extracted && `extracted ${extracted}`);
  const line = element("div", "text", element("span", `tag ${tone}`, `${texts[metric]}: ${value}`), marked(reason, patterns));
  if (extracted) line.title = visible(`extracted ${extracted}`);
  return element("div", "score", line);
}

function sideBox(item, side, parts, patterns) {
  const [title, tag, at] = side === "baseline" ? ["Baseline", "del", 3] : ["Model", "ins", 2];
  return element(
    "div", "side",
    element("h3", "", title, item[side][1] && element("span", "tag cut-off", "cut off")),
    element("div", "said", parts.map((part) => partBox(part, patterns, tag))),
    item.findings.map((finding) => finding[at] && scoreBox(finding[0], finding[at], patterns)),
  );
}

function quoted(word) {
  return /^[\w.:/@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

// The page lies in its run's folder. Only the address of a file tells where that is.
function command(item) {
  const local = location.protocol === "file:";
  const folder = local ? decodeURIComponent(location.pathname).replace(/^\/(?=\w:)|\/[^/]*$/g, "") : ".";
  const link = element("a", "", "link");
  link.href = `#${new URLSearchParams({ item: item.title })}`;
  const words = element("code", "", `modeleval show ${quoted(folder)} ${quoted(item.name)}`);
  return element("p", "command", link, local ? " · " : " · in the run's folder: ", words);
}

function inside(item, patterns) {
  const [before, after] = [item.baseline, item.reply].map((side) => side && partsOf(side[0]));
  if (before) compare(before, after);
  return element(
    "div", "inside",
    element("div", "question", partsOf(item.question).map((part) => partBox(part, patterns))),
    element("div", "sides", before && sideBox(item, "baseline", before, patterns), sideBox(item, "reply", after, patterns)),
    command(item),
  );
}

function card(item, bits, patterns, open) {
  const gist = partsOf(item.question).findLast(({ label }) => label !== "answer")?.text ?? "";
  const tags = kinds.filter((name) => bits & bitOf(name) && !(name === "wrong" && bits & bitOf("lost")));
  const summary = element(
    "summary", "",
    element("span", "name", marked(item.title, patterns)),
    element("span", "gist", marked(gist.slice(0, 200).replace(/\s+/g, " "), patterns)),
    categorised && element("span", "tag", texts[item.groups[1]]),
    tags.map((name) => element("span", `tag ${name}`, name.replace("-", " "))),
  );
  const made = element("details", "item", summary);
  const fill = () => made.children.length === 1 && made.append(inside(item, patterns));
  made.addEventListener("toggle", fill);
  if (open) {
    fill();
    made.open = true;
  }
  return made;
}
