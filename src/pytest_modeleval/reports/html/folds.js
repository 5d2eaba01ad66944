// Draws a text of any length. A long one shows its start, its end and every search hit, and folds the rest away.
// A range is a pair [start, end] of positions in the text. A list of them is in order, and none overlap.

// What is kept is measured in characters, with each line break worth a line's length of them.
const LINE_BREAK_WORTH = 60;
const KEPT_AT_START = 300;
// The end has the answer, or the question that follows a long context.
const KEPT_AT_END = 600;
const KEPT_BESIDE_A_HIT = 100;
// A shorter stretch is not worth a click.
const SHORTEST_FOLD = 500;
const LONGEST_WORD = 30;

// The position that is so many characters' worth away, forwards (`step` is 1) or backwards (-1).
// It goes on to the end of the word that it falls in.
function positionAway(text, from, worth, step) {
  const next = (position) => text[step > 0 ? position : position - 1];
  let position = from;
  for (let left = worth; left > 0 && next(position); position += step) {
    left -= next(position) === "\n" ? LINE_BREAK_WORTH : 1;
  }
  for (let left = LONGEST_WORD; left > 0 && /\S/.test(next(position) ?? ""); left--) position += step;
  const isInsideAPair = /[\udc00-\udfff]/.test(text[position] ?? "");
  return isInsideAPair ? position + step : position;
}

function foldedRanges(text, hits) {
  const kept = [
    [0, positionAway(text, 0, KEPT_AT_START, 1)],
    ...hits.map(([start, end]) => [
      positionAway(text, start, KEPT_BESIDE_A_HIT, -1),
      positionAway(text, end, KEPT_BESIDE_A_HIT, 1),
    ]),
    [positionAway(text, text.length, KEPT_AT_END, -1), text.length],
  ].sort(([one], [other]) => one - other);

  const folded = [];
  let keptUpTo = 0;
  for (const [start, end] of kept) {
    if (start > keptUpTo && start > positionAway(text, keptUpTo, SHORTEST_FOLD, 1)) folded.push([keptUpTo, start]);
    keptUpTo = Math.max(keptUpTo, end);
  }
  return folded;
}

// The fold's label is an attribute, which page.css shows, so that it is not copied with the text.
function fold(children, [start, end]) {
  const summary = element("summary", "");
  summary.setAttribute("aria-label", `${(end - start).toLocaleString("en")} more characters`);
  return element("details", "fold", summary, children);
}

// One range of the text, as children for an element. Each layer is { ranges, wrap }, and `wrap` makes the
// element for what lies in one of its ranges. Later layers nest inside earlier ones.
function layered(text, [start, end], [layer, ...inner]) {
  if (!layer) return [text.slice(start, end)];
  const children = [];
  let position = start;
  for (const [from, to] of layer.ranges) {
    if (to <= start || from >= end) continue;
    const inside = [Math.max(from, start), Math.min(to, end)];
    children.push(layered(text, [position, inside[0]], inner), layer.wrap(layered(text, inside, inner), inside));
    position = inside[1];
  }
  children.push(layered(text, [position, end], inner));
  return children.flat();
}

// The text as children for an element. `differing` has the ranges of `visible(text)` to wrap in `differenceTag`.
function drawnText(rawText, patterns, differing = [], differenceTag = "") {
  const text = visible(rawText);
  const hits = hitsIn(text, patterns);
  return layered(text, [0, text.length], [
    { ranges: foldedRanges(text, hits), wrap: fold },
    { ranges: differing, wrap: (children) => element(differenceTag, "", children) },
    { ranges: hits, wrap: (children) => element("mark", "", children) },
  ]);
}
