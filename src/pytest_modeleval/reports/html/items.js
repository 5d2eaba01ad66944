// The list of items and its controls. `drawItems` draws both from a view, which address.js describes.
// An entry of the list is { item, bits, cause }, with the item's kinds and its cause under the view's filters.
const ITEMS_AT_A_TIME = 50;
const OPEN_AT_FIRST = 3;
// By each menu's id, the two fields of the view that one of its options sets.
const MENUS = { metric: ["suite", "metric"], category: ["slice", "category"] };

// What `drawItems` last chose: { comparison, entries, patterns, kind, named, movedToTop }.
// `named` is the entry that the address names, if any. It is `movedToTop` if it would not have been drawn.
let listed = null;
// The texts as they are shown, made at the first search.
let searchedTexts = null;

// Choosing the items.

function isInScope(item, { suite, slice, category }) {
  if (suite && !isNamedBy(texts[item.suite], suite)) return false;
  if (!category) return true;
  return partsOf(item.groups).some(({ label, text }) => isNamedBy(label, slice) && isNamedBy(text, category));
}

function bitsOf(item, comparison, { metric, pool }) {
  let bits = item.bits;
  if (metric) {
    for (const finding of item.findings) {
      if (isNamedBy(texts[finding.metric], metric)) bits |= finding.bits;
    }
    return bits;
  }
  for (const finding of item.findings) {
    // An advisory metric counts for its errors alone, unless it is the one asked for.
    const isAdvisory = comparison.advisory.has(pairKey(item.suite, finding.metric));
    bits |= isAdvisory ? finding.bits & bitOf("error") : finding.bits;
  }
  // A pool of the whole run has only some of the metrics, and its own lists of what was lost and won.
  const moved = comparison.pools[pool - 1];
  if (moved) {
    bits &= ~(bitOf("lost") | bitOf("won"));
    if (moved.lost.has(item.row)) bits |= bitOf("lost");
    if (moved.won.has(item.row)) bits |= bitOf("won");
  }
  return bits;
}

// Whether the pattern is in the item's name, question, replies or scores. `hits` says so for each text.
function holds(item, pattern, hits) {
  // Labels, which are at the even positions, are not searched.
  const inParts = (parts) => parts.some((position, at) => at % 2 === 1 && hits[position]);
  const inScore = (score) => {
    if (!score) return false;
    const [, , why, extracted] = score;
    return hits[why] || hits[extracted];
  };
  return inParts(item.question)
    || inParts(item.reply.parts)
    || (item.baselineReply && inParts(item.baselineReply.parts))
    || item.findings.some((finding) => inScore(finding.score) || inScore(finding.baselineScore))
    || pattern.test(visible(item.title));
}

// The items that hold every pattern somewhere. Those that the query names exactly come first.
function matching(items, query, patterns) {
  if (!patterns.length) return items;
  searchedTexts ??= texts.map(visible);
  let matches = items;
  for (const pattern of patterns) {
    const hits = searchedTexts.map((text) => pattern.test(text));
    matches = matches.filter((item) => holds(item, pattern, hits));
  }
  const isExact = (item) => isNamedByQuery(item, query);
  return [...matches.filter(isExact), ...matches.filter((item) => !isExact(item))];
}

function isNamedByQuery(item, query) {
  const wanted = query.trim().replace(/^"(.*)"$/, "$1").toLowerCase();
  return [texts[item.id], item.name, item.title].some((name) => name.toLowerCase() === wanted);
}

// The items that the address names or, failing that, the search. An id may stand for several trials or suites.
function wantedItems(view, comparison, matches) {
  if (view.item) return comparison.items.filter((item) => isItemOf(view, { item }));
  return view.q ? matches.filter((item) => isNamedByQuery(item, view.q)) : [];
}

function ofKind(entries, kind) {
  if (kind === "all") return entries;
  return entries.filter(({ bits }) => bits & bitOf(kind));
}

function isItemOf(view, { item }) {
  return isNamedBy(item.title, view.item) || isNamedBy(item.name, view.item);
}

// The view's own kind or, failing that, the first that would list anything, or the item that the view names.
function kindToList(view, entries, comparison) {
  if (kindButtons().some((button) => button.value === view.kind)) return view.kind;
  const wanted = view.item ? entries.filter((entry) => isItemOf(view, entry)) : entries;
  return comparison.opensOn.find((kind) => ofKind(wanted, kind).length) ?? "all";
}

// Drawing them.

// With a `place`, the list is drawn as the reader left it.
function drawItems(view, comparison, place) {
  if (comparison !== listed?.comparison) {
    fillMenus(comparison.items);
    fillTopicMenu(comparison);
  }
  const patterns = patternsOf(view.q ?? "");
  const matches = matching(comparison.items, view.q, patterns);
  const inScope = matches
    .filter((item) => isInScope(item, view) && isInTopic(item, comparison, view))
    .map((item) => ({ item, bits: bitsOf(item, comparison, view) }));
  const kind = kindToList(view, inScope, comparison);
  const entries = byCause(ofKind(inScope, kind), comparison, view, kind);

  const named = view.item ? entries.find((entry) => isItemOf(view, entry)) : undefined;
  let movedToTop = entries.indexOf(named) >= ITEMS_AT_A_TIME ? named : undefined;
  if (place) movedToTop = entries.find(({ item }) => item.row === place.first);
  if (movedToTop) {
    entries.splice(entries.indexOf(movedToTop), 1);
    entries.unshift(movedToTop);
  }
  listed = { comparison, entries, patterns, kind, named, movedToTop };

  const wanted = wantedItems(view, comparison, matches);
  drawControls(view, inScope);
  drawNotices(view, wanted, matches);
  byId("list").replaceChildren();
  drawMore(Math.max(ITEMS_AT_A_TIME, place?.drawn ?? 0), rowsToOpen(view, wanted, place));
}

// Where one item is asked for, no other is opened, even if that one is not listed.
function rowsToOpen(view, wanted, place) {
  if (place) return Object.keys(place.open).map(Number);
  if (view.item) return [listed.named?.item.row];
  const entries = wanted.length ? listed.entries.filter(({ item }) => wanted.includes(item)) : listed.entries;
  return entries.slice(0, OPEN_AT_FIRST).map(({ item }) => item.row);
}

function drawControls(view, inScope) {
  for (const button of kindButtons()) {
    button.setAttribute("aria-pressed", button.value === listed.kind);
    button.lastChild.textContent = ofKind(inScope, button.value).length;
  }
  for (const [id, [first, second]] of Object.entries(MENUS)) {
    byId(id).value = optionValue(id, view[first], view[second]);
  }
  byId("about-kind").textContent = data.kindMeanings[listed.kind];
  byId("topic").value = view.topic ?? "";
  // Setting it while the reader types would move the caret.
  const query = view.q ?? "";
  if (byId("search").value !== query) byId("search").value = query;
}

function drawMore(count, openRows) {
  const { comparison, entries, patterns } = listed;
  const list = byId("list");
  const drawn = list.children.length;
  for (const entry of entries.slice(drawn, drawn + count)) {
    const box = card(entry, comparison, patterns, openRows.includes(entry.item.row));
    // The address names the item that was opened last. The click comes before the card opens or closes.
    box.firstChild.addEventListener("click", () => {
      replaceAddress(addressWith({ item: box.open ? null : entry.item.title }));
    });
    list.append(box);
  }

  byId("more").hidden = list.children.length === entries.length;
  if (entries.length) byId("count").textContent = `${list.children.length} of ${entries.length} replies shown.`;
  else byId("count").textContent = byId("notices").children.length ? "" : "Nothing matches.";
}

// The controls.

const kindButtons = () => [...byId("kinds").children];

function optionValue(menuId, firstValue, secondValue) {
  const [first, second] = MENUS[menuId];
  return encodedFields({ [first]: firstValue, [second]: secondValue });
}

// Which metrics have findings depends on the baseline.
function fillMenus(items) {
  const metrics = new Set();
  const groups = new Set();
  for (const item of items) {
    for (const finding of item.findings) metrics.add(pairKey(item.suite, finding.metric));
    for (let at = 0; at < item.groups.length; at += 2) groups.add(pairKey(item.groups[at], item.groups[at + 1]));
  }
  fillMenu("metric", metrics, (suite, metric) => `${suite}::${metric}`);
  fillMenu("category", groups, (column, value) => (column ? `${column}: ${value}` : value));
}

function fillMenu(id, pairKeys, labelOf) {
  const options = [...pairKeys].map((key) => {
    const [first, second] = key.split(",").map((position) => texts[position]);
    return new Option(visible(labelOf(first, second)), optionValue(id, first, second));
  });
  options.sort((one, other) => (one.value < other.value ? -1 : 1));
  const menu = byId(id);
  const allOption = menu.firstElementChild;
  menu.replaceChildren(allOption);
  for (const option of options) menu.append(option);
  menu.hidden = options.length < 2;
}

// The present address with some fields changed. It keeps the kind that is listed, even one chosen by default.
function addressWith(fields) {
  return addressOf({ ...currentView(), kind: listed.kind, item: null, ...fields });
}

function changeFilters(fields, setAddress = pushAddress) {
  setAddress(addressWith(fields));
  drawItems(currentView(), listed.comparison);
  byId("items").scrollIntoView();
}

function setUpControls() {
  for (const kind of [...kinds, "all"]) {
    if (!data.paired && (kind === "lost" || kind === "won")) continue;
    if (kind === "unread" && !data.comparisons.some(({ hasUnread }) => hasUnread)) continue;
    const button = element("button", "", kind.replace("-", " "), element("small", ""));
    button.value = kind;
    // A cause splits one kind, so it goes with it.
    button.addEventListener("click", () => changeFilters({ kind, cause: null }));
    byId("kinds").append(button);
  }

  for (const [id, [first, second]] of Object.entries(MENUS)) {
    byId(id).addEventListener("change", () => {
      const chosen = new URLSearchParams(byId(id).value);
      const fields = { [first]: chosen.get(first), [second]: chosen.get(second) };
      // A pool is a choice of metrics too, which this one replaces.
      if (id === "metric") fields.pool = null;
      changeFilters(fields);
    });
  }

  for (const id of ["cause", "topic"]) {
    byId(id).addEventListener("change", () => changeFilters({ [id]: byId(id).value }));
  }

  // A search is one step for Back, however many keys it took.
  byId("search").addEventListener("input", () => {
    changeFilters({ q: byId("search").value }, currentView().q ? replaceAddress : pushAddress);
  });

  byId("more").addEventListener("click", () => {
    const firstNew = byId("list").children.length;
    drawMore(ITEMS_AT_A_TIME, []);
    byId("list").children[firstNew].firstChild.focus();
  });

  // Browsers count what lies under the sticky filters as in sight, and would not scroll to it.
  byId("list").addEventListener("focusin", ({ target }) => {
    const covered = byId("filters").getBoundingClientRect().bottom - target.getBoundingClientRect().top;
    const margin = 8;
    if (covered > 0 && target.matches(":focus-visible")) scrollBy(0, -covered - margin);
  });
}
