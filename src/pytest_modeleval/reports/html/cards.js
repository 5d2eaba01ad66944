// Draws one item as a card: a line that sums it up, which opens on its question and both replies.
// `patterns` are the search's, whose matches are highlighted.

// The parts that are folded away, by label, with what the fold says.
const REASONING = new Map([
  ["reasoning", "reasoning, which is not scored as the answer"],
  ["unfinished reasoning", "reasoning that never ended, and is not scored as an answer"],
]);
const LONGEST_GIST = 200;

// Gives the parts that differ their `differing` ranges. Reasoning is not compared. One side may have taken more
// steps, so equal parts are set aside first, and the rest are paired by label from the end, where the answer is.
function markDifferences(baselineParts, modelParts) {
  const compared = (parts) => parts.filter(({ label }) => !REASONING.has(label));
  const unmatched = compared(baselineParts);
  const take = (position) => (position < 0 ? null : unmatched.splice(position, 1)[0]);
  const changed = compared(modelParts).filter(
    (part) => !take(unmatched.findIndex(({ label, text }) => label === part.label && text === part.text)),
  );
  const markWhole = (part) => (part.differing = [[0, visible(part.text).length]]);
  for (const part of changed.reverse()) {
    const baselinePart = take(unmatched.findLastIndex(({ label }) => label === part.label));
    const ranges = baselinePart && differences(baselinePart.text, part.text);
    if (ranges) [baselinePart.differing, part.differing] = ranges;
    else if (!baselinePart) markWhole(part);
  }
  unmatched.forEach(markWhole);
}

// The words that differ are wrapped in `differenceTag`.
function partBox(part, patterns, differenceTag) {
  const body = element("div", "text", drawnText(part.text, patterns, part.differing, differenceTag));
  if (!REASONING.has(part.label)) {
    return element("div", "part", part.label && element("span", "label", part.label), body);
  }
  const box = element("details", "reasoning", element("summary", "", REASONING.get(part.label)), body);
  box.open = body.querySelector("mark") !== null;
  return box;
}

// With the finding's `bits`, it says whether this metric is one in which the item was lost or won.
function scoreBox(metric, score, patterns, bits = 0) {
  const [value, tone, why, extracted] = score.map((position) => texts[position]);
  const whatWasRead = extracted && `extracted ${extracted}`;
  const tag = element("span", `tag ${tone}`, `${texts[metric]}: ${value}`);
  const move = ["lost", "won"].find((kind) => bits & bitOf(kind));
  const moveTag = move && element("span", `tag ${move}`, move);
  const line = element("div", "text", tag, moveTag, drawnText(why || whatWasRead, patterns));
  if (whatWasRead) line.title = visible(whatWasRead);
  return element("div", "score", line);
}

function sideBox(title, reply, partBoxes, scoreBoxes) {
  const heading = element("h3", "", title, reply.cutOff && element("span", "tag cut-off", "cut off"));
  return element("div", "side", heading, element("div", "said", partBoxes), scoreBoxes);
}

// The baseline's reply, if there is one, and then the model's, each with its scores.
function sides(item, comparison, patterns) {
  const boxes = [];
  const modelParts = partsOf(item.reply.parts);
  if (item.baselineReply) {
    const baselineParts = partsOf(item.baselineReply.parts);
    markDifferences(baselineParts, modelParts);
    const scored = item.findings.filter((finding) => finding.baselineScore);
    boxes.push(sideBox(
      comparison.baseline ? `Baseline: ${comparison.baseline}` : "Baseline",
      item.baselineReply,
      baselineParts.map((part) => partBox(part, patterns, "del")),
      scored.map((finding) => scoreBox(finding.metric, finding.baselineScore, patterns)),
    ));
  }
  boxes.push(sideBox(
    "Model",
    item.reply,
    modelParts.map((part) => partBox(part, patterns, "ins")),
    item.findings.map((finding) => scoreBox(finding.metric, finding.score, patterns, finding.bits)),
  ));
  return element("div", "sides", boxes);
}

function shellQuoted(word) {
  const needsNoQuotes = /^[\w.:/@-]+$/.test(word);
  return needsNoQuotes ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

// The page lies in its run's folder. Only the address of a file tells where that is.
function runFolder() {
  if (location.protocol !== "file:") return null;
  const path = decodeURIComponent(location.pathname);
  // On Windows the address has a slash before the drive: /C:/runs/new/report.html
  return path.slice(0, path.lastIndexOf("/")).replace(/^\/(?=\w:)/, "");
}

// A link to the item, and the command that prints it in full.
function itemFooter(item, { baseline }) {
  const link = element("a", "", "link");
  link.href = addressOf({ baseline, item: item.title });
  const folder = runFolder();
  let command = `modeleval show ${shellQuoted(folder ?? ".")} ${shellQuoted(item.name)}`;
  if (baseline) command += ` --baseline=${shellQuoted(baseline)}`;
  const where = folder === null ? " · in the run's folder: " : " · ";
  return element("p", "command", link, where, element("code", "", command));
}

function cardBody(item, comparison, patterns) {
  const question = element("div", "question", partsOf(item.question).map((part) => partBox(part, patterns)));
  return element("div", "inside", question, sides(item, comparison, patterns), itemFooter(item, comparison));
}

// `bits` and `cause` are the item's kinds and its cause under the present filters.
function cardSummary({ item, bits, cause }, comparison, patterns) {
  const lastAsked = partsOf(item.question).findLast(({ label }) => label !== "answer")?.text ?? "";
  const gist = lastAsked.slice(0, LONGEST_GIST).replace(/\s+/g, " ");
  let tags = kinds.filter((kind) => bits & bitOf(kind));
  if (tags.includes("lost")) tags = tags.filter((kind) => kind !== "wrong");
  if (cause && !["wrong", "worse", ...tags].includes(cause)) tags.push(cause);
  return element(
    "summary",
    "",
    element("span", "name", drawnText(item.title, patterns)),
    element("span", "gist", drawnText(gist, patterns)),
    comparison.hasCategories && element("span", "tag", texts[item.category]),
    tags.map((kind) => element("span", `tag ${kind}`, kind.replaceAll("-", " "))),
  );
}

// Comparing replies is slow, so a card's body is drawn when it is first opened.
function card(entry, comparison, patterns, isOpen) {
  const { item } = entry;
  const box = element("details", "item", cardSummary(entry, comparison, patterns));
  box.dataset.row = item.row;
  const drawBody = () => {
    if (box.children.length === 1) box.append(cardBody(item, comparison, patterns));
  };
  box.addEventListener("toggle", drawBody);
  if (isOpen) {
    drawBody();
    box.open = true;
  }
  return box;
}
