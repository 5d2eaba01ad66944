// The list of items. The address holds the view: controls and links change it, and `draw` follows it.
const PAGE = 50;
const OPENED = 3;
const MENUS = { metric: ["suite", "metric"], category: ["slice", "category"] };

const advised = new Set(advisory.map(String));
const pooled = pools.map(({ lost, won }) => ({ lost: new Set(lost), won: new Set(won) }));
let shown = { found: [], patterns: [], kind: "all", named: undefined };
let searched;

const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const encoded = (fields) => String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
// An address cannot hold half a surrogate pair.
const is = (text, value = "") => text.toWellFormed() === value;

function inScope(item, { suite, slice, category }) {
  if (suite && !is(texts[item.suite], suite)) return false;
  return !category || partsOf(item.groups).some(({ label, text }) => is(label, slice) && is(text, category));
}

// An advisory metric counts for its errors alone, unless it is the one asked for.
function bitsOf(item, { metric, pool }) {
  let bits = item.bits;
  for (const [name, found] of item.findings) {
    if (metric) bits |= is(texts[name], metric) ? found : 0;
    else bits |= advised.has(`${item.suite},${name}`) ? found & bitOf("error") : found;
  }
  // A pool of the whole run has only some of the metrics, and its own lists of what was lost and won.
  for (const [kind, moved] of Object.entries((!metric && pooled[pool - 1]) || {})) {
    bits = moved.has(item.row) ? bits | bitOf(kind) : bits & ~bitOf(kind);
  }
  return bits;
}

// The items that hold every pattern somewhere. Those that the query names exactly come first.
function matching(query, patterns) {
  if (!patterns.length) return items;
  searched ??= texts.map(visible);
  let found = items;
  for (const pattern of patterns) {
    const hits = searched.map((text) => pattern.test(text));
    const inParts = (positions) => positions?.some((position, at) => at % 2 && hits[position]);
    const inScore = (score) => score && (hits[score[2]] || hits[score[3]]);
    found = found.filter((item) => inParts(item.question) || inParts(item.reply[0]) || inParts(item.baseline?.[0])
      || item.findings.some((finding) => inScore(finding[2]) || inScore(finding[3])) || pattern.test(visible(item.title)));
  }
  const exact = (item) => [texts[item.id], item.name, item.title].includes(query.trim());
  return [...found.filter(exact), ...found.filter((item) => !exact(item))];
}

function draw() {
  const asked = view();
  const patterns = patternsOf(asked.q ?? "");
  const matches = matching(asked.q, patterns);
  const scoped = matches.filter((item) => inScope(item, asked)).map((item) => [item, bitsOf(item, asked)]);
  const having = (name) => (name === "all" ? scoped : scoped.filter(([, bits]) => bits & bitOf(name)));
  const isNamed = ([item]) => !asked.item || is(item.title, asked.item) || is(item.name, asked.item);
  const buttons = [...byId("kinds").children];
  const kind = buttons.find(({ value }) => value === asked.kind)?.value ?? opensOn.find((name) => having(name).some(isNamed)) ?? "all";
  const found = having(kind);
  const named = asked.item && found.find(isNamed);
  if (found.indexOf(named) >= PAGE) found.unshift(...found.splice(found.indexOf(named), 1));
  shown = { found, patterns, kind, named };

  for (const button of buttons) {
    button.setAttribute("aria-pressed", button.value === kind);
    button.lastChild.textContent = having(button.value).length;
  }
  for (const [id, fields] of Object.entries(MENUS)) byId(id).value = encoded(Object.fromEntries(fields.map((field) => [field, asked[field]])));
  if (byId("search").value !== (asked.q ?? "")) byId("search").value = asked.q ?? "";
  const hidden = patterns.length && matches.length - found.length;
  byId("elsewhere").hidden = !hidden;
  Object.assign(byId("elsewhere").firstChild, {
    href: `#${encoded({ kind: "all", q: asked.q })}`,
    textContent: `${hidden} ${hidden === 1 ? "match is" : "matches are"} outside these filters: show all`,
  });
  byId("list").replaceChildren();
  drawMore();
}

function drawMore() {
  const { found, patterns, named } = shown;
  const list = byId("list");
  for (const each of found.slice(list.children.length, list.children.length + PAGE)) {
    const made = card(...each, patterns, named ? each === named : list.children.length < OPENED);
    // The address names the item that was opened last.
    made.firstChild.addEventListener("click", () => {
      history.replaceState(true, "", `#${encoded({ ...view(), kind: shown.kind, item: !made.open && each[0].title })}`);
    });
    list.append(made);
  }
  const none = byId("elsewhere").hidden ? "Nothing matches." : "";
  byId("more").hidden = list.children.length === found.length;
  byId("count").textContent = found.length ? `${list.children.length} of ${found.length} replies shown.` : none;
}

// Takes the reader and the keyboard to the item that the address names, or else to the list.
function jump() {
  const named = byId("list").children[shown.found.indexOf(shown.named)];
  (named ?? byId("items")).scrollIntoView();
  (named?.firstChild ?? byId("items").firstElementChild).focus({ preventScroll: true });
}

function change(fields, how = "pushState") {
  history[how](true, "", `#${encoded({ ...view(), kind: shown.kind, item: null, ...fields })}`);
  draw();
  byId("items").scrollIntoView();
}

function follow(link) {
  if (link.hash !== location.hash) history.pushState(true, "", link.hash);
  draw();
  jump();
}

function fillMenu(id, pairs, label) {
  const fields = MENUS[id];
  const names = [...pairs].map((pair) => pair.split(",").map((position) => texts[position]));
  const options = names.map((pair) => new Option(visible(label(...pair)), encoded({ [fields[0]]: pair[0], [fields[1]]: pair[1] })));
  for (const option of options.sort((a, b) => (a.value < b.value ? -1 : 1))) byId(id).append(option);
  byId(id).hidden = options.length < 2;
  byId(id).addEventListener("change", () => {
    const chosen = new URLSearchParams(byId(id).value);
    // Choosing among the metrics leaves a pool's.
    const left = id === "metric" ? { pool: null } : {};
    change({ ...left, ...Object.fromEntries(fields.map((field) => [field, chosen.get(field)])) });
  });
}

const metrics = new Set();
const groups = new Set();
for (const item of items) {
  for (const [metric] of item.findings) metrics.add(`${item.suite},${metric}`);
  for (let at = 0; at < item.groups.length; at += 2) groups.add(`${item.groups[at]},${item.groups[at + 1]}`);
}
fillMenu("metric", metrics, (suite, metric) => `${suite}::${metric}`);
fillMenu("category", groups, (column, value) => (column ? `${column}: ${value}` : value));
for (const name of [...kinds, "all"].filter((each) => paired || !["lost", "won"].includes(each))) {
  const button = element("button", "", name.replace("-", " "), element("small", ""));
  button.value = name;
  button.addEventListener("click", () => change({ kind: name }));
  byId("kinds").append(button);
}
// A search is one step for Back, however many keys it took.
byId("search").addEventListener("input", () => change({ q: byId("search").value }, view().q ? "replaceState" : "pushState"));
byId("more").addEventListener("click", () => {
  const first = byId("list").children.length;
  drawMore();
  byId("list").children[first].firstChild.focus();
});
document.addEventListener("click", (event) => {
  const row = getSelection().isCollapsed ? event.target.closest(".forest tr") : null;
  const link = event.target.closest("a") ?? row?.querySelector("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link);
});
// Browsers count what lies under the sticky filters as in sight.
byId("list").addEventListener("focusin", ({ target }) => {
  const covered = byId("filters").getBoundingClientRect().bottom - target.getBoundingClientRect().top;
  if (covered > 0 && target.matches(":focus-visible")) scrollBy(0, -covered - 8);
});
// An address that was typed or pasted has no state. Back restores its own scroll position.
addEventListener("popstate", ({ state }) => {
  draw();
  if (!state && location.hash) jump();
});
draw();
if (location.hash) {
  history.scrollRestoration = "manual";
  jump();
  addEventListener("load", () => setTimeout(() => { history.scrollRestoration = "auto"; }));
}
