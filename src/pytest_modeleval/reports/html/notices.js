// Says where the list is not what the address or the search asked for, so that it is not taken for that.

function notice(text, linkText, view) {
  const link = linkText && element("a", "", linkText);
  if (link) link.href = addressOf(view);
  return element("p", "", text, link);
}

// A notice for each name in the view that the run does not have.
function unknownNames(view, comparison) {
  const { items, causes, pools } = comparison;
  const isKnown = {
    suite: () => items.some((item) => isInScope(item, { suite: view.suite })),
    metric: () => items.some(({ findings }) => findings.some(({ metric }) => isNamedBy(texts[metric], view.metric))),
    category: () => items.some((item) => isInScope(item, { slice: view.slice, category: view.category })),
    pool: () => pools[view.pool - 1],
    cause: () => causes?.names.includes(view.cause),
    topic: () => causes?.topics.has(view.topic),
    item: () => items.some((item) => isItemOf(view, { item })),
  };
  const unknown = Object.keys(isKnown).filter((field) => view[field] && !isKnown[field]());
  return unknown.map((field) => notice(`This run has no ${field} "${view[field]}".`));
}

// `wanted` are the items that the address or the search names, and `matches` all that the search found.
function drawNotices(view, wanted, matches) {
  const { comparison, entries, patterns } = listed;
  const { baseline } = comparison;
  const notices = unknownNames(view, comparison);
  const hidden = patterns.length ? matches.length - entries.length : 0;
  if (wanted.length && !entries.some(({ item }) => wanted.includes(item))) {
    const [{ title }] = wanted;
    notices.push(notice(`${title} is outside these filters: `, "show it", { baseline, item: title }));
  } else if (hidden) {
    const text = `${hidden} ${hidden === 1 ? "match is" : "matches are"} outside these filters: `;
    notices.push(notice(text, "show all", { baseline, kind: "all", q: view.q }));
  }
  byId("notices").replaceChildren(...notices);
}

// It stands by the choice of baseline, where an address that names only a baseline leaves the reader.
function drawBaselineNotice(view, { baseline }) {
  const isUnknown = view.baseline && !isNamedBy(baseline, view.baseline);
  const notices = isUnknown ? [notice(`This run has no baseline "${view.baseline}", so ${baseline} is shown.`)] : [];
  byId("baseline-notice").replaceChildren(...notices);
}
