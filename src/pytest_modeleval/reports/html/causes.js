// Filters the list by cause and by topic, from what cause_data.py wrote.
// `comparison.causes` is null where no gate failed.

function isInTopic(item, { causes }, { topic }) {
  if (!topic) return true;
  return causes?.topics.get(topic)?.rows.has(item.row) ?? false;
}

// Whether a finding counts under the view's choice of metrics, as in `bitsOf`.
function isInView(finding, item, comparison, { metric, pool }) {
  if (metric) return isNamedBy(texts[finding.metric], metric);
  const members = comparison.causes.poolMetrics[pool - 1];
  if (members) return members.has(JSON.stringify([texts[item.suite], texts[finding.metric]]));
  return !comparison.advisory.has(pairKey(item.suite, finding.metric));
}

// Of the causes of the item's findings of this kind, the one that is named first.
function causeOf(item, comparison, view, kind) {
  const { names, byRow } = comparison.causes;
  const numbers = (byRow[item.row] ?? []).filter((number, at) => {
    const finding = item.findings[at];
    return number !== null && finding.bits & bitOf(kind) && isInView(finding, item, comparison, view);
  });
  return names[Math.min(...numbers)];
}

// Gives each entry its `cause`, draws the menu of causes, and returns the entries that the view asks for.
function byCause(entries, comparison, view, kind) {
  const menu = byId("cause");
  menu.hidden = !comparison.causes?.kinds.includes(kind);
  if (menu.hidden) return entries;

  const counts = new Map(view.cause ? [[view.cause, 0]] : []);
  for (const entry of entries) {
    entry.cause = causeOf(entry.item, comparison, view, kind);
    if (entry.cause) counts.set(entry.cause, (counts.get(entry.cause) ?? 0) + 1);
  }
  const largestFirst = [...counts].sort((one, other) => other[1] - one[1]);
  const options = largestFirst.map(([cause, count]) => new Option(visible(`${cause} (${count})`), cause));
  menu.replaceChildren(menu.firstElementChild, ...options);
  menu.value = view.cause ?? "";
  return view.cause ? entries.filter((entry) => entry.cause === view.cause) : entries;
}

function fillTopicMenu({ causes }) {
  const menu = byId("topic");
  menu.replaceChildren(menu.firstElementChild);
  for (const [field, { name }] of causes?.topics ?? []) menu.append(new Option(visible(name), field));
  menu.hidden = menu.children.length === 1;
}
